"""What the fork server and a shim both need as subreapers: to adopt orphans, hear of their exits, and find the rest."""

import ctypes
import os
import signal
from collections.abc import Container
from contextlib import suppress

from batchyard.host import linux

# Only the agent decides when a task ends, though systemd or a task may send these to all that it sees.
_BLOCKED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SET_NAME = 15
_SET_CHILD_SUBREAPER = 36
_BACKGROUND_SERVER = [b"-m", b"batchyard.server"]

_SignalSet = ctypes.c_ulong * 32
_libc = ctypes.CDLL(None, use_errno=True)
_libc.prctl.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_ulong)


def become_subreaper(name: bytes) -> int:
    """Returns a descriptor that is readable when a child may have exited. `ps` and `top` show the name."""
    if _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Batchyard needs PR_SET_CHILD_SUBREAPER")
    _libc.prctl(_SET_NAME, name, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGCHLD, *_BLOCKED))
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    exits: int = _libc.signalfd(-1, _SignalSet(1 << signal.SIGCHLD - 1), os.O_CLOEXEC)
    if exits < 0:
        raise OSError(ctypes.get_errno(), "Batchyard needs signalfd")
    return exits


class Descendants:
    """The living ones of this process, but for the families of `spared`. It costs a scan of /proc.

    A background server belongs to its data directory, so it is left out too, though a task's command started it.
    """

    def __init__(self, spared: Container[int] = ()) -> None:
        self.has_server = False
        self._spared = spared
        self._family = linux.Family(linux.statuses(linux.all_pids())).below(os.getpid(), self._is_spared)
        self.pids = [pid for pid, status in self._family.items() if status.alive]

    def kill(self) -> None:
        # A signal to a process group also reaches a child that is being forked. Each of these has only descendants.
        groups = {status.group for status in self._family.values() if status.group > 1} - {os.getpgrp()}
        linux.signal_all([*(-group for group in groups), *self.pids], signal.SIGKILL)

    def _is_spared(self, pid: int) -> bool:
        if pid in self._spared:
            return True
        with suppress(OSError):
            # Its data directory comes last.
            if linux.read(f"/proc/{pid}/cmdline").split(b"\0")[-4:-2] == _BACKGROUND_SERVER:
                self.has_server = True
                return True
        return False
