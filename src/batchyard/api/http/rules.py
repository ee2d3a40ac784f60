"""Which users may call a route. Each route's table gives it one of these rules."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from batchyard.core.state import State
from batchyard.core.state.compute import Pool
from batchyard.core.state.work import Job, Schedule
from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.service.users import Users
from batchyard.store.queries.view import View


class Rule(Enum):
    """An administrator passes all of them."""

    ANY_USER = auto()
    # The handler asks whose each item is, and leaves out or refuses what the caller may not have.
    PER_ITEM = auto()
    JOB_OWNER = auto()
    POOL_OWNER = auto()
    SCHEDULE_OWNER = auto()
    ADMIN = auto()


# The segment of the address that names what must be the caller's.
OWNED_SEGMENTS = {Rule.JOB_OWNER: "job", Rule.POOL_OWNER: "pool", Rule.SCHEDULE_OWNER: "schedule"}


@dataclass(frozen=True)
class OwnerCheck:
    """That a job, pool, schedule or certificate is the caller's. One that is absent passes, for the handler to report.

    An id can go to another user while a request waits for its body, so each read and operation repeats the check.
    """

    caller: Caller
    users: Users
    kind: str
    id: str

    def in_view(self, view: View) -> None:
        self._judge(view.owner_of(self.kind, self.id))

    def in_state(self, state: State) -> None:
        if self.kind == "certificate":
            certificate = state.certificates.get(self.id.lower())
            self._judge(None if certificate is None else certificate.owner)
            return
        finders: Mapping[str, Callable[[str], Job | Pool | Schedule | None]]
        finders = {"job": state.find_job, "pool": state.pools.get, "schedule": state.schedules.get}
        found = finders[self.kind](self.id.lower())
        self._judge(None if found is None else found.record.owner)

    def _judge(self, owner: int | None) -> None:
        if owner is not None and not self.caller.may(owner):
            raise BatchError("Forbidden", f"The {self.kind} {self.id} belongs to {self.users[owner].label}.")
