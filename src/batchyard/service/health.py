"""What monitors are told: what is wrong with the database, and what the service has done since it started."""

import errno
import logging
from bisect import bisect_left
from dataclasses import dataclass, field

from batchyard.model.errors import BatchError
from batchyard.model.replies.events import Change
from batchyard.store.errors import REMEDY, DamageError, StoreError

_log = logging.getLogger(__name__)

_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT})

# Upper bounds in seconds. A last bucket takes the rest.
COMMIT_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


def refusal(fault: StoreError) -> BatchError:
    if isinstance(fault, DamageError):
        return BatchError("ServerBusy", f"Its database is damaged ({fault}), and takes no more changes: {REMEDY}.")
    return BatchError("ServerBusy", f"Its database failed: {fault}.")


def refusal_for(fault: Exception) -> BatchError | None:
    """For a request that the machine could not serve. None if the fault is a bug."""
    if isinstance(fault, StoreError):
        return refusal(fault)
    if isinstance(fault, OSError) and fault.errno in _SHORTAGES:
        return BatchError("ServerBusy", f"Its machine is short of resources: {fault.strerror}.")
    return None


class StoreHealth:
    def __init__(self) -> None:
        # It lasts for as long as the server does.
        self.damage: DamageError | None = None
        # Why the last commit failed, if it did.
        self.fault: StoreError | None = None

    def note_fault(self, fault: StoreError) -> None:
        """Any thread may report damage. A fault that lasts is logged once, as the log may be on the same full disk."""
        if self.damage is not None:
            return
        if isinstance(fault, DamageError):
            self.damage = fault
            _log.critical("The database is damaged (%s). Nothing more is written to it: %s.", fault, REMEDY)
            return
        if str(fault) != str(self.fault):
            _log.error("The database failed, and the last changes were undone: %s", fault)
        self.fault = fault

    def note_commit(self) -> None:
        if self.fault is not None:
            _log.warning("The database commits again.")
            self.fault = None

    @property
    def problems(self) -> list[str]:
        if self.damage is not None:
            return [f"The database is damaged: {REMEDY}."]
        return [] if self.fault is None else ["The database cannot commit."]


@dataclass(slots=True)
class ServiceStats:
    """Plain numbers for a scrape to read."""

    completions: dict[str, int] = field(default_factory=lambda: {"success": 0, "failure": 0})
    commits_by_duration: list[int] = field(default_factory=lambda: [0] * (len(COMMIT_BOUNDS) + 1))
    commit_seconds: float = 0.0
    database_faults: int = 0

    def note_commit(self, seconds: float, changes: list[Change]) -> None:
        self.commits_by_duration[bisect_left(COMMIT_BOUNDS, seconds)] += 1
        self.commit_seconds += seconds
        for change in changes:
            if change.result:
                self.completions[change.result] += 1
