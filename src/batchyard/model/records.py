"""What the server knows about each resource. The store keeps these as JSON, so field names and defaults are a format.

A key is a number that the account never uses twice, whereas an id is free again once its owner is deleted.
"""

from enum import StrEnum

import msgspec

from batchyard.model.jobs import AutoPool, JobSpec
from batchyard.model.pools import DrainOption, PoolSpec, StartTask
from batchyard.model.schedules import ScheduleSpec
from batchyard.model.times import Instant, Ticks
from batchyard.model.usage import Usage

# The message of a task that was ended on request, rather than for a fault of its own or of its node.
TERMINATED = "The task was terminated."


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    pass


class Detail(Record, kw_only=True):
    name: str
    value: str


class Failure(Record, kw_only=True):
    """Batch's failureInfo, and also a resize error or a node error."""

    code: str
    message: str
    category: str = "usererror"
    details: tuple[Detail, ...] = ()


class ContainerInfo(Record, kw_only=True):
    container_id: str | None = None
    state: str | None = None
    error: str | None = None


class Package(Record, kw_only=True):
    """A reference to an application package, resolved. One that cannot be has a `problem`, and nothing to unpack."""

    application_id: str
    variable: str
    version: str = ""
    # The SHA-256 of its zip file, in hex.
    digest: str = ""
    problem: str = ""

    @property
    def directory(self) -> str:
        """Relative to the node's root. A version that is added again gets a new one."""
        return f"applications/{self.application_id.lower()}-{self.version}-{self.digest[:12]}"


class ApplicationRecord(Record, kw_only=True):
    id: str
    # By version, the SHA-256 of its zip file.
    versions: dict[str, str]
    default_version: str | None = None


class CertificateState(StrEnum):
    ACTIVE = "active"
    DELETE_FAILED = "deletefailed"


class CertificateRecord(Record, kw_only=True):
    thumbprint: str
    thumbprint_algorithm: str
    state: CertificateState
    state_time: Instant
    previous_state: CertificateState | None = None
    previous_state_time: Instant | None = None
    # Only for the format cer; a pfx file holds a private key, and is not kept.
    public_data: str | None = None
    delete_error: Failure | None = None


class Execution(Record, kw_only=True):
    """The course of a start, preparation or release task. It runs until it has an end time."""

    start_time: Instant
    end_time: Instant | None = None
    exit_code: int | None = None
    failure: Failure | None = None
    retry_count: int = 0
    last_retry_time: Instant | None = None
    stderr_tail: str = ""
    container: ContainerInfo | None = None


class Counters(Record, kw_only=True):
    last_key: int = 0
    last_node: int = 0
    last_event: int = 0
    # Keeps time, and with it every ETag, from going backwards across a restart.
    clock: Instant = 0


class MachineRecord(Record, kw_only=True):
    name: str
    boot: str
    address: str
    gpus: tuple[str, ...] = ()
    # Set while it is short of disk.
    shortage: Failure | None = None
    # Only for a machine that was requested for one node: that node's pool and kind, and the engine's name for the host.
    pool: int | None = None
    dedicated: bool = True
    vm_size: str = ""
    host: str = ""
    lease_seconds: float | None = None
    # Its processes are known to be gone, and it will never answer again.
    lost: bool = False


class PoolState(StrEnum):
    ACTIVE = "active"
    DELETING = "deleting"


class AllocationState(StrEnum):
    STEADY = "steady"
    RESIZING = "resizing"
    STOPPING = "stopping"


class AutoScaleRun(Record, kw_only=True):
    time: Instant
    results: str
    error: Failure | None = None


class StayRecord(Record, kw_only=True):
    """The life of a node that has left its pool. A slot counts as a core."""

    node_id: str
    pool_id: str
    vm_size: str
    cores: int
    start: Instant
    end: Instant


