"""Records of a task's tries."""

from batchyard.model.records.common import Failure, Record
from batchyard.model.records.gangs import BarrierRecord, MemberRecord
from batchyard.model.replies.states import TryResult
from batchyard.model.stacks import StackGroup
from batchyard.model.times import Instant
from batchyard.model.usage import Usage


class TryRecord(Record, kw_only=True):
    """A try that has ended. Numbers start at 1, and go on through requeues and reactivations."""

    job: int
    task: int
    number: int
    pool_id: str
    # For a gang, that of member 0.
    node_id: str
    slots: int = 1
    start_time: Instant
    end_time: Instant
    result: TryResult
    exit_code: int | None = None
    failure: Failure | None = None
    stderr_tail: str = ""
    usage: Usage | None = None
    # Only of a gang, whose verdict is the `failure`.
    barriers: tuple[BarrierRecord, ...] = ()
    members: tuple[MemberRecord, ...] = ()
    culprit: int | None = None
    stacks: tuple[StackGroup, ...] = ()
