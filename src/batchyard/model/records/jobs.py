"""Records of jobs, of their job nodes to nodes, and of the schedules that make them."""

from enum import StrEnum

import msgspec

from batchyard.model.records.common import Execution, Failure, Record
from batchyard.model.records.users import ADMIN
from batchyard.model.replies.states import JobState
from batchyard.model.specs.jobs import AutoPool, JobSpec
from batchyard.model.specs.runs import After
from batchyard.model.specs.schedules import ScheduleSpec
from batchyard.model.times import Instant, Ticks
from batchyard.model.usage import Usage


class Counts(Record, kw_only=True):
    active: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class JobResult(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # Only notices tell these from a failure.
    CANCELLED = "cancelled"
    TIMED_OUT = "timedOut"


class Predecessor(Record, kw_only=True):
    """A job that another waits for. The id is kept to name it once it is deleted."""

    key: int
    job_id: str
    condition: After
    # Set if only this task of it is awaited.
    task: int = 0
    task_id: str = ""
    # When it ends, the next older job of that name takes its place.
    is_namesake: bool = False


class Numbers(Record, kw_only=True):
    """Those of a submission's tasks, whose keys run on in the same way."""

    first: int
    count: int
    first_task: int

    def of(self, task: int) -> int | None:
        """None for a task that was added later."""
        return self.first + task - self.first_task if 0 <= task - self.first_task < self.count else None


class NoticeRecord(Record, kw_only=True):
    """One end of a job, to be posted to its notifyUrl."""

    key: int
    time: Instant
    result: JobResult
    task_counts: Counts
    terminate_reason: str | None = None
    # When the next try is due. None once it has been given up.
    due: Instant | None = None
    failed_tries: int = 0
    # Why the last try failed, in words that do not give the address away.
    problem: str = ""


class JobRecord(Record, kw_only=True):
    key: int
    spec: JobSpec
    # The pool that its spec names, or its auto pool.
    pool_id: str
    created: Instant
    modified: Instant
    state: JobState
    state_time: Instant
    # The id of a user.
    owner: int = ADMIN
    previous_state: JobState | None = None
    previous_state_time: Instant | None = None
    end_time: Instant | None = None
    terminate_reason: str | None = None
    task_counts: Counts = msgspec.field(default_factory=Counts)
    slot_counts: Counts = msgspec.field(default_factory=Counts)
    # Of the tasks that count as failed.
    cancelled_tasks: int = 0
    timed_out_tasks: int = 0
    # Of those that count as active: the ones that a retry of others has left out.
    skipped_tasks: int = 0
    # The nodes on which its latest release failed.
    failed_releases: int = 0
    # onAllTasksComplete waits until then for more tasks.
    open_until: Instant = 0
    # When it was last opened again for a retry. Its time limit counts from then.
    reopened: Instant | None = None
    # The keys of the schedule that made it, of its manager task, and of the auto pool that ends with it.
    schedule: int | None = None
    manager: int | None = None
    own_pool: int | None = None
    scheduling_error: Failure | None = None
    # Sums over its tasks, deleted ones included.
    usage: Usage = Usage()
    retries: int = 0
    wait_time: Ticks = 0
    # Its folder in the container of outputs, with no slash. Empty if it has none.
    outputs_folder: str = ""
    # This rises whenever outputs arrive there. A client says which version it has fetched.
    outputs_version: int = 0
    fetched_version: int = 0
    # It was opened again for some of its tasks, and ends with those and what waits for them.
    is_partial: bool = False
    # Those of run.after that it still waits for, and when it was let go. Its time limit counts from then.
    awaits: tuple[Predecessor, ...] = ()
    released: Instant | None = None
    # The notices that have not been delivered, oldest first, and whether its present end has been given one.
    notices: tuple[NoticeRecord, ...] = ()
    end_is_noted: bool = False
    # The first few reasons to doubt that its tasks which succeeded did what was asked.
    warnings: tuple[str, ...] = ()
    numbers: Numbers | None = None

    @property
    def has_unfetched_outputs(self) -> bool:
        return self.fetched_version < self.outputs_version


class DiscardRecord(Record, kw_only=True):
    """What lies outside the database and is due for removal. It is stored until that has been done."""

    key: int
    job: int
    # 0 for preparation and release, and None for the whole job.
    task: int | None = None
    # A task's logs go up to this try, and its private directories below this generation.
    tries: int = 0
    generation: int = 0
    has_directories: bool = False
    outputs_folder: str = ""


class Readiness(StrEnum):
    """Whether a job's tasks may start on a node."""

    UNPREPARED = "unprepared"
    PREPARING = "preparing"
    PREPARED = "prepared"
    FAILED = "failed"


class JobNodeRecord(Record, kw_only=True):
    """A job's presence on one node, from its first task there. It outlives the node."""

    job: int
    pool_id: str
    node_id: str
    readiness: Readiness = Readiness.UNPREPARED
    preparation: Execution | None = None
    release: Execution | None = None
    # Set when preparation starts; cleared when release ends or the node's files are lost.
    owes_release: bool = False
    # Which of the preparation and release tasks, by id, still have a directory on the node.
    retained: tuple[str, ...] = ()


class ScheduleState(StrEnum):
    ACTIVE = "active"
    DISABLED = "disabled"
    TERMINATING = "terminating"
    COMPLETED = "completed"
    DELETING = "deleting"


class ScheduleRecord(Record, kw_only=True):
    key: int
    spec: ScheduleSpec
    created: Instant
    modified: Instant
    state: ScheduleState
    state_time: Instant
    # The id of a user.
    owner: int = ADMIN
    previous_state: ScheduleState | None = None
    previous_state_time: Instant | None = None
    end_time: Instant | None = None
    # When the next job is due, if one ever is, and when the last one was.
    due: Instant | None = None
    last_due: Instant | None = None
    jobs_made: int = 0
    recent_job: str | None = None
    # The auto pool that its jobs share, and what that was made from.
    auto_pool: AutoPool | None = None
    pool_id: str | None = None
    own_pool: int | None = None
