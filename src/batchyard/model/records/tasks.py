"""Records of tasks."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from batchyard.model.records.common import ContainerInfo, Failure, Record
from batchyard.model.records.gangs import GangRecord
from batchyard.model.resources import Resources, total
from batchyard.model.times import Instant, Ticks
from batchyard.model.usage import Usage

# The code of every task that was stopped.
ENDED = "TaskEnded"
# How the message of one that reached its time limit begins, in the records of every release.
TIMED_OUT = "The task was ended because it ran longer than its"
# The message of a task that was ended on request, rather than for a fault of its own or of its node.
TERMINATED = "The task was terminated."


class TaskState(StrEnum):
    ACTIVE = "active"
    PREPARING = "preparing"
    RUNNING = "running"
    COMPLETED = "completed"


class FileTally(Record, kw_only=True):
    """What a task's private directory held after its last try, beside what was shipped or given to it."""

    outputs: int = 0
    # The positions of the job's output patterns that matched a file.
    matched: tuple[int, ...] = ()
    # The files that the task wrote, and that are no outputs or could not be uploaded; and the first few of their names.
    left: int = 0
    left_bytes: int = 0
    left_names: tuple[str, ...] = ()
    # Where those lie: an absolute path on the machine, or an address in the account's storage.
    place: str = ""
    # Of those, the outputs.
    unstored: int = 0
    # Whether a try has ended since without its files being collected, so that the directory may hold more.
    is_behind: bool = False

    def __add__(self, other: "FileTally") -> "FileTally":
        return FileTally(
            outputs=self.outputs + other.outputs,
            matched=tuple(sorted({*self.matched, *other.matched})),
            left=self.left + other.left,
            left_bytes=self.left_bytes + other.left_bytes,
            left_names=self.left_names or other.left_names,
            place=self.place if self.left else other.place,
            unstored=self.unstored + other.unstored,
            is_behind=self.is_behind or other.is_behind,
        )


class Copy(Struct, kw_only=True, omit_defaults=True, frozen=True, gc=False):
    """A task's private directories on one machine, as one try left them."""

    machine: str
    generation: int = 0
    number: int
    # As in PrivateFiles, at that try.
    moved: int = 0


class PrivateFiles(Struct, kw_only=True, omit_defaults=True, frozen=True, gc=False):
    """What is known of a task's private directories."""

    # The directory is a new one whenever this rises.
    generation: int = 0
    # The machines that may hold one.
    machines: tuple[str, ...] = ()
    tally: FileTally | None = None
    # The machines of the last try that had this generation.
    last: tuple[str, ...] = ()
    # The last try whose directories had to be made from what is in storage.
    moved: int = 0
    # What may exist nowhere else, and what a later try had to do without because its machine was lost.
    unsaved: tuple[Copy, ...] = ()
    missed: tuple[Copy, ...] = ()
    # Whether a copy was ever sent for.
    was_saved: bool = False
    # No try goes on from this one or an earlier, nor from a saved copy below this generation.
    fresh_after: int = 0
    kept_from: int = 0


class TaskRecord(Record, kw_only=True):
    """A task without its spec, which stays in the store. A completed task succeeded unless it has a failure."""

    key: int
    job: int
    id: str
    created: Instant
    modified: Instant
    state: TaskState
    state_time: Instant
    previous_state: TaskState | None = None
    previous_state_time: Instant | None = None
    # A gang's slots are those of all its members. The rest of what it takes is in its needs.
    slots: int = 1
    # What its next try gets, which rises within its range.
    memory: int = 0
    gpus: int | float = 0
    # The longest that it can run, retries included, if there is a limit.
    longest: Ticks | None = None
    gang: GangRecord | None = None
    # Whether it still waits for a task that it depends on.
    blocked: bool = False
    # It could run, but its job was opened again only for other tasks.
    skipped: bool = False
    pool_id: str | None = None
    node_id: str | None = None
    start_time: Instant | None = None
    end_time: Instant | None = None
    exit_code: int | None = None
    failure: Failure | None = None
    stderr_tail: str = ""
    container: ContainerInfo | None = None
    # Of the tries that have ended.
    usage: Usage | None = None
    retry_count: int = 0
    last_retry_time: Instant | None = None
    requeue_count: int = 0
    last_requeue_time: Instant | None = None
    # When the directory of a completed task is due for removal, and whether that has happened.
    expires: Instant | None = None
    cleaned: bool = False
    # How many tries have begun.
    tries: int = 0
    # Of the try that is under way.
    try_usage: Usage | None = None
    # Apart, because every field costs each queued task eight bytes.
    private: PrivateFiles = PrivateFiles()

    @property
    def resources(self) -> Resources:
        if self.gang is not None:
            return total(need.resources * need.count for need in self.gang.needs)
        return Resources.of(self.slots, self.memory, self.gpus) if self.gpus else Resources(self.slots, self.memory)

    def change_private(self, **values: object) -> None:
        self.private = replace(self.private, **values)