class PoolRecord(Record, kw_only=True):
    key: int
    spec: PoolSpec
    created: Instant
    modified: Instant
    state: PoolState
    state_time: Instant
    allocation_state: AllocationState
    allocation_time: Instant
    resize_errors: tuple[Failure, ...] = ()
    dedicated_nodes: int = 0
    low_priority_nodes: int = 0
    auto_scale_run: AutoScaleRun | None = None
    # Of the tasks that have run in it.
    usage: Usage = Usage()
    # Of the dedicated nodes that have left it.
    past_core_time: Ticks = 0


class NodeState(StrEnum):
    CREATING = "creating"
    STARTING = "starting"
    WAITING_FOR_START_TASK = "waitingforstarttask"
    START_TASK_FAILED = "starttaskfailed"
    IDLE = "idle"
    RUNNING = "running"
    OFFLINE = "offline"
    REBOOTING = "rebooting"
    REIMAGING = "reimaging"
    LEAVING_POOL = "leavingpool"
    UNUSABLE = "unusable"
    DEALLOCATING = "deallocating"
    DEALLOCATED = "deallocated"
    PREEMPTED = "preempted"


class NodePhase(StrEnum):
    """How far a node has come between one boot and the next."""

    BOOTING = "booting"
    START_TASK = "starttask"
    START_TASK_FAILED = "starttaskfailed"
    UP = "up"
    BROKEN = "broken"
    CLEARING = "clearing"
    DEALLOCATED = "deallocated"
    PREEMPTED = "preempted"


class NodeIntent(StrEnum):
    """What is to happen to a node once it has drained."""

    REMOVE = "remove"
    REBOOT = "reboot"
    REIMAGE = "reimage"
    DEALLOCATE = "deallocate"
    PREEMPT = "preempt"


class NodeUser(Record, kw_only=True):
    name: str
    is_admin: bool
    expires: Instant


class NodeRecord(Record, kw_only=True):
    id: str
    pool: int
    machine: str
    address: str
    dedicated: bool
    allocated: Instant
    phase: NodePhase
    # What the API shows; the core derives it from the other fields.
    state: NodeState
    state_time: Instant
    boot_time: Instant | None = None
    scheduling_enabled: bool = True
    intent: NodeIntent | None = None
    drain_option: DrainOption = DrainOption.REQUEUE
    start_task: StartTask | None = None
    start_task_info: Execution | None = None
    # The pool's, as of this boot.
    packages: tuple[Package, ...] = ()
    # Every package that it was asked to unpack, and may still hold.
    copies: tuple[Package, ...] = ()
    users: tuple[NodeUser, ...] = ()
    errors: tuple[Failure, ...] = ()
    running_tasks: int = 0
    used_slots: int = 0
    tasks_run: int = 0
    tasks_succeeded: int = 0
    # Task keys, oldest first. Some of these tasks may have been deleted or have moved on.
    recent_tasks: tuple[int, ...] = ()


class JobState(StrEnum):
    ACTIVE = "active"
    DISABLING = "disabling"
    DISABLED = "disabled"
    TERMINATING = "terminating"
    COMPLETED = "completed"
    DELETING = "deleting"


class Counts(Record, kw_only=True):
    active: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0


class JobRecord(Record, kw_only=True):
    key: int
    spec: JobSpec
    # The pool that its spec names, or its auto pool.
    pool_id: str
    created: Instant
    modified: Instant
    state: JobState
    state_time: Instant
    previous_state: JobState | None = None
    previous_state_time: Instant | None = None
    end_time: Instant | None = None
    terminate_reason: str | None = None
    task_counts: Counts = msgspec.field(default_factory=Counts)
    slot_counts: Counts = msgspec.field(default_factory=Counts)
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


class TaskState(StrEnum):
    ACTIVE = "active"
    PREPARING = "preparing"
    RUNNING = "running"
    COMPLETED = "completed"


