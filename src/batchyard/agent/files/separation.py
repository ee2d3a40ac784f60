"""Keeps users out of each other's directories, from the time that a machine first meets a user's own Unix account.

The directory of each node, job, package and private task is then closed to all but root and the accounts in its access
list. A mode would not do: the owner of a directory can open it by accident, and can swap what is in it for a link.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from batchyard.agent.files import rights
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.users import User, let_pass
from batchyard.host.descriptors import Descriptor, open_directory
from batchyard.model import layout

_NO_ID = 0xFFFFFFFF
_READ_AND_PASS = 5
_PASS_ONLY = 0o711
# Counted from the directory of all nodes.
NODE_DEPTH, JOB_DEPTH = 1, 3
_GUARDED = ("*", "*/workitems/*", f"*/{layout.STARTUP}", f"*/{layout.APPLICATIONS}/*")


def admit(directory: Descriptor, user: User | None, *, alone: bool = False) -> None:
    """Close a directory to all but its owner, this user and, unless `alone`, those admitted before. Raises OSError."""
    before = _admitted(directory)
    admitted = (set() if alone else before) | ({user.uid} if user else set())
    if not admitted:
        os.chmod(directory.path, stat.S_IRWXU)
    elif admitted != before:
        named = [(rights.NAMED_USER, _READ_AND_PASS, uid) for uid in sorted(admitted)]
        rest = (rights.GROUP, 0, _NO_ID), (rights.MASK, _READ_AND_PASS, _NO_ID), (rights.OTHERS, 0, _NO_ID)
        entries = (rights.LIST_ENTRY.pack(*entry) for entry in ((rights.OWNER, 7, _NO_ID), *named, *rest))
        os.setxattr(directory.path, rights.ACCESS_LIST, rights.LIST_VERSION + b"".join(entries))


def _admitted(directory: Descriptor) -> set[int]:
    """Nobody, if the mode shuts out the list, or lets in everyone, as it does with a list that was inherited."""
    if os.fstat(directory).st_mode & (stat.S_IXGRP | stat.S_IRWXO) != stat.S_IXGRP:
        return set()
    return {uid for kind, _, uid in rights.access_list(directory) if kind == rights.NAMED_USER}


class Separation:
    """Its methods raise OSError."""

    def __init__(self, nodes: Nodes, work: Path) -> None:
        self._nodes = nodes
        self._work = work
        self._mark = nodes.path.with_name("separated")
        self.is_on = self._mark.exists() and os.geteuid() == 0

    def begin(self, task_user: User | None, data_directory: str) -> None:
        """What is there already was made for the task user. It is closed before any way to it is opened."""
        if not self.is_on:
            for directory in self._existing():
                with directory:
                    admit(directory, task_user)
            self._mark.touch(0o600)
            self.is_on = True
        for path in filter(None, (data_directory, str(self._nodes.path.parent), str(self._nodes.path))):
            let_pass(path)

    def guard_node(self, node_id: str, user: User | None) -> None:
        with self._nodes.provide((node_id,)) as root:
            admit(root, user)
        # A package is open for a moment after it is unpacked, under a name that only a listing would give away.
        with self._nodes.provide((node_id, layout.APPLICATIONS)) as packages:
            os.chmod(packages.path, _PASS_ONLY)

    def guard_job(self, parts: Sequence[str], user: User | None) -> None:
        """Its id may have been that of another user's job before."""
        with self._nodes.provide(parts) as directory:
            admit(directory, user, alone=True)

    def guard_shared(self, parts: Sequence[str], user: User | None) -> None:
        """A guest's own directory, which stands in for the node's shared one."""
        with self._nodes.provide(parts[:-1]) as guests:
            os.chmod(guests.path, _PASS_ONLY)
        with self._nodes.provide(parts) as shared:
            admit(shared, user)
            if user is not None:
                os.chown(shared.path, user.uid, user.gid)

    def _existing(self) -> Iterator[Descriptor]:
        for path in (path for pattern in _GUARDED for path in self._nodes.path.glob(pattern)):
            with suppress(FileNotFoundError, NotADirectoryError):
                yield self._nodes.open(path.relative_to(self._nodes.path).parts)
        with suppress(FileNotFoundError), Descriptor(os.open(self._work, os.O_PATH)) as work:
            for name in os.listdir(work.path):
                with suppress(FileNotFoundError, NotADirectoryError):
                    yield open_directory(work, name)
