"""Moves the files of private directories to the account's storage and back, with their modes, links and folders."""

import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from posixpath import dirname, join, normpath, relpath
from typing import Generic, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict, replace

from batchyard.host.descriptors import read_exactly
from batchyard.model.blobs import blob_route, check_blob_name
from batchyard.model.errors import shorten
from batchyard.model.protocol.directories import (
    LARGEST_DELIVERY,
    LARGEST_ENCLOSED,
    Delivery,
    Directory,
    Entry,
    Kind,
    Tree,
    compose,
    surviving,
)
from batchyard.model.protocol.transfers import FetchInputs, Restore, SaveDirectory, StoreDirectory, TransferResult
from batchyard.model.records import Failure
from batchyard.model.specs.files import OWN_SCHEME
from batchyard.model.specs.runs import INPUTS, OUTPUTS_CONTAINER
from batchyard.transfer.containers import OwnContainer
from batchyard.transfer.faults import Cause, RemoteError, TransferError, reason_of
from batchyard.transfer.fetch import Fetcher
from batchyard.transfer.patterns import Pattern
from batchyard.transfer.retries import in_parallel, persist
from batchyard.transfer.web import Web

_CONTAINER_URL = f"{OWN_SCHEME}://{OUTPUTS_CONTAINER}"
_USUAL_MODE = 0o644
_READING = os.O_RDONLY | os.O_NONBLOCK
# In one request.
_MOST_ENCLOSED_FILES = 1000
_MOST_ENCLOSED_BYTES = 2 * 1024 * 1024

T = TypeVar("T")


class _Page(msgspec.Struct, Generic[T]):
    value: list[T]
    next_link: str = msgspec.field(default="", name="odata.nextLink")


def fetch_inputs(transfer: FetchInputs, web: Web) -> TransferResult:
    inputs = (replace(entry, path=f"{INPUTS}/{entry.path}") for entry in _items(web, transfer.route, _Page[Entry]))
    return TransferResult(files=_plant(web, transfer.directory, [Entry(path=INPUTS, kind=Kind.FOLDER), *inputs]))


def restore(transfer: Restore, web: Web) -> TransferResult:
    """A directory gets its own files back, and of the gang's other directories those that it has room for."""
    stored = list(_items(web, transfer.route, _Page[Directory]))
    if not any(each.number > transfer.after for each in stored):
        return TransferResult()
    everything = [(each.rank, entry.unescaped()) for each, entry in surviving(stored)]
    entries = [replace(each, kind=Kind.LINK) if each.target else each for each in compose(everything, transfer.rank)]
    files = _plant(web, transfer.directory, (entry for entry in entries if entry.version not in transfer.present))
    passed_over = {entry.version for _, entry in everything} - {entry.version for entry in entries}
    restored = Directory(
        generation=0,
        rank=transfer.rank,
        entries=tuple(entry.escaped() for entry in entries),
        elsewhere=tuple(sorted(passed_over)),
    )
    return TransferResult(files=files, restored=restored)


def save(transfer: SaveDirectory, web: Web) -> TransferResult:
    """Either all of it is committed or nothing is. What an interrupted one has uploaded is not sent again."""
    container = OwnContainer(web, f"{_CONTAINER_URL}/{transfer.folder}")

    def send(entry: Entry) -> None:
        try:
            with open(_open_own(join(transfer.directory, entry.path)), "rb") as file:
                container.upload(entry.version, file.fileno(), os.fstat(file.fileno()).st_size, {}, once=False)
        except (RemoteError, OSError) as error:
            raise _unstorable(entry.path, error) from None

    stored = _items(web, transfer.route, _Page[Directory])
    known = {entry.version for each in stored for entry in each.entries if not entry.target}
    entries = transfer.contents.entries
    try:
        known.update(_names(container))
        lacking = [entry for entry in entries if entry.kind is Kind.FILE and entry.version not in known]
        files = len(list(in_parallel(send, lacking)))
        _commit(web, transfer.route, replace(transfer.contents, entries=tuple(each.escaped() for each in entries)))
    except RemoteError as error:
        raise TransferError("FileUploadMiscError", f"The task's files cannot be stored: {error}.") from None
    return TransferResult(files=files)


