"""What the server and an agent say to each other, in batches over an ordered stream that may break.

An agent opens with Hello, which tells all that it holds. It then ignores every command but Resync and
Shutdown until the Welcome for that Hello, because those were decided without knowing its state.

Launch, Upload, Boot, Clear, FindPorts and Probe are orders. An agent carries out an order's key once, however often
it arrives, answers with one Finished, and remembers that answer until Confirm says that it is committed.
Directories are relative to the node's root.

A Launch inside a Standby waits for a slot instead. It either starts, as the successor named in a Finished, or
comes back in a Returned. Hello returns all that still wait.
"""

from typing import TypeAlias

import msgspec

from batchyard.model.briefings import Briefing, Bulletin
from batchyard.model.containers import ContainerSettings, Registry
from batchyard.model.records import Complaint, ContainerInfo, Failure, LastOutput, Package
from batchyard.model.settings import AgentSettings
from batchyard.model.times import Instant, Ticks
from batchyard.model.transfers import OutputFile, ResourceFile
from batchyard.model.usage import Usage, Vitals

PROTOCOL_VERSION = 1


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
    """Make whichever of the node's directories are missing, unpack its packages and pull its images."""

    order: int
    node_id: str
    packages: tuple[Package, ...] = ()
    images: tuple[str, ...] = ()
    registries: tuple[Registry, ...] = ()


class Launch(Message, frozen=True, kw_only=True):
    order: int
    node_id: str
    directory: str
    arguments: list[str]
    environment: dict[str, str]
    # Variables whose values are directories, which the agent makes absolute.
    directory_variables: dict[str, str]
    # A retry finds its directory as the last try left it; any other launch finds it empty.
    retry: bool = False
    # Background processes outlive the command, until a Clear covers the directory.
    may_linger: bool = False
    # If this launch exits with 0, the oldest one on standby on its node takes its slot, provided their lanes are equal.
    lane: int | None = None
    # It finds its directory as it is, and adds to the output that is there.
    resumes: bool = False
    # The time from SIGTERM to SIGKILL under a graceful Stop or a Shutdown, if longer than the usual.
    grace: Ticks = 0
    # Its PATH ends in a directory with this installation's `batchyard` command.
    needs_tools: bool = False
    # If it writes no stderr, as under 2>&1, its result quotes stdout instead.
    quotes_stdout: bool = False
    # Run a gang's coordination service, in place of `arguments`.
    briefing: Briefing | None = None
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
    # It runs as the agent's own user, even if there is a task user.
    elevated: bool = False


class Upload(Message, frozen=True, kw_only=True):
    """Upload the output files of a launch that has ended, as that launch's user and with its variables."""

    order: int
    launch: Launch
    files: tuple[OutputFile, ...]
    prefix: str = ""


class Measure(Message, frozen=True, kw_only=True):
    """Asks for one Measured."""


class Standby(Message, frozen=True, kw_only=True):
    lane: int
    launch: Launch


class Recall(Message, frozen=True, kw_only=True):
    """Return whatever is on standby on a node."""

    node_id: str


class Stop(Message, frozen=True, kw_only=True):
    """End a launch and all its descendants, or an upload. An order that is unknown or has finished is left alone.

    A second Stop can shorten the time until SIGKILL, but never lengthens it.
    """

    order: int
    graceful: bool = False


class Tell(Message, frozen=True, kw_only=True):
    """Pass a bulletin to a coordination service. An order that is unknown or has finished is left alone."""

    order: int
    bulletin: Bulletin


class FindPorts(Message, frozen=True, kw_only=True):
    """Find TCP ports that are free at the machine's address.

    No agent on the machine hands them out again until a Clear covers the directory.
    """

    order: int
    node_id: str
    directory: str
    count: int


class Probe(Message, frozen=True, kw_only=True):
    """Look up the last output in each of these launches' directories."""

    order: int
    node_id: str
    directories: list[str]


class Clear(Message, frozen=True, kw_only=True):
    """End the processes launched at or below a directory, and optionally remove it.

    Finished waits until the processes are gone, and so does a later Launch in one of their directories.
    """

    order: int
    node_id: str
    directory: str
    remove: bool


class Confirm(Message, frozen=True, kw_only=True):
    orders: list[int]


class Finished(Message, frozen=True, kw_only=True):
    """An order has ended, and so have its processes, apart from those that may linger."""

    order: int
    start_time: Instant
    end_time: Instant
    # 128 plus the signal's number for a process that a signal killed. None if there was no process.
    exit_code: int | None = None
    # Why the order could not be carried out.
    failure: Failure | None = None
    # Whether the agent cut it short. A process that had already exited by itself was not stopped.
    stopped: bool = False
    # Only for a launch that was stopped or did not exit with 0.
    stderr_tail: str = ""
    successor: int | None = None
    ports: tuple[int, ...] = ()
    # For a Probe, in the order of its directories. `end_time` is when it looked.
    outputs: tuple[LastOutput, ...] = ()
    usage: Usage | None = None
    container: ContainerInfo | None = None


class Measured(Message, frozen=True, kw_only=True):
    vitals: Vitals


class DiskChanged(Message, frozen=True, kw_only=True):
    """The machine has run short of disk, or has room again."""

    shortage: Failure | None


class Complained(Message, frozen=True, kw_only=True):
    """A coordination service has spoken."""

    order: int
    complaint: Complaint


class Returned(Message, frozen=True, kw_only=True):
    """These were on standby, and will never start."""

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
    finished: list[Finished]
    # For each coordination service that runs: its last fatal complaint, or else its last.
    complaints: tuple[Complained, ...] = ()
    # The machine's GPUs, as CUDA_VISIBLE_DEVICES names them.
    gpus: tuple[str, ...] = ()
    shortage: Failure | None = None
    # Filled in by an engine that has many hosts.
    host: str = ""


Command: TypeAlias = (
    Welcome
    | Resync
    | Shutdown
    | Boot
    | Launch
    | Standby
    | Recall
    | Stop
    | Tell
    | FindPorts
    | Probe
    | Upload
    | Measure
    | Clear
    | Confirm
)
Report: TypeAlias = Hello | Finished | Returned | Complained | Measured | DiskChanged
