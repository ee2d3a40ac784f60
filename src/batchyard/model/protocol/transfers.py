"""Transfers of files. An agent hands each to a separate process, so that none can block it or swell its memory.

That process, `python -m batchyard.transfer`, reads one Transfer as a line of JSON from its stdin, and writes a
TransferResult as a line of JSON to its stdout. A further line on its stdin is a new StorageAccess, for a server that
has moved, or the next Transfer, if the last one told it to stay. All paths are absolute.
"""

from typing import TypeAlias

import msgspec

from batchyard.model.protocol.directories import Directory, Entry
from batchyard.model.records import Failure, Package
from batchyard.model.settings import StorageAccess
from batchyard.model.specs.files import OutputFile, ResourceFile


class _Transfer(msgspec.Struct, tag=True, kw_only=True, frozen=True):
    storage: StorageAccess | None
    # Once it has started up, the process becomes this user, before it touches any file.
    user: str | None = None
    # What the token that the agent gives it is to reach.
    scope: str = ""
    # Whether the process then waits for another transfer, which must be for the same user.
    stays: bool = False


class Fetch(_Transfer, kw_only=True, frozen=True):
    directory: str
    files: tuple[ResourceFile, ...]


class Unpack(_Transfer, kw_only=True, frozen=True):
    """Each package appears under the node's root whole or not at all, and once, however many ask for it at a time."""

    node_root: str
    packages: tuple[Package, ...]


class Deliver(_Transfer, kw_only=True, frozen=True):
    # The logs of the upload go into it. Patterns start from its wd, unless the task worked elsewhere.
    task_directory: str
    working_directory: str = ""
    files: tuple[OutputFile, ...]
    # For the variables in patterns.
    environment: dict[str, str]
    # Goes between a destination's directory and a file's name.
    prefix: str = ""


class FetchInputs(_Transfer, kw_only=True, frozen=True):
    """The outputs of a task's parents, which the server lists at `route`, go below the directory."""

    directory: str
    route: str


class Restore(_Transfer, kw_only=True, frozen=True):
    """Fetches what one of a task's directories should hold, if a try later than `after` stored anything."""

    directory: str
    route: str
    rank: int
    after: int
    # The versions that need no download.
    present: frozenset[str]


class SaveDirectory(_Transfer, kw_only=True, frozen=True):
    """Uploads the versions that storage lacks to `folder` in the container of outputs, and commits them at `route`."""

    directory: str
    route: str
    folder: str
    contents: Directory


class StoreDirectory(_Transfer, tag="Store", kw_only=True, frozen=True):
    """Uploads a private directory's entries to `folder` in the container of outputs, and commits them at `route`."""

    directory: str
    task_directory: str
    route: str
    folder: str
    contents: Directory
    # By position: the output patterns that lead out of the directory, and so have yet to be matched.
    patterns: dict[int, str]
    environment: dict[str, str]


class TransferResult(msgspec.Struct, kw_only=True, frozen=True):
    failure: Failure | None = None
    files: int = 0
    # Of a StoreDirectory: what was committed, and the positions of its patterns that matched.
    stored: list[Entry] = []
    matched: list[int] = []
    # Of a Restore that found something.
    restored: Directory | None = None


Transfer: TypeAlias = Fetch | Unpack | Deliver | FetchInputs | Restore | SaveDirectory | StoreDirectory
