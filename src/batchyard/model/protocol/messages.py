"""What the server and an agent say to each other, in batches over an ordered stream that may break.

An agent opens with Hello, which tells all that it holds. It then ignores every command but Resync and
Shutdown until the Welcome for that Hello, because those were decided without knowing its state.

Launch, Upload, Collect, Save, Boot, Clear, FindPorts and Probe are orders. An agent carries out an order's key once,
however often it arrives, answers with one Result of the order's kind, and remembers that until Confirm says it is
committed. Directories are relative to the node's root.

A Launch inside a Prefetch waits for a slot instead. It either starts, as the successor named in a Finished, or
comes back in a Returned. Hello returns all that still wait.
"""

from enum import StrEnum
from typing import TypeAlias, TypeVar

import msgspec

from batchyard.model import layout
from batchyard.model.identity import Holder, Purpose, TransferGrant
from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus
from batchyard.model.protocol.directories import Delivery
from batchyard.model.records import (
    BarrierRecord,
    ContainerInfo,
    ErrorReport,
    Failure,
    FileTally,
    LastOutput,
    Mount,
    Package,
)
from batchyard.model.resources import Resources
from batchyard.model.settings import AgentSettings
from batchyard.model.specs.containers import ContainerSettings, Registry
from batchyard.model.specs.files import OutputFile, ResourceFile
from batchyard.model.specs.terminals import TerminalSettings
from batchyard.model.stacks import Stacks
from batchyard.model.times import Instant, Ticks
from batchyard.model.usage import HostMetrics, Usage

PROTOCOL_VERSION = 3
# The usual time from SIGTERM to SIGKILL.
GRACE_SECONDS = 2.0
# The shortage of a machine whose `batchyard join` has been told to stop.
MACHINE_LEAVING = Failure(code="MachineLeaving", message="The machine is leaving the cluster.", category="servererror")


class Message(msgspec.Struct, tag=True, kw_only=True, omit_defaults=True, frozen=True, gc=False):
    pass


class Welcome(Message, frozen=True, kw_only=True):
    session: str
    # What every process's environment starts from.
    environment: dict[str, str]
    settings: AgentSettings = AgentSettings()


class Resync(Message, frozen=True, kw_only=True):
    """Asks for a new Hello: the server may have dropped reports."""


class Shutdown(Message, frozen=True, kw_only=True):
    """End every process, keep the results on disk, and exit."""


class Boot(Message, frozen=True, kw_only=True):
    """Make the node's missing directories, link its mounts, unpack its packages and pull its images."""

    order: int
    node_id: str
    packages: tuple[Package, ...] = ()
    mounts: tuple[Mount, ...] = ()
    images: tuple[str, ...] = ()
    registries: tuple[Registry, ...] = ()


