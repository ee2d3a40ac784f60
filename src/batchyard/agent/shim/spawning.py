"""Starts a command as the leader of a new session, and as the kernel's first victim when memory runs out."""

import errno
import fcntl
import marshal
import os
import signal
import termios
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from batchyard.agent.shim import cgroups
from batchyard.agent.shim.protocol import Start
from batchyard.host.linux import FIRST_VICTIM

# Python ignores these, and a child would inherit that.
_IGNORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
# For each signal that it is not told to reset, glibc's posix_spawn makes two system calls in place of one.
_ALL_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


class Spawner:
    """For a process with one thread, since it changes that process's own settings for its child to inherit."""

    def __init__(self) -> None:
        self._first_victim = b"%d" % FIRST_VICTIM
        self._adjustment: tuple[int, bytes] | None = None
        with suppress(OSError):  # A sandbox may forbid it.
            file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            os.write(file, own := os.read(file, 16))
            self._adjustment = (file, own)

    def spawn(self, start: Start, streams: Sequence[int], cgroup: str | None) -> int:
        """Returns its pid. `cgroup` is None for this process's own. Raises OSError or ValueError."""
        if not start.arguments or not start.arguments[0]:
            raise ValueError("the command line names no program")
        umask = None if start.umask is None else os.umask(start.umask)
        if self._adjustment is not None:
            os.write(self._adjustment[0], self._first_victim)
        try:
            is_plain = start.identity is None and cgroup is None and not start.read_only
            if is_plain and (start.is_relayed or not os.isatty(streams[0])):
                try:
                    return _spawn_directly(start, streams)
                except NotImplementedError:  # Portable builds of Python cannot make the session that way.
                    pass
            return _fork(start, streams, cgroup)
        finally:
            if self._adjustment is not None:
                os.write(*self._adjustment)
            if umask is not None:
                os.umask(umask)


def _spawn_directly(start: Start, streams: Sequence[int]) -> int:
    """A fork would double what a short task costs."""
    redirections = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)]
    os.chdir(start.working)
    try:
        return os.posix_spawn(
            _program(start),
            start.arguments,
            start.environment,
            file_actions=redirections,
            setsid=True,
            setsigmask=(),
            setsigdef=_ALL_SIGNALS,
        )
    finally:
        os.chdir("/")


def _fork(start: Start, streams: Sequence[int], cgroup: str | None) -> int:
    reading, writing = os.pipe()
    with open(reading, "rb") as errors:
        try:
            if not (pid := os.fork()):
                _become(start, streams, cgroup, writing)
        finally:
            os.close(writing)
        if not (error := errors.read()):
            return pid
    os.waitpid(pid, 0)
    number, text, filename = marshal.loads(error)
    raise ValueError(text) if number is None else OSError(number, text, filename)


def _become(start: Start, streams: Sequence[int], cgroup: str | None, errors: int) -> NoReturn:
    try:
        if cgroup is not None:
            cgroups.join(cgroup)
        os.setsid()
        for target, source in enumerate(streams):
            os.dup2(source, target)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if start.read_only:
            from batchyard.agent.shim import read_only

            read_only.protect(start.read_only, start.writable)
        if start.identity is not None:
            uid, gid, groups = start.identity
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        os.chdir(start.working)
        for number in _IGNORED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execve(_program(start), start.arguments, start.environment)
    except OSError as error:
        os.write(errors, marshal.dumps((error.errno, error.strerror, error.filename)))
    except ValueError as error:
        os.write(errors, marshal.dumps((None, str(error), None)))
    finally:
        os._exit(127)


def _program(start: Start) -> str:
    """posix_spawnp would search our PATH, and not the task's."""
    if "/" in (name := start.arguments[0]):
        return name
    candidates = [f"{directory or '.'}/{name}" for directory in start.environment["PATH"].split(":")]
    for candidate in candidates:
        if os.access(candidate, os.X_OK) and os.path.isfile(candidate):
            return candidate
    code = errno.EACCES if any(map(os.path.exists, candidates)) else errno.ENOENT
    raise OSError(code, os.strerror(code))
