"""What is wrong with the database, and how callers, monitors and the log are told."""

import errno
import logging

from batchyard.model.errors import BatchError
from batchyard.store.errors import REMEDY, DamageError, StoreError

_log = logging.getLogger(__name__)

_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT})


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
