"""What the next agent needs from this one: unconfirmed results, where its processes are, and brief logs.

The file is a series of checksummed records. Appends are not synced: they survive the agent's death, and what a power
cut takes is run again. Memory holds the whole state, so after a failed write the file is simply written anew.
"""

import logging
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import msgspec

from batchyard.model.protocol.messages import (
    AnyResult,
    Booted,
    Cleared,
    Confirm,
    Finished,
    LogName,
    Message,
    PortsFound,
    Probed,
    Result,
    Uploaded,
)
from batchyard.model.records import FileTally, LastOutput

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<II")
_SLACK_BYTES = 1024 * 1024


class AgentStarted(Message, frozen=True, kw_only=True):
    # Names this boot of the kernel and this very directory. Processes recorded under another name are not ours.
    origin: str
    cgroup: str | None


class FilesSynced(Message, frozen=True, kw_only=True):
    boot: str


class SessionStarted(Message, frozen=True, kw_only=True):
    leader: int
    existed_at: float


class SessionEnded(Message, frozen=True, kw_only=True):
    leader: int


class LogOpened(Message, frozen=True, kw_only=True):
    order: int
    name: LogName
    node_id: str
    directory: str
    # The inode and owner of stdout and of stderr.
    files: tuple[tuple[int, int], tuple[int, int]]


class LogCopied(Message, frozen=True, kw_only=True):
    order: int
    name: LogName
    node_id: str
    # The whole of stdout and of stderr.
    output: tuple[bytes, bytes]


class LogReleased(Message, frozen=True, kw_only=True):
    order: int


class _StoredFinished(Finished, tag="Finished", frozen=True, kw_only=True):
    """Before protocol 3 every order's result had this tag. One with none of these fields is recast by the core."""

    ports: tuple[int, ...] = ()
    outputs: tuple[LastOutput, ...] = ()
    files: FileTally | None = None

    def result(self) -> AnyResult:
        kind: type[AnyResult] = (
            PortsFound if self.ports else Probed if self.outputs else Uploaded if self.files else Finished
        )
        # A field that a kind has gained since then takes its default.
        return kind(**{name: getattr(self, name) for name in kind.__struct_fields__ if hasattr(self, name)})


_Bookkeeping: TypeAlias = (
    AgentStarted | FilesSynced | SessionStarted | SessionEnded | LogOpened | LogCopied | LogReleased | Confirm
)
JournalEntry: TypeAlias = _Bookkeeping | AnyResult
StoredEntry: TypeAlias = _Bookkeeping | Booted | Cleared | _StoredFinished | Uploaded | PortsFound | Probed

_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[StoredEntry] = msgspec.msgpack.Decoder(StoredEntry)


class Journal:
    def __init__(self, path: Path) -> None:
        self.agent: AgentStarted | None = None
        self.synced_by = ""
        self.sessions: dict[int, SessionStarted] = {}
        self.results: dict[int, AnyResult] = {}
        self.logs: dict[int, LogOpened | LogCopied] = {}
        self._path = path
        self._unwritten: list[JournalEntry] = []
        # None until the file is known to end in a whole record.
        self._descriptor: int | None = None
        self._room = 0
        self._failing = False
        for entry in _parse(path.read_bytes() if path.exists() else b""):
            self._apply(entry)

    def record(self, entry: JournalEntry) -> None:
        self._apply(entry)
        self._unwritten.append(entry)

    def flush(self) -> None:
        if not self._unwritten:
            return
        data = b"".join(map(_frame, self._unwritten))
        self._unwritten.clear()
        if not self._append(data):
            self.compact()

    def compact(self) -> bool:
        """Replace the file with the present state, synced. Returns whether that worked."""
        self.close()
        self._unwritten.clear()
        entries: list[JournalEntry] = [self.agent] if self.agent else []
        entries += [FilesSynced(boot=self.synced_by)] if self.synced_by else []
        data = b"".join(map(_frame, [*entries, *self.sessions.values(), *self.logs.values(), *self.results.values()]))
        draft = self._path.with_suffix(".new")
        try:
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            if not self._failing:
                log.error("Cannot write the journal, so results are in memory only: %s", error)
        self._room = len(data) + _SLACK_BYTES
        self._failing = self._descriptor is None
        return not self._failing

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _append(self, data: bytes) -> bool:
        self._room -= len(data)
        try:
            return self._descriptor is not None and os.write(self._descriptor, data) == len(data) and self._room > 0
        except OSError:
            return False

    def _apply(self, entry: JournalEntry) -> None:
        match entry:
            case Result():
                self.results[entry.order] = entry
            case LogOpened() | LogCopied():
                self.logs[entry.order] = entry
            case LogReleased():
                self.logs.pop(entry.order, None)
            case Confirm():
                for order in entry.orders:
                    self.results.pop(order, None)
            case SessionStarted():
                self.sessions[entry.leader] = entry
            case SessionEnded():
                self.sessions.pop(entry.leader, None)
            case FilesSynced():
                self.synced_by = entry.boot
            case AgentStarted():
                self.agent = entry
                self.sessions.clear()


def _frame(entry: JournalEntry) -> bytes:
    body = _encoder.encode(entry)
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def _parse(data: bytes) -> Iterator[JournalEntry]:
    """Stops at the first record that is torn or damaged."""
    offset = 0
    while offset + _HEADER.size <= len(data):
        length, checksum = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        body = data[offset - length : offset]
        if not body or len(body) != length or zlib.crc32(body) != checksum:
            log.warning("The journal ends in a damaged record, which is ignored.")
            return
        try:
            entry = _decoder.decode(body)
            yield entry.result() if isinstance(entry, _StoredFinished) else entry
        except msgspec.DecodeError as error:
            log.warning("Ignoring a journal record of another version: %s", error)
