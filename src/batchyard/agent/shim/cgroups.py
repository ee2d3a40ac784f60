"""The agent's tree of cgroups (version 2), where it may have one.

    batchyard-DEVICE-INODE/agent          the agent, its own children and the fork server
                           PID            a shim, whose launches are thus born there at no cost
                           PID-limited    in its place, for one launch with a memory limit

No cgroup is kept empty, since systemd removes such ones when it restarts a service.
"""

import contextlib
import os
import re
import signal

from batchyard.host import linux

_AGENT = "agent"


def are_wanted() -> bool:
    return os.environ.get("BATCHYARD_NO_CGROUPS", "0") in ("", "0")


def enter_subgroup() -> None:
    """Do what DelegateSubgroup= does from systemd 254, if this process is alone in a delegated cgroup.

    Only for a service that leaves no process behind. An older systemd cannot start it again in a cgroup that still
    hands down a controller.
    """
    with contextlib.suppress(OSError):
        if (own := linux.own_cgroup()) and _is_delegated(own) and _listed(own) == [os.getpid()]:
            os.makedirs(f"{own}/main", exist_ok=True)
            join(f"{own}/main")


def parent_for_tree() -> str | None:
    """A cgroup with processes cannot hand down controllers. So from a delegated one's subgroup it is one level up."""
    if (own := linux.own_cgroup()) is None:
        return None
    above = os.path.dirname(own)
    with contextlib.suppress(OSError):
        if _is_delegated(above) and not _listed(above):
            with contextlib.suppress(OSError):
                _write(f"{above}/cgroup.subtree_control", "+memory")
            return above
    return own


def _is_delegated(path: str) -> bool:
    for mark in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(path, mark) == b"1" and os.access(path, os.W_OK)
    # Before systemd 251 only root can read the mark. Any other user is made the owner of this one cgroup.
    return path.endswith(".service") and os.stat(path).st_uid == os.geteuid() != os.stat(f"{path}/..").st_uid


def make_tree(tree: str) -> bool:
    """Make it and move in. Returns whether it can limit memory. Raises OSError."""
    try:
        os.makedirs(f"{tree}/{_AGENT}", exist_ok=True)
        join(f"{tree}/{_AGENT}")
    except OSError:
        remove(tree)
        raise
    try:
        _write(f"{tree}/cgroup.subtree_control", "+memory")
    except OSError:
        return False
    return True


def of_shim(tree: str, pid: int) -> tuple[str, str]:
    """Its own, and the one for a launch with a limit."""
    return f"{tree}/{pid}", f"{tree}/{pid}-limited"


class ShimCgroups:
    """Moves this process into a cgroup of its own. Raises OSError."""

    def __init__(self, tree: str) -> None:
        self._tree = tree
        self._own, self._limited = of_shim(tree, os.getpid())
        # Where the present launch is.
        self.current = self._own
        self.has_left = False
        os.makedirs(self._own, exist_ok=True)
        join(self._own)

    @property
    def is_limited(self) -> bool:
        return self.current == self._limited

    def limit(self, size: int) -> None:
        """Make a new cgroup for the next launch, if the memory controller is there."""
        if not os.path.exists(f"{self._own}/memory.max"):
            return
        try:
            os.mkdir(self._limited)
            _write(f"{self._limited}/memory.max", str(size))
            # A task that has lost one of its processes may hang, or go on to a wrong result.
            _write(f"{self._limited}/memory.oom.group", "1")
            with contextlib.suppress(FileNotFoundError):  # The kernel may know no swap.
                _write(f"{self._limited}/memory.swap.max", "0")
        except OSError:
            remove(self._limited)
        else:
            self.current = self._limited

    def release(self) -> int:
        """When the launch is gone. Returns its peak if its own limit had it killed, and otherwise 0."""
        if not self.is_limited:
            return 0
        peak = 0
        with contextlib.suppress(OSError):
            events = dict(re.findall(rb"(\w+) (\d+)", linux.read(f"{self._limited}/memory.events")))
            if int(events[b"oom"]) and int(events[b"oom_kill"]):
                peak = int(linux.read(f"{self._limited}/memory.max"))
                peak = int(linux.read(f"{self._limited}/memory.peak"))  # Linux has this file from 5.19.
        remove(self._limited)
        self.current = self._own
        return peak

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if not self.is_limited and not self.has_left:
                join(f"{self._tree}/{_AGENT}")
                self.has_left = True
            kill(self.current)


def memory_ceiling() -> int | None:
    """The lowest limit on this process's cgroup and on those above it."""
    limits, path = [], linux.own_cgroup() or "/"
    while os.path.exists(f"{path}/cgroup.procs"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(linux.read(f"{path}/memory.max")))
        path = os.path.dirname(path)
    return min(limits, default=None)


def join(path: str) -> None:
    _write(f"{path}/cgroup.procs", "0")


def members(path: str) -> list[int]:
    """The processes at or below a cgroup, apart from this one."""
    pids: list[int] = []
    for directory in _subtree(path):
        with contextlib.suppress(FileNotFoundError):
            pids += _listed(directory)
    # A process in another pid namespace is listed as 0.
    return [pid for pid in pids if pid not in (0, os.getpid())]


def kill(path: str) -> None:
    try:
        _write(f"{path}/cgroup.kill", "1")
    except OSError:  # Linux has this file from 5.14.
        linux.signal_all(members(path), signal.SIGKILL)


def remove(path: str) -> None:
    """Whatever holds a process stays."""
    for directory in _subtree(path):
        with contextlib.suppress(OSError):
            os.rmdir(directory)


def _listed(path: str) -> list[int]:
    return list(map(int, linux.read(f"{path}/cgroup.procs").split()))


def _subtree(path: str) -> list[str]:
    """Children come before their parents."""
    return [directory for directory, _, _ in os.walk(path, topdown=False)] if _has_children(path) else [path]


def _has_children(path: str) -> bool:
    try:
        return os.stat(path).st_nlink > 2
    except FileNotFoundError:
        return False


def _write(path: str, text: str) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)