class LogName(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Whose standard output and error a launch writes. Job and task are keys."""

    job: int
    # 0 for preparation and release.
    task: int
    # The try's number. For preparation and release it is the order's key, which rises likewise.
    number: int
    # A member's rank, "preparation.NODE" or "release.NODE". Empty for an ordinary task.
    part: str = ""


class PrivateDirectory(Message, frozen=True, kw_only=True):
    """A working directory that belongs to a task rather than to a node, and lasts until the server discards it."""

    job: int
    job_id: str
    task: int
    task_id: str
    generation: int = 0
    # For a gang: the lowest rank of the members that share this directory, and that of each of its directories.
    rank: int = 0
    ranks: tuple[int, ...] = (0,)
    # Those of `ranks` that are on this machine.
    local_ranks: tuple[int, ...] = (0,)
    # The job's folder in the container of outputs.
    outputs_folder: str = ""
    # Whether the task depends on others, and its job has outputs.
    has_inputs: bool = False
    # Whether an earlier try's files may be in storage, for a machine that lacks the directory to fetch.
    is_stored: bool = False
    # The last try that followed one on other machines. What lay here before that one is out of date.
    moved: int = 0

    @property
    def transfer_scope(self) -> str:
        return TransferGrant(Purpose.DIRECTORIES, Holder(self.job)).scope


class Owner(StrEnum):
    """Whom a launch runs as."""

    # The agent's own user, where no task user is set.
    TASK_USER = "taskuser"
    AGENT = "agent"


class Launch(Message, frozen=True, kw_only=True):
    """Run a command. Its variables are for the command alone: what the agent must know is in the other fields."""

    order: int
    node_id: str
    directory: str
    arguments: list[str]
    environment: dict[str, str]
    # Variables whose values are directories, which the agent makes absolute.
    directory_variables: dict[str, str]
    # The task's key, and its try counted from 1. Both are 0 for a start task, a preparation and a release.
    task: int = 0
    try_number: int = 0
    # None unless it is a gang's member.
    rank: int | None = None
    owner: Owner = Owner.TASK_USER
    # The account that its user is tied to, which takes the place of the task user.
    unix_user: str | None = None
    # Its user is not trusted, so it runs as that account or not at all, and root acts on nothing that it names.
    is_confined: bool = False
    # The directory that it shares with its user's other launches on the node.
    shared: str = layout.SHARED
    # What the scheduler holds for it, and which of the machine's GPUs those are.
    resources: Resources = Resources()
    devices: tuple[str, ...] = ()
    # For a member in a container that has GPUs: all those of its gang on this machine.
    gang_devices: tuple[str, ...] = ()
    # Where its job's preparation task ran, if there is one.
    preparation_directory: str = ""
    # A retry finds its directory as the last try left it; any other launch finds it empty.
    retry: bool = False
    # Background processes outlive the command, until a Clear covers the directory.
    may_linger: bool = False
    # If this launch exits with 0, the oldest prefetched one on its node takes its slot, if their keys are equal.
    prefetch_key: int | None = None
    # It finds its directory as it is, and adds to the output that is there.
    resumes: bool = False
    # The time from SIGTERM to SIGKILL under a graceful Stop or a Shutdown. None for the usual.
    grace: Ticks | None = None
    # Its PATH ends in a directory with this installation's `batchyard` command.
    needs_tools: bool = False
    # If it writes no stderr, as under 2>&1, its result quotes stdout instead.
    quotes_stdout: bool = False
    # Run a gang's coordination service, in place of `arguments`.
    coordinator_config: CoordinatorConfig | None = None
    # Before the command starts, these go into its wd, into the directory above its own, and under the node's root.
    # A retry fetches them only if the try before it did not get them all.
    resource_files: tuple[ResourceFile, ...] = ()
    common_files: tuple[ResourceFile, ...] = ()
    packages: tuple[Package, ...] = ()
    # The directory of one of the packages, which is copied into its wd before the resource files are fetched.
    working_files: str = ""
    container: ContainerSettings | None = None
    # The pool's, for a container that names none of its own.
    registries: tuple[Registry, ...] = ()
    # The node's. A container must be given the folders that their links lead to, and some are read-only.
    mounts: tuple[Mount, ...] = ()
    # What is in the node's shared directory is out of sight until it ends.
    hides_shared: bool = False
    # None for a start task or a coordination service, whose output stays on the node.
    log: LogName | None = None
    # For a start task, its pool's key.
    pool: int = 0
    # In place of the wd in its directory: the user's own folder, which is only entered, or a private directory.
    cwd: str = ""
    private: PrivateDirectory | None = None
    # If it succeeds, its private directory may be collected at once, with these patterns. See Parcel.
    outputs: tuple[str, ...] | None = None
    # On a cluster, the inode that `cwd` had when the machine was checked.
    cwd_inode: str = ""
    # The submitter's variables, in place of the base that Welcome gave. No message or log may quote their values.
    inherited: dict[str, str] | None = None
    # Without `inherited`: whether HOME is the user's real one rather than the working directory.
    real_home: bool = False
    # None for the agent's own.
    umask: int | None = None
    # Its standard streams are a terminal for a client to take. Otherwise its input is empty.
    terminal: TerminalSettings | None = None
    # It is one of several members of a PyTorch gang.
    is_pytorch_peer: bool = False
    # Neither its gang nor its user has named devices, so it trains on CPUs unless its machine has an accelerator.
    may_need_cpus: bool = False
    # If it is intercepted: what its agent's proxy shows the server for it.
    intercept_credential: str = ""

    @property
    def is_member(self) -> bool:
        return self.rank is not None

    def transfer_scope(self, purpose: Purpose) -> str:
        return TransferGrant(purpose, Holder(self.log.job) if self.log else Holder(pool_key=self.pool)).scope


class Upload(Message, frozen=True, kw_only=True):
    """Upload the output files of a launch that has ended, as that launch's user and with its variables."""

    order: int
    launch: Launch
    files: tuple[OutputFile, ...]
    prefix: str = ""


class Collect(Message, frozen=True, kw_only=True):
    """After a task's last try: make its outputs in storage exactly the matching files that it wrote, and tally them.

    `launch` names the private directory. A gang gets one for each of its directories.
    """

    order: int
    launch: Launch
    patterns: tuple[str, ...]


class Parcel(Message, frozen=True, kw_only=True):
    """What a Collect would find, with all the outputs enclosed. It spares a small task the second order.

    It is sent once and is not kept. If it gets lost or cannot be stored, a Collect follows after all.
    """

    files: FileTally
    is_complete: bool
    # None if there are no outputs.
    delivery: Delivery | None = None

    def answer(self, order: int, time: Instant) -> "Uploaded":
        """For when the outputs are safe."""
        return Uploaded(order=order, start_time=time, end_time=time, files=self.files, is_complete=self.is_complete)


class Store(Message, frozen=True, kw_only=True):
    """In place of a Collect. No agent gets it: the server stores the parcel, and answers with an Uploaded itself."""

    order: int
    outputs_folder: str
    task_id: str
    parcel: Parcel


class Save(Message, frozen=True, kw_only=True):
    """Copy all that a task wrote in its directories on this machine to storage. It needs no node, and is no output."""

    order: int
    private: PrivateDirectory
    # The last try that ran in them.
    try_number: int


class Measure(Message, frozen=True, kw_only=True):
    """Asks for one Measured."""


class Vacating(Message, frozen=True, kw_only=True):
    """Sent each second to a machine whose shortage is MACHINE_LEAVING, while the server moves its tasks off it."""

    # Its tasks have stopped, and their directories are in storage.
    is_done: bool = False


class Prefetch(Message, tag="Standby", frozen=True, kw_only=True):
    prefetch_key: int
    launch: Launch


class Recall(Message, frozen=True, kw_only=True):
    """Return the launches that are prefetched on a node."""

    node_id: str


class Stop(Message, frozen=True, kw_only=True):
    """End a launch and all its descendants, or an upload. An order that is unknown or has finished is left alone.

    A second Stop can shorten the time until SIGKILL, but never lengthens it.
    """

    order: int
    graceful: bool = False


class SendGangStatus(Message, tag="Tell", frozen=True, kw_only=True):
    """Pass a gang status to a coordination service. An order that is unknown or has finished is left alone."""

    order: int
    gang_status: GangStatus


class FindPorts(Message, frozen=True, kw_only=True):
    """Find TCP ports that are free at the machine's address.

    No agent on the machine hands them out again until a Clear covers the directory.
    """

    order: int
    node_id: str
    directory: str
    count: int
    # The position of the port at which a gang's members are to meet. The Cleared says whether they did.
    meeting: int | None = None


class Probe(Message, frozen=True, kw_only=True):
    """Look up the last output in each of these launches' directories."""

    order: int
    node_id: str
    directories: list[str]
    # Their stacks are taken too, if all have been silent for so long.
    stacks_after: Ticks | None = None


class Clear(Message, frozen=True, kw_only=True):
    """End the processes launched at or below a directory, and optionally remove it.

    Cleared waits until the processes are gone, and so does a later Launch in one of their directories.
    """

    order: int
    node_id: str
    directory: str
    remove: bool


class Confirm(Message, frozen=True, kw_only=True):
    orders: list[int]


class Result(Message, frozen=True, kw_only=True):
    """What the end of any order tells."""

    order: int
    start_time: Instant
    end_time: Instant
    # Why the order could not be carried out.
    failure: Failure | None = None
    # Whether the agent cut it short. A process that had already exited by itself was not stopped.
    stopped: bool = False


class Booted(Result, frozen=True, kw_only=True):
    """Answers a Boot."""


class Cleared(Result, frozen=True, kw_only=True):
    """Answers a Clear."""

    # It frees the port at which a gang's members were to meet, and nothing ever connected to that.
    never_met: bool = False


class Finished(Result, frozen=True, kw_only=True):
    """A launch has ended, and so have its processes, apart from those that may linger."""

    # 128 plus the signal's number for a process that a signal killed. None if there was no process.
    exit_code: int | None = None
    # The name of the signal that killed the process, such as SIGKILL.
    signal: str = ""
    # Only if it was stopped or did not exit with 0.
    stderr_tail: str = ""
    usage: Usage | None = None
    container: ContainerInfo | None = None
    # The prefetched launch that took its slot.
    successor: int | None = None
    # Its private directory held nothing at all, and is gone, so there is nothing to collect.
    left_nothing: bool = False
    parcel: Parcel | None = None
    # Some of its processes live on.
    lingers: bool = False

    @property
    def has_succeeded(self) -> bool:
        return self.exit_code == 0 and not self.stopped and self.failure is None


class Uploaded(Result, frozen=True, kw_only=True):
    """Answers an Upload, a Collect, a Store or a Save."""

    # Only from a Collect, even one that failed. None if its last tally still holds.
    files: FileTally | None = None
    # Only from a Collect: the outputs were all that the task had on this machine, so no Save is needed.
    is_complete: bool = False


class PortsFound(Result, frozen=True, kw_only=True):
    ports: tuple[int, ...] = ()


class Probed(Result, frozen=True, kw_only=True):
    # In the order of the Probe's directories. `end_time` is when it looked.
    outputs: tuple[LastOutput, ...] = ()
    stacks: tuple[Stacks, ...] = ()

    @property
    def silence(self) -> Ticks:
        """A look that found nothing out is no evidence of any."""
        return max(min((self.end_time - output.time for output in self.outputs), default=0), 0)


AnyResult: TypeAlias = Booted | Cleared | Finished | Uploaded | PortsFound | Probed
ResultT = TypeVar("ResultT", bound=AnyResult)


def recast(result: Result, kind: type[ResultT]) -> ResultT:
    """For a result that was made without knowing its order's kind. It keeps the fields that both kinds have."""
    return result if isinstance(result, kind) else msgspec.convert(result, kind, from_attributes=True)


class Measured(Message, frozen=True, kw_only=True):
    host_metrics: HostMetrics


class DiskChanged(Message, frozen=True, kw_only=True):
    """The machine has run short of disk, or has room again."""

    shortage: Failure | None


class ErrorReported(Message, tag="Complained", frozen=True, kw_only=True):
    """A coordination service has spoken."""

    order: int
    error_report: ErrorReport


class BarriersReported(Message, frozen=True, kw_only=True):
    """Who has arrived at the barriers of a coordination service. Each report replaces the one before."""

    order: int
    barriers: tuple[BarrierRecord, ...]


class Returned(Message, frozen=True, kw_only=True):
    """These were prefetched, and will never start."""

    orders: list[int]


class Hello(Message, frozen=True, kw_only=True):
    version: int
    # New for each agent process. Before it says Hello, an agent has ended all that earlier ones left running.
    boot: str
    # New for each Hello.
    session: str
    address: str
    # The nodes that have a directory.
    nodes: list[str]
    unfinished: list[int]
    finished: list[AnyResult]
    # For each coordination service that runs: its last fatal error report, or else its last.
    error_reports: tuple[ErrorReported, ...] = ()
    barrier_reports: tuple[BarriersReported, ...] = ()
    # The machine's GPUs, as CUDA_VISIBLE_DEVICES names them.
    gpus: tuple[str, ...] = ()
    # The bytes of memory that its tasks may reserve between them.
    memory: int = 0
    shortage: Failure | None = None
    # Filled in by an engine that has many hosts: its own name for this one, and the longest lease that it may hold.
    host: str = ""
    lease_seconds: float | None = None
    hostname: str = ""
    labels: dict[str, str] = {}
    # The vm-size labels of all its hosts, also of those that it has not taken.
    vm_sizes: tuple[str, ...] = ()
    cores: int = 0
    # How it enforces memory limits: "cgroup", or "polling" where it can only watch a task's processes.
    memory_enforcement: str = ""
    # What tells this host from others across reboots, and the user that the agent runs as.
    host_id: str = ""
    uid: int | None = None
    # New each time that the machine itself starts.
    kernel: str = ""
    # The `boot` of the last agent that synced its tasks' files as it ended, so that no power cut has harmed them.
    synced_by: str = ""


Command: TypeAlias = (
    Welcome
    | Resync
    | Shutdown
    | Boot
    | Launch
    | Prefetch
    | Recall
    | Stop
    | SendGangStatus
    | FindPorts
    | Probe
    | Upload
    | Collect
    | Store
    | Save
    | Measure
    | Vacating
    | Clear
    | Confirm
)
Report: TypeAlias = Hello | AnyResult | Returned | ErrorReported | BarriersReported | Measured | DiskChanged