def store(transfer: StoreDirectory, web: Web) -> TransferResult:
    """A file that fails stops no other. Until the commit at the end, the task's outputs stay as they were."""
    upload = _Upload(transfer, web)
    stored = upload.send_all()
    contents = replace(transfer.contents, entries=tuple(stored), is_whole=upload.failure is None)
    try:
        _commit(web, transfer.route, Delivery(**asdict(contents), enclosed=upload.enclosed))
    except RemoteError as error:
        failure = TransferError("FileUploadMiscError", f"The task's outputs cannot be stored: {error}.").failure
        return TransferResult(failure=upload.failure or failure, matched=upload.matched)
    return TransferResult(failure=upload.failure, stored=stored, matched=upload.matched)


class _Upload:
    def __init__(self, transfer: StoreDirectory, web: Web) -> None:
        self.failure: Failure | None = None
        self.matched: list[int] = []
        # The small files that have yet to go. The last of them go with the commit.
        self.enclosed: dict[str, bytes] = {}
        self._enclosed_bytes = 0
        self._unsent: set[str] = set()
        self._transfer = transfer
        self._web = web
        self._container = OwnContainer(web, _CONTAINER_URL)
        self._paths = {entry.path for entry in transfer.contents.entries if entry.is_output}
        # Once a file has used up its tries, the others get one each.
        self._seems_down = False

    def send_all(self) -> list[Entry]:
        """Returns the entries that can be committed."""
        sources, sent, large = self._sources(), dict[str, Entry | None](), []
        for entry, source in sources:
            if _is_large(source):
                large.append((entry, source))
                continue
            if len(self.enclosed) >= _MOST_ENCLOSED_FILES or self._enclosed_bytes >= _MOST_ENCLOSED_BYTES:
                self._send_enclosed()
            sent[entry.path] = self._send(entry, source, may_enclose=True)
        uploads = in_parallel(lambda pair: self._send(*pair, may_enclose=False), large)
        sent.update(zip((entry.path for entry, _ in large), uploads, strict=True))
        return [done for entry, _ in sources if (done := sent[entry.path]) and entry.path not in self._unsent]

    def _sources(self) -> list[tuple[Entry, str]]:
        """Each entry with its place on this machine."""
        transfer, tree = self._transfer, Tree()
        sources = [(entry, join(transfer.directory, entry.path)) for entry in transfer.contents.entries]
        for entry, _ in sources:
            tree.claim(entry.path, entry.kind)
        for position, text in transfer.patterns.items():
            pattern = Pattern(text, transfer.directory, transfer.environment, transfer.task_directory)
            for file in pattern.files(lambda error: self._fail(error.filename, error)):
                self.matched.append(position)
                is_tasks = normpath(file).startswith(f"{transfer.task_directory}/")
                path = relpath(file, transfer.task_directory) if is_tasks else pattern.blob_name(file, "", "")
                if tree.claim(path, Kind.FILE):
                    sources.append((Entry(path=path, is_output=True, is_outside=True), file))
        return sources

    def _send(self, entry: Entry, source: str, *, may_enclose: bool) -> Entry | None:
        try:
            name = check_blob_name(f"{self._transfer.folder}/{entry.path}")
            entry.target.encode()
            if entry.kind is not Kind.FILE and not self._stands_for_file(entry, source):
                return entry
            with open(os.open(source, _READING), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if may_enclose and status.st_size <= LARGEST_ENCLOSED:
                    self.enclosed[entry.path] = read_exactly(file.fileno(), status.st_size, 0)
                    self._enclosed_bytes += status.st_size
                else:
                    self._container.upload(name, file.fileno(), status.st_size, {}, once=self._seems_down)
        except (RemoteError, OSError, ValueError) as error:
            self._seems_down |= isinstance(error, RemoteError) and error.is_transient
            self._fail(entry.path, error)
            return None
        return replace(entry, kind=Kind.FILE, size=status.st_size, mode=status.st_mode & 0o777)

    def _send_enclosed(self) -> None:
        heading = replace(self._transfer.contents, entries=(), obsolete=(), elsewhere=())
        delivery = Delivery(**asdict(heading), enclosed=self.enclosed, has_more=True)
        try:
            _commit(self._web, self._transfer.route, delivery, once=self._seems_down)
        except RemoteError as error:
            self._seems_down |= error.is_transient
            self._fail(next(iter(self.enclosed)), error)
            self._unsent.update(self.enclosed)
        self.enclosed, self._enclosed_bytes = {}, 0

    def _stands_for_file(self, entry: Entry, source: str) -> bool:
        """Whether this is a link whose file would be missing among the outputs."""
        if entry.kind is not Kind.LINK or not entry.is_output or not os.path.isfile(source):
            return False
        return normpath(join(dirname(entry.path), entry.target)) not in self._paths

    def _fail(self, path: str, error: Exception) -> None:
        self.failure = self.failure or _unstorable(path, error).failure


def _is_large(path: str) -> bool:
    try:
        return os.stat(path).st_size > LARGEST_ENCLOSED
    except OSError:
        return False


def _open_own(path: str) -> int:
    """A file that its task made unreadable would otherwise keep the whole directory from moving."""
    try:
        return os.open(path, _READING | os.O_NOFOLLOW)
    except PermissionError:
        mode = stat.S_IMODE(os.lstat(path).st_mode)
        os.chmod(path, mode | stat.S_IRUSR)
        try:
            return os.open(path, _READING | os.O_NOFOLLOW)
        finally:
            os.chmod(path, mode)


def _unstorable(path: str, error: Exception) -> TransferError:
    message = f"The file {shorten(path)!r} cannot be stored: {reason_of(error)}."
    return TransferError("FileUploadMiscError", message, by_user=not isinstance(error, RemoteError), FilePath=path)


def _commit(web: Web, route: str, directory: Directory, *, once: bool = False) -> None:
    body = msgspec.json.encode(directory)
    # The server's refusal could break the connection, which would pass for an outage.
    if len(body) > LARGEST_DELIVERY:
        raise RemoteError(Cause.OTHER, f"the list of {len(directory.entries)} files is over {LARGEST_DELIVERY} bytes")

    def put() -> None:
        with web.request("PUT", route, {"Content-Length": str(len(body))}, [body]) as reply:
            reply.read()

    persist(put, once=once)


def _names(container: OwnContainer) -> list[str]:
    try:
        return list(container.names(""))
    except RemoteError as error:
        # A container exists only while it holds a file.
        if error.cause is Cause.NOT_FOUND:
            return []
        raise


def _items(web: Web, route: str, page: type[_Page[T]]) -> Iterator[T]:
    def read(address: str) -> _Page[T]:
        with web.request("GET", address, {}) as reply:
            try:
                return msgspec.json.decode(reply.read(), type=page)
            except msgspec.DecodeError:
                raise RemoteError(Cause.TRANSIENT, "the answer is not that of a Batchyard server") from None

    address = route
    while True:
        try:
            found = persist(partial(read, address))
        except RemoteError as error:
            raise TransferError(
                "BlobDownloadMiscError", f"The task's stored files cannot be listed: {error}."
            ) from None
        yield from found.value
        if not found.next_link:
            return
        address = f"{route}?{urlsplit(found.next_link).query}"


def _plant(web: Web, directory: str, entries: Iterable[Entry]) -> int:
    """Returns the number of files. Links come last, so that nothing is written through one."""
    fetcher = Fetcher(web, os.path.realpath(directory))
    by_kind: dict[Kind, list[Entry]] = {kind: [] for kind in Kind}
    for entry in entries:
        by_kind[entry.kind].append(entry)

    def bring(entry: Entry) -> int:
        address, mode = blob_route(OUTPUTS_CONTAINER, entry.blob), _USUAL_MODE if entry.mode is None else entry.mode
        return fetcher.file(address, f"{_CONTAINER_URL}/{entry.blob}", entry.path, mode, entry.modified)

    files = sum(in_parallel(bring, by_kind[Kind.FILE]))
    for entry in by_kind[Kind.FOLDER]:
        fetcher.folder(entry.path, _CONTAINER_URL, entry.mode)
    for entry in by_kind[Kind.LINK]:
        fetcher.link(entry.path, _CONTAINER_URL, entry.target)
    return files
