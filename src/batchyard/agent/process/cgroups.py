"""One cgroup (v2) for each running launch, which no descendant leaves by forking or by setsid.

A child has to be born inside its cgroup, since it could fork before anyone moved it there. So the agent itself
parts in before it spawns. A move can cost milliseconds, so the agent stays put until it needs another cgroup or has
to kill this one, and empty cgroups are used again.
"""

import contextlib
import itertools
import logging
import os
import signal

from batchyard.host import linux

log = logging.getLogger(__name__)

# Each holds a descriptor.
_MOST_SPARES = 64


class Cgroups:
    """The agent's own cgroup, with those of its launches below it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._numbers = itertools.count()
        self._spare: list[Cgroup] = []
        self._residence: Cgroup | None = None
        os.makedirs(path, exist_ok=True)
        try:
            _move_to(path)
        except OSError:
            remove(path)
            raise

    def enter(self) -> "Cgroup":
        """Move into an empty cgroup, where the next child will be born."""
        cgroup = self._spare.pop() if self._spare else Cgroup(self, f"{self.path}/{next(self._numbers)}")
        if cgroup is not self._residence:
            try:
                os.write(cgroup.procs, b"0")
            except OSError:
                self._discard(cgroup)
                raise
            self._residence = cgroup
        return cgroup

    def leave(self, cgroup: "Cgroup") -> None:
        if self._residence is cgroup:
            _move_to(self.path)
            self._residence = None

    def take_back(self, cgroup: "Cgroup") -> None:
        if cgroup.is_reusable and len(self._spare) < _MOST_SPARES:
            self._spare.append(cgroup)
        else:
            self._discard(cgroup)

    def close(self) -> None:
        while self._spare:
            os.close(self._spare.pop().procs)
        with contextlib.suppress(OSError):
            _move_to(os.path.dirname(self.path))
        remove(self.path)

    def _discard(self, cgroup: "Cgroup") -> None:
        self.leave(cgroup)
        os.close(cgroup.procs)
        remove(cgroup.path)


class Cgroup:
    """The process group of one launch at a time."""

    def __init__(self, owner: Cgroups, path: str) -> None:
        os.makedirs(path, exist_ok=True)
        self.path = path
        # Opening it costs more than a move or a look does.
        self.procs = os.open(f"{path}/cgroup.procs", os.O_RDWR)
        # As of the last look.
        self.is_reusable = False
        self._owner = owner

    def members(self) -> list[int]:
        self.is_reusable = self._is_plainly_empty()
        return [] if self.is_reusable else members(self.path)

    def kill(self) -> None:
        self._owner.leave(self)
        kill(self.path)

    def release(self) -> None:
        self._owner.take_back(self)

    def _is_plainly_empty(self) -> bool:
        try:
            return os.pread(self.procs, 64, 0) in (b"", b"%d\n" % os.getpid()) and not _has_children(self.path)
        except OSError:  # Its task has removed it.
            return False


def members(path: str) -> list[int]:
    """The processes at or below a cgroup, apart from the agent."""
    pids: list[int] = []
    for directory in _subtree(path):
        with contextlib.suppress(FileNotFoundError):
            pids += map(int, linux.read(f"{directory}/cgroup.procs").split())
    # A process in another pid namespace is listed as 0.
    return [pid for pid in pids if pid not in (0, os.getpid())]


def kill(path: str) -> None:
    try:
        _write(f"{path}/cgroup.kill", b"1")
    except OSError:  # Linux has this file from 5.14.
        linux.signal_all(members(path), signal.SIGKILL)


def remove(path: str) -> None:
    for directory in _subtree(path):
        try:
            os.rmdir(directory)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("Cannot remove a cgroup: %s", error)


def _subtree(path: str) -> list[str]:
    """Children come before their parents."""
    return [directory for directory, _, _ in os.walk(path, topdown=False)] if _has_children(path) else [path]


def _has_children(path: str) -> bool:
    try:
        return os.stat(path).st_nlink > 2
    except FileNotFoundError:
        return False


def _move_to(path: str) -> None:
    _write(f"{path}/cgroup.procs", b"0")


def _write(path: str, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, data)
    finally:
        os.close(descriptor)
