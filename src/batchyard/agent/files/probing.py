"""Finds what a launch wrote last, and when."""

import os
import stat
from contextlib import suppress
from typing import NamedTuple

from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.files.rights import Rights
from batchyard.host.descriptors import Descriptor, open_entry
from batchyard.model import layout
from batchyard.model.records import LastOutput
from batchyard.model.terminal_text import as_shown
from batchyard.model.times import Instant

_TAIL_BYTES = 8192
_LONGEST_LINE = 200


class _Tail(NamedTuple):
    time: Instant
    data: bytes


def last_output(nodes: Nodes, node_id: str, directory: str, start_time: Instant | None, now: Instant) -> LastOutput:
    """`start_time` is that of the launch which runs there, if one does."""
    tails: list[_Tail] = []
    with suppress(OSError):
        task, rights = nodes.enter(path_parts(node_id, directory), Rights(follows_owner=True))
        with task:
            tails = [tail for name in (layout.STDOUT, layout.STDERR) if (tail := _tail(task, name, rights))]
    written = sorted((tail for tail in tails if tail.data), key=lambda tail: tail.time, reverse=True)
    if not written:
        return LastOutput(time=now if start_time is None else start_time)
    line = next(filter(None, (_last_line(tail.data) for tail in written)), "")
    # A launch that resumes finds older output, and a task can give its files any time it likes.
    return LastOutput(time=min(max(written[0].time, start_time or 0), now), line=line)


def _tail(task: int, name: str, rights: Rights) -> _Tail | None:
    with suppress(OSError), open_entry(task, name) as entry:
        status = os.fstat(entry)
        if stat.S_ISREG(status.st_mode):
            rights.require(entry)
            with Descriptor(os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK)) as file:
                data = os.pread(file, _TAIL_BYTES, max(status.st_size - _TAIL_BYTES, 0))
            return _Tail(status.st_mtime_ns // 100, data)
    return None


def _last_line(data: bytes) -> str:
    line = as_shown(data.decode(errors="replace")).rstrip().rpartition("\n")[2]
    return line if len(line) <= _LONGEST_LINE else f"...{line[3 - _LONGEST_LINE :]}"
