"""Records of the work that agents have been given."""

from enum import StrEnum

from msgspec import field

from batchyard.model.records.common import Execution, Record
from batchyard.model.resources import Resources, Share
from batchyard.model.times import Instant


class OrderKind(StrEnum):
    TASK = "task"
    START_TASK = "starttask"
    PREPARATION = "preparation"
    RELEASE = "release"
    BOOT = "boot"
    # Ends the processes that were left behind under a directory.
    SWEEP = "sweep"
    # The same, and removes the directory.
    ERASE = "erase"
    # Holds the resources of one member of a gang, through all its retries. No agent sees it.
    ALLOCATION = "seat"
    PORTS = "ports"
    COORDINATOR = "coordinator"
    MEMBER = "member"
    PROBE = "probe"
    MEMBER_UPLOAD = "memberupload"
    # Takes over a task's slots while its output files are uploaded.
    UPLOAD = "upload"


class StopReason(StrEnum):
    # Its node or job cannot go on with it. It is not at fault, and may run again.
    INTERRUPTED = "interrupted"
    TERMINATED = "terminated"
    # The task itself was terminated, not its job or node, so it ends even if it has not started.
    CANCELLED = "cancelled"
    TIMED_OUT = "timedout"
    # Its task or job no longer waits for the result.
    ABANDONED = "abandoned"


class OrderRecord(Record, kw_only=True):
    """One piece of work for an agent, kept until the agent reports its end. Each try of a task is a new order."""

    key: int
    kind: OrderKind
    node_id: str
    directory: str
    job: int = 0
    task: int = 0
    rank: int = 0
    slots: int = 0
    memory: int = 0
    gpus: tuple[str, ...] = ()
    # In thousandths, if it holds only a share of its one GPU.
    gpu_share: int = 0
    # The id of its job's owner, who is charged for what it holds from that time on.
    owner: int = 0
    since: Instant = 0
    # The thousandths of a core that its slots stand for.
    millicores: int = 0
    # None while a task holds its slots and waits for preparation.
    sent: Instant | None = None
    # A retry keeps the directory of the try before it.
    retry: bool = False
    # Sent ahead, to start when a slot frees. Until then it holds none, and its task is active.
    prefetch: bool = field(default=False, name="standby")
    deadline: Instant | None = None
    stop: StopReason | None = None
    # Whether the stop allows the launch its grace period.
    graceful: bool = False
    # A client has asked for the task to go back to the queue, however this try ends.
    requeues: bool = False
    # For an upload: how the task's process ended, and why if it was cut short.
    run: Execution | None = None
    run_stopped: StopReason | None = None
    # For an upload: whether the task may run again to make its files anew, should they be lost.
    may_rerun: bool = False
    # For an upload: whether it collects a private directory, which follows the upload of any output files.
    collects: bool = False
    upload_failed: bool = False
    # For an upload: whether the try left its private directory empty.
    left_nothing: bool = False

    @property
    def is_requeued(self) -> bool:
        """Not if the task or its job has been ended since."""
        return self.requeues and self.stop in (StopReason.INTERRUPTED, StopReason.TIMED_OUT)

    @property
    def resources(self) -> Resources:
        if self.gpu_share:
            return Resources(self.slots, self.memory, 0, (Share(self.gpu_share, self.gpus[0]),))
        return Resources(self.slots, self.memory, len(self.gpus))
