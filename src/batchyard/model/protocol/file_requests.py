"""Questions to an agent about a node's files, and about itself. Unlike orders, they are not stored or repeated."""

from typing import TypeAlias

from batchyard.model.protocol.directories import Directory
from batchyard.model.protocol.folders import CheckAccount, FolderReply, FolderRequest
from batchyard.model.protocol.log_shipping import LogBatch, Receipt
from batchyard.model.protocol.messages import Message, PrivateDirectory
from batchyard.model.protocol.readings import Interval, MachineReading
from batchyard.model.protocol.terminals import TerminalRequest
from batchyard.model.records import AccountCheck
from batchyard.model.replies.terminals import TerminalOutput
from batchyard.model.stacks import Stacks
from batchyard.model.times import Instant, Ticks

LARGEST_READ = 1024 * 1024


class Place(Message, frozen=True, kw_only=True):
    """A directory under a node's root. No path or link in a request may lead out of it."""

    node_id: str
    directory: str
    # It stands in for the directory's wd. Without a node, it is the whole place.
    private: PrivateDirectory | None = None


class ListFiles(Message, frozen=True, kw_only=True):
    """Up to `limit` entries whose names start with `prefix`, continuing after the entry named `after`.

    Entries come sorted by their path's components. Without `recursive`, the list covers the one directory
    that the prefix names up to its last slash. Links to directories are not followed.
    """

    place: Place
    recursive: bool
    limit: int
    prefix: str = ""
    after: str = ""


class StatFile(Message, frozen=True, kw_only=True):
    place: Place
    path: str


class ReadFile(Message, frozen=True, kw_only=True):
    place: Place
    path: str
    offset: int
    length: int


class DeleteFile(Message, frozen=True, kw_only=True):
    place: Place
    path: str
    recursive: bool


class UploadLogs(Message, frozen=True, kw_only=True):
    """Upload the part of the agent's log between two times. The reply lists the files."""

    container_url: str
    directory: str
    start: Instant
    end: Instant | None = None


class DiscardDirectories(Message, frozen=True, kw_only=True):
    """Remove a job's private directories. The reply comes once a restart of the agent could not undo that."""

    job: int
    # By task key: the generation below which they go. None for all of the job's.
    tasks: dict[int, int] | None = None


class ListWritten(Message, frozen=True, kw_only=True):
    """What a task wrote in each of its private directories on the machine, up to this one's generation."""

    private: PrivateDirectory


class FetchLogs(Message, frozen=True, kw_only=True):
    """Asks for the output that the server lacks. An earlier FetchLogs that still waits is answered with nothing."""

    receipts: tuple[Receipt, ...] = ()
    # The seconds between looks, until one finds something. With None the first look is at once, and is the answer.
    pause: float | None = None
    # Also list the logs that stay on the machine for their size, so that those no longer wanted can go.
    offer_kept: bool = False


class ReadLog(Message, frozen=True, kw_only=True):
    """Part of a stream that is still in the spool. The reply is empty if it is not."""

    order: int
    stream: int
    offset: int
    length: int


class ReadHistory(Message, frozen=True, kw_only=True):
    """What a launch has used over time. The reply is empty once its log has left the spool."""

    order: int


class Ping(Message, frozen=True, kw_only=True):
    """The reply is empty, and comes at once."""


class ReadUsage(Message, frozen=True, kw_only=True):
    """What the machine uses now, and which part of that is each running launch's."""

    gpus: tuple[str, ...] = ()
    # The orders to tell of, each with the GPUs that it holds.
    launches: tuple[tuple[int, tuple[str, ...]], ...] = ()


class ReadStacks(Message, frozen=True, kw_only=True):
    """The stacks of the launches in these directories, and the time since any of them wrote output."""

    node_id: str
    directories: tuple[str, ...]
    silence_only: bool = False


class FileEntry(Message, frozen=True, kw_only=True):
    # Relative to the place.
    name: str
    is_directory: bool
    size: int
    modified: Instant
    mode: int


class FileReply(Message, frozen=True, kw_only=True):
    """A list or a stat fills `entries`, and a read fills `data`. `error` is a BatchError code."""

    entries: tuple[FileEntry, ...] = ()
    data: bytes = b""
    directories: tuple[Directory, ...] = ()
    logs: LogBatch | None = None
    usage: MachineReading | None = None
    history: tuple[Interval, ...] = ()
    stacks: tuple[Stacks, ...] = ()
    silence: Ticks | None = None
    folder: FolderReply | None = None
    account: AccountCheck | None = None
    # Of a terminal: its output, or how many bytes of input it has taken.
    output: TerminalOutput | None = None
    taken: int = 0
    error: str | None = None
    reason: str = ""


# What an agent answers from its disk alone.
DiskRequest: TypeAlias = ListFiles | StatFile | ReadFile | DeleteFile | ListWritten | DiscardDirectories
FileRequest: TypeAlias = (
    DiskRequest
    | FolderRequest
    | CheckAccount
    | FetchLogs
    | ReadLog
    | ReadHistory
    | UploadLogs
    | TerminalRequest
    | Ping
    | ReadUsage
    | ReadStacks
)
