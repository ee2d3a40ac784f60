"""Holds on to launches' standard output and error until the server has them.

Each file gets a second link here, so it outlives its directory, the next try and this agent. All that the next agent
needs to know is in the link's name. A brief log is linked only if it turns out to last, or to be long.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from batchyard.agent.files.brief_logs import BriefLog, find_again
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.spool_file import SpoolFile
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal, LogCopied, LogReleased
from batchyard.agent.pressure import is_exhaustion
from batchyard.agent.shim import stash
from batchyard.model.protocol.log_shipping import CAP, STREAMS, Cap, Chunk, LogBatch, LogUpdate, Receipt
from batchyard.model.protocol.messages import Launch, LogName
from batchyard.model.protocol.readings import Interval

log = logging.getLogger(__name__)

_BATCH_BYTES = 2 * 1024 * 1024
_BATCH_UPDATES = 500
# Copies take memory, so with this many logs that the server has not taken, further ones are linked.
_MOST_COPIES = 5000
_LOST = b"[batchyard: this output may be incomplete, as its file was deleted and its agent then died]\n"
# So much of a history is lost if its agent is killed.
_SECONDS_BETWEEN_HISTORIES = 30


@dataclass(slots=True)
class _Log:
    order: int
    name: LogName
    node_id: str
    files: list[SpoolFile]
    is_finished: bool = False
    # After that, only a launch that may linger still has processes that write.
    lingers: bool = False
    # Whether the server holds it as ended. None if the server may not know it at all.
    stored_as_ended: bool | None = None
    history: Sequence[Interval] = ()
    # How far into the launch the history that was last sent goes.
    history_sent: float = 0
    # All that a brief log holds. It then has no files.
    copy: tuple[Chunk, ...] | None = None
    # The streams whose files went with an earlier agent. They get a note, once the server has said where they end.
    lost: Sequence[int] = ()

    @property
    def is_stored(self) -> bool:
        return bool(self.stored_as_ended) and all(file.is_stored for file in self.files)

    def history_to_send(self, *, is_ending: bool) -> tuple[Interval, ...]:
        """Only the last is sent until it has a receipt, as it makes up for any that was lost."""
        if not self.history or not (
            is_ending or self.history[-1].end >= self.history_sent + _SECONDS_BETWEEN_HISTORIES
        ):
            return ()
        self.history_sent = self.history[-1].end
        return tuple(self.history)


class Spool:
    def __init__(self, path: Path, trash: Trash, nodes: Nodes, journal: Journal, cap: Cap = CAP) -> None:
        path.mkdir(mode=0o700, exist_ok=True)
        # Called when a log is added.
        self.on_open: Callable[[], object] = lambda: None
        self.stash = stash.stash_of(str(path.parent))
        self._path = str(path)
        self._trash = trash
        self._journal = journal
        self._cap = cap
        # All three are by order. The second has those beyond the cap, of which the server has all that it keeps.
        self._logs: dict[int, _Log] = {}
        self._kept: dict[int, _Log] = {}
        self._running: dict[int, _Log] = {}
        # Those that run and have no links yet. They are in none of the above.
        self._brief: dict[int, BriefLog] = {}
        self._load(nodes)

    def __len__(self) -> int:
        """How many logs may still have something for the server."""
        return len(self._logs) + len(self._brief)

    def open(self, launch: Launch, stdout: int, stderr: int, *, is_brief: bool = False) -> None:
        """With `is_brief`, the journal must be flushed before anything is written to them."""
        if launch.log is None:
            return
        if is_brief and len(self._logs) < _MOST_COPIES:
            with suppress(OSError):
                brief = self._brief[launch.order] = BriefLog(launch, stdout, stderr)
                self._journal.record(brief.opened)
                self.on_open()
                return
        self.link(launch.order)
        if (unused := self._running.get(launch.order)) and not launch.resumes:
            # It met a shortage before it could start, and has new files now.
            self._remove(unused)
        try:
            each = self._reopen(launch.log, stdout) if launch.resumes else None
            new = _Log(launch.order, launch.log, launch.node_id, [])
            each = each or self._link(new, zip(STREAMS, (stdout, stderr), strict=True), resumes=launch.resumes)
        except OSError as error:
            log.error("The output in %s/%s will not reach the server: %s", launch.node_id, launch.directory, error)
            return
        each.is_finished, each.lingers = False, launch.may_linger
        each.history, each.history_sent = (), 0
        self._logs[each.order] = self._running[launch.order] = each
        self.on_open()

    def link(self, order: int) -> None:
        """Make an ordinary log of a brief one that still runs."""
        if (brief := self._brief.pop(order, None)) is None:
            return
        with closing(brief):
            each = _Log(order, brief.opened.name, brief.opened.node_id, [])
            try:
                self._link(each, zip(STREAMS, brief.descriptors, strict=True))
            except OSError as error:
                log.error("The output of order %d will not reach the server: %s", order, error)
                return
        self._logs[order] = self._running[order] = each

    def link_all(self) -> None:
        """Else `take` passes over the brief logs that still run."""
        for order in list(self._brief):
            self.link(order)

    def hold(self, order: int, descriptors: Sequence[int], unwritten: Sequence[bytes]) -> None:
        """The ends of a launch's streams, for which their files have had no room."""
        self.link(order)
        wanted: set[int | None] = set()
        if each := self._running.get(order) or self._logs.get(order):
            wanted = {file.hold(data, self.stash) for file, data in zip(each.files, unwritten, strict=True)}
        # Those of a deleted log must not stay, as its inodes may pass to another task's files.
        for inode in {os.fstat(descriptor).st_ino for descriptor in descriptors} - wanted:
            stash.remove(self.stash, inode)

    def hold_stashed(self) -> None:
        """Take up what had no room under earlier agents. Their shims must be gone."""
        if inodes := stash.inodes(self.stash):
            wanted = {file.hold_stashed(self.stash) for each in self._logs.values() for file in each.files}
            for inode in inodes - wanted:
                stash.remove(self.stash, inode)

    def keep_history(self, order: int, history: Sequence[Interval]) -> None:
        if each := self._running.get(order):
            each.history = tuple(history)

    def history(self, order: int) -> Sequence[Interval]:
        return each.history if (each := self._logs.get(order)) else ()

    def finish(self, order: int) -> None:
        if (brief := self._brief.get(order)) and (copied := brief.copy()):
            self._brief.pop(order).close()
            self._journal.record(copied)
            self._logs[order] = _of_copy(copied)
            return
        self.link(order)
        if finished := self._running.pop(order, None):
            finished.is_finished = True

    def take(self, has_processes: Callable[[int], bool]) -> LogBatch:
        """What the server lacks. Launches that have ended go first, so a try's output precedes the next try's."""
        updates: list[LogUpdate] = []
        room = _BATCH_BYTES
        for each in sorted(self._logs.values(), key=lambda each: not each.is_finished):
            is_final = each.is_finished and not (each.lingers and has_processes(each.order))
            if (update := self._update(each, room, is_final=is_final)) is None:
                continue
            updates.append(update)
            room -= sum(len(chunk.data) for chunk in update.chunks)
            if not each.is_finished:
                # Running launches take turns, so that a flood starves no other.
                self._logs[each.order] = self._logs.pop(each.order)
            if room <= 0 or len(updates) == _BATCH_UPDATES:
                is_outrun = not each.is_finished and any(file.has_skipped for file in each.files)
                return LogBatch(tuple(updates), has_more=True, is_outrun=is_outrun)
        return LogBatch(tuple(updates))

    def acknowledge(self, receipts: Iterable[Receipt]) -> None:
        for receipt in receipts:
            if (each := self._logs.get(receipt.order)) is None:
                continue
            if receipt.sizes is None or (receipt.ended and each.copy is not None):
                self._remove(each)
                continue
            if each.lost:
                self._note_loss(each, receipt.sizes)
                continue
            each.stored_as_ended = receipt.ended
            for file in each.files:
                file.acknowledge(receipt.sizes[file.stream - 1])
            self._settle(each)

    def offer_kept(self) -> None:
        """Have the server say again whether it wants the logs that stay here."""
        self._logs |= self._kept
        self._kept = {}
        # One whose processes linger is not kept yet, but may come to be with no further word to the server.
        for each in self._logs.values():
            if each.stored_as_ended:
                each.stored_as_ended = None

    def find(self, order: int, stream: int) -> SpoolFile | None:
        each = self._logs.get(order) or self._kept.get(order)
        return next((file for file in each.files if file.stream == stream), None) if each else None

    def _link(self, each: _Log, streams: Iterable[tuple[int, int]], *, resumes: bool = False) -> _Log:
        """Add the files of these streams and descriptors to it."""
        label = self._label(each)
        try:
            for stream, descriptor in streams:
                # What a resumed file holds already was shipped for the launch before.
                base = -os.fstat(descriptor).st_size if resumes else 0
                each.files.append(SpoolFile.link(descriptor, label, stream, base))
        except OSError:
            self._remove(each)
            raise
        return each

    def _note_loss(self, each: _Log, sizes: tuple[int, int]) -> None:
        for stream in each.lost:
            with suppress(OSError), tempfile.NamedTemporaryFile(dir=self._path, buffering=0) as note:
                note.write(b"\n" * bool(sizes[stream - 1]) + _LOST)
                each.files.append(SpoolFile.link(note.fileno(), self._label(each), stream, sizes[stream - 1]))
        each.lost = ()

    def _label(self, each: _Log) -> str:
        name = each.name
        return f"{self._path}/{each.order},{name.job},{name.task},{name.number},{name.part},{each.node_id}"

    def _reopen(self, name: LogName, stdout: int) -> _Log | None:
        for each in (*self._logs.values(), *self._kept.values()):
            if each.name == name and each.files[0].is_open_as(stdout):
                self._kept.pop(each.order, None)
                for file in each.files:
                    file.is_final = False
                return each
        return None

    def _update(self, each: _Log, room: int, *, is_final: bool) -> LogUpdate | None:
        if each.copy is not None:
            return LogUpdate(each.order, each.name, each.node_id, each.copy, ended=True)
        if each.lost:
            return LogUpdate(each.order, each.name, each.node_id, (), ended=False)
        chunks: list[Chunk] = []
        try:
            # The stream with less to ship gets its room first, or a flood on the other would hide it.
            for file in sorted(each.files, key=lambda file: file.look(is_final=is_final)):
                if file.size:
                    chunks += file.read_new(room - sum(len(chunk.data) for chunk in chunks), self._cap)
        except OSError as error:
            if not is_exhaustion(error):
                log.error("The output of order %d cannot be read, and will not reach the server: %s", each.order, error)
                self._remove(each)
            return None
        chunks.sort(key=lambda chunk: chunk.stream)
        ended = each.is_finished and all(file.is_sent for file in each.files)
        is_ending = ended and not each.stored_as_ended
        history = each.history_to_send(is_ending=is_ending)
        if chunks or history or is_ending or each.stored_as_ended is None:
            return LogUpdate(each.order, each.name, each.node_id, tuple(chunks), ended, history)
        self._settle(each)
        return None

    def _settle(self, each: _Log) -> None:
        if not each.is_stored:
            return
        if any(file.size > sum(self._cap) for file in each.files):
            self._kept[each.order] = self._logs.pop(each.order)
        else:
            self._remove(each)

    def _remove(self, each: _Log) -> None:
        self._logs.pop(each.order, None)
        if each.order in self._journal.logs:
            self._journal.record(LogReleased(order=each.order))
        for file in each.files:
            file.remove(self._trash)

    def _load(self, nodes: Nodes) -> None:
        """By the time that these are shipped, the processes of earlier agents have been ended."""
        found: dict[int, _Log] = {}
        for entry in sorted(os.listdir(self._path)):
            try:
                label, file = SpoolFile.parse(f"{self._path}/{entry}")
                order, job, task, number, part, node_id = label.split(",")
                name = LogName(int(job), int(task), int(number), part)
                found.setdefault(int(order), _Log(int(order), name, node_id, [], is_finished=True)).files.append(file)
            except ValueError:
                log.warning("%s/%s is no log, and is left alone.", self._path, entry)
        for record in list(self._journal.logs.values()):
            if isinstance(record, LogCopied):
                found[record.order] = _of_copy(record)
                continue
            each = found.get(record.order) or _Log(record.order, record.name, record.node_id, [], is_finished=True)
            linked = {file.stream for file in each.files}
            self._link(each, ((stream, file) for stream, file in find_again(nodes, record) if stream not in linked))
            each.lost = sorted(set(STREAMS) - {file.stream for file in each.files})
            found[each.order] = each
        self._logs = dict(sorted(found.items()))


def _of_copy(copied: LogCopied) -> _Log:
    chunks = tuple([Chunk(stream, 0, data) for stream, data in enumerate(copied.output, start=1) if data])
    return _Log(copied.order, copied.name, copied.node_id, [], is_finished=True, copy=chunks)
