"""The output of a launch that is likely to end within moments, for which links in the spool would cost too much.

While it runs, descriptors hold its files and the journal says where they are. Then the journal gets a copy of them.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.journal import LogCopied, LogOpened
from batchyard.host.descriptors import Descriptor, open_entry
from batchyard.model import layout
from batchyard.model.protocol.log_shipping import STREAMS
from batchyard.model.protocol.messages import Launch

# Of each stream.
LARGEST_COPY = 2048


class BriefLog:
    __slots__ = ("descriptors", "opened")

    def __init__(self, launch: Launch, stdout: int, stderr: int) -> None:
        """The descriptors stay the caller's to close. Raises OSError."""
        assert launch.log is not None
        self.opened = LogOpened(
            order=launch.order,
            name=launch.log,
            node_id=launch.node_id,
            directory=launch.directory,
            files=(_identity(os.fstat(stdout)), _identity(os.fstat(stderr))),
        )
        first = os.dup(stdout)
        try:
            self.descriptors = (first, os.dup(stderr))
        except OSError:
            os.close(first)
            raise

    def copy(self) -> LogCopied | None:
        """None if it is too long for that, or cannot be read now."""
        try:
            stdout = os.pread(self.descriptors[0], LARGEST_COPY + 1, 0)
            stderr = os.pread(self.descriptors[1], LARGEST_COPY + 1, 0)
        except OSError:
            return None
        if len(stdout) > LARGEST_COPY or len(stderr) > LARGEST_COPY:
            return None
        opened = self.opened
        return LogCopied(order=opened.order, name=opened.name, node_id=opened.node_id, output=(stdout, stderr))

    def close(self) -> None:
        os.close(self.descriptors[0])
        os.close(self.descriptors[1])


def find_again(nodes: Nodes, opened: LogOpened) -> Iterator[tuple[int, Descriptor]]:
    """Each stream whose file is still where an earlier agent made it. Each descriptor lasts for one step."""
    for stream, name, identity in zip(STREAMS, (layout.STDOUT, layout.STDERR), opened.files, strict=True):
        with (
            suppress(OSError),
            nodes.open(path_parts(opened.node_id, opened.directory)) as task,
            open_entry(task, name) as file,
        ):
            if stat.S_ISREG((status := os.fstat(file)).st_mode) and _identity(status) == identity:
                yield stream, file


def _identity(status: os.stat_result) -> tuple[int, int]:
    """The number of a removed file can pass to another user's, which the task may then move into its place."""
    return status.st_ino, status.st_uid