class Need(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """So many processes that each take these slots and GPUs."""

    count: int
    slots: int
    gpus: int


class LastOutput(Record, kw_only=True):
    """The last line of stdout or stderr, whichever was written later. With no output, the time is the start's."""

    time: Instant
    line: str = ""


class Complaint(Record, kw_only=True):
    """What a gang's coordination service has seen go wrong."""

    message: str
    # Whether the gang cannot go on. A script may well outlive a barrier's timeout.
    fatal: bool = False
    # The member at fault. A fatal complaint without one is a start-up timeout.
    rank: int | None = None


class MemberRecord(Record, kw_only=True):
    node_id: str
    address: str
    # 0 until the node has found one.
    port: int = 0
    gpus: tuple[str, ...] = ()
    # None until it starts.
    execution: Execution | None = None
    # Only for a gang with a stallTimeout, as of the last look.
    last_output: LastOutput | None = None


class GangPhase(StrEnum):
    PREPARING = "preparing"
    FINDING_PORTS = "findingports"
    # A multi-instance task's coordination commands run.
    COORDINATING = "coordinating"
    RUNNING = "running"
    # The members have been told of a failure, and have a moment to end by themselves.
    WARNING = "warning"
    STOPPING = "stopping"
    SWEEPING = "sweeping"
    UPLOADING = "uploading"


class GangRecord(Record, kw_only=True):
    """A gang or a multi-instance task, and its latest attempt. It has members from placement until a requeue."""

    # By role.
    needs: tuple[Need, ...]
    one_per_node: bool = False
    # From 1; 0 until the first begins.
    attempt: int = 0
    # None while it holds no slots.
    phase: GangPhase | None = None
    members: tuple[MemberRecord, ...] = ()
    coordinator_port: int = 0
    # Whether the members find their directories as the attempt before left them.
    retry: bool = False
    # When the next look for a stall is due, or when the warning is over.
    due: Instant | None = None
    # The ranks that failed by themselves, in the order in which that was heard, and when the first was.
    suspects: tuple[int, ...] = ()
    suspected: Instant | None = None
    complaint: Complaint | None = None
    # During a look for a stall: the shortest silence that it has found.
    quiet: Ticks | None = None
    # How the attempt ends, once that is decided. With neither, it was stopped from outside.
    succeeded: bool = False
    verdict: Failure | None = None
    culprit: int | None = None
    # The rank that went down with its node.
    lost: int | None = None
    upload_failure: Failure | None = None
    # Why the attempt before failed, if this one took its place at once. The members' output has been replaced.
    previous_failure: Failure | None = None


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
    # A gang's slots and GPUs are those of all its members.
    slots: int = 1
    gpus: int = 0
    # The longest that it can run, retries included, if there is a limit.
    longest: Ticks | None = None
    gang: GangRecord | None = None
    # Whether it still waits for a task that it depends on.
    blocked: bool = False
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


class Readiness(StrEnum):
    """Whether a job's tasks may start on a node."""

    UNPREPARED = "unprepared"
    PREPARING = "preparing"
    PREPARED = "prepared"
    FAILED = "failed"


class VisitRecord(Record, kw_only=True):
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
    # Holds the slots and GPUs of one member of a gang, through all its retries. No agent sees it.
    SEAT = "seat"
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
    gpus: tuple[str, ...] = ()
    # None while a task holds its slots and waits for preparation.
    sent: Instant | None = None
    # A retry keeps the directory of the try before it.
    retry: bool = False
    # Sent ahead, to start when a slot frees. Until then it holds none, and its task is active.
    standby: bool = False
    deadline: Instant | None = None
    stop: StopReason | None = None
    # Whether the stop allows the launch its grace period.
    graceful: bool = False
    # For an upload: how the task's process ended, and why if it was cut short.
    run: Execution | None = None
    run_stopped: StopReason | None = None
    # For an upload: whether the task may run again to make its files anew, should they be lost.
    may_rerun: bool = False
