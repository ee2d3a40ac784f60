"""Records of nodes, and of the machines that they are on."""

from enum import StrEnum

from msgspec import field

from batchyard.model.records.account import Package
from batchyard.model.records.common import Execution, Failure, Record
from batchyard.model.specs.pools import DrainOption, StartTask
from batchyard.model.times import Instant


class AccountCheck(Record, kw_only=True):
    """What a machine has found out about a Unix account. Each is a clause, or empty."""

    # Why no task can run as it.
    unusable: str = ""
    # Why only a trusted user's can.
    unsafe: str = ""


class MachineRecord(Record, kw_only=True):
    name: str
    boot: str
    address: str
    gpus: tuple[str, ...] = ()
    cores: int = 0
    memory: int = 0
    memory_enforcement: str = ""
    # To compare with a job's submitter.
    host_id: str = ""
    uid: int | None = None
    # Set while it is short of disk.
    shortage: Failure | None = None
    hostname: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    # What the engine needs to find it again, and to know when its lease has ended.
    host: str = ""
    lease_seconds: float | None = None
    # Its processes are known to be gone, and it has not said Hello since.
    lost: bool = False
    # It takes no new node, and is forgotten with its last.
    is_leaving: bool = False
    # Set by `drain HOST`, for the nodes that it does not have yet.
    is_drained: bool = False
    # New each time that the machine itself starts.
    kernel: str = ""
    # By name, the Unix accounts that users are tied to.
    accounts: dict[str, AccountCheck] = field(default_factory=dict)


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


class Mount(Record, kw_only=True):
    # Below the node's directory of mounts.
    name: str
    folder: str
    is_read_only: bool = False


class StartTurn(Record, kw_only=True):
    """A start task that waits for those of other nodes on its machine."""

    since: Instant
    # It has failed beside another, and is to run alone.
    alone: bool = False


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
    # Another took its place while its machine was lost. It stays only for its files, and its pool does not count it.
    is_replaced: bool = False
    start_task: StartTask | None = None
    start_task_info: Execution | None = None
    start_turn: StartTurn | None = None
    # Its start task has succeeded, and nobody has restarted the node since, though its agent may have changed.
    is_set_up: bool = False
    # If that left no process running, the machine's `kernel` at the time.
    set_up_under: str = ""
    # Its start task is to find the shared directory empty, as on a new node.
    hides_shared: bool = False
    # As of this boot.
    mounts: tuple[Mount, ...] = ()
    # The pool's, as of this boot.
    packages: tuple[Package, ...] = ()
    # Every package that it was asked to unpack, and may still hold.
    copies: tuple[Package, ...] = ()
    users: tuple[NodeUser, ...] = ()
    errors: tuple[Failure, ...] = ()
    # Only in the default pool, whose nodes are as unequal as their machines. Other nodes have their pool's number.
    slots: int | None = None
    running_tasks: int = 0
    used_slots: int = 0
    tasks_run: int = 0
    tasks_succeeded: int = 0
    # Task keys, oldest first. Some of these tasks may have been deleted or have moved on.
    recent_tasks: tuple[int, ...] = ()
