"""What Linux can tell about this process, and about others that need not be its children."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

# The oom_score_adj of a process that the kernel kills before all ordinary ones. Among such, the largest goes first.
FIRST_VICTIM = 1000

_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40


class Status(NamedTuple):
    alive: bool
    session: int
    has_terminal: bool
    # On the clock of `uptime`, rounded down.
    started: float
    parent: int
    group: int
    # In seconds: its own, and that of the children that it has reaped.
    own_cpu: float
    reaped_cpu: float
    # Its virtual size and its resident pages.
    sizes: tuple[int, int]
    has_called_exec: bool


class Family:
    """Who descends from whom, among these processes."""

    def __init__(self, statuses: dict[int, Status]) -> None:
        self.statuses = statuses
        self._children: dict[int, list[int]] = {}
        for pid, each in statuses.items():
            self._children.setdefault(each.parent, []).append(pid)

    def below(self, root: int, is_spared: Callable[[int], bool] = lambda _: False) -> dict[int, Status]:
        found: dict[int, Status] = {}
        parents = [root]
        while parents:
            for pid in self._children.get(parents.pop(), ()):
                # The statuses are not of one moment, so a pid that was reused could close a circle.
                if pid != root and pid not in found and not is_spared(pid):
                    found[pid] = self.statuses[pid]
                    parents.append(pid)
        return found


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def kernel_boot() -> str:
    """Differs after each reboot, when every recorded pid loses its meaning."""
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def sync_file_system(path: os.PathLike[str]) -> None:
    """Only the one that holds the path, as another may hang."""
    import ctypes  # Most commands need this module, but not ctypes.

    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while chunk := os.read(descriptor, 16384):
            data += chunk
        return data
    finally:
        os.close(descriptor)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def status(pid: int) -> Status | None:
    try:
        fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    if not fields:
        return None
    # A process whose first thread has exited shows as a zombie while its other threads run.
    alive = fields[0] not in (b"Z", b"X") or int(fields[17]) > 1
    return Status(
        alive=alive,
        session=int(fields[3]),
        has_terminal=fields[4] != b"0",
        started=int(fields[19]) / _CLOCK_TICKS,
        parent=int(fields[1]),
        group=int(fields[2]),
        own_cpu=(int(fields[11]) + int(fields[12])) / _CLOCK_TICKS,
        reaped_cpu=(int(fields[13]) + int(fields[14])) / _CLOCK_TICKS,
        sizes=(int(fields[20]), int(fields[21])),
        has_called_exec=not int(fields[6]) & _FORKED_WITHOUT_EXEC,
    )


def statuses(pids: Iterable[int]) -> dict[int, Status]:
    return {pid: found for pid in pids if (found := status(pid))}


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def id_in_use(number: int) -> bool:
    """Whether any process, group or session has this id. It costs far less than a scan of /proc.

    F_SETOWN is the one call that looks an id up without caring which of the three it names.
    """
    scratch = os.open(os.devnull, os.O_RDONLY)
    try:
        fcntl.fcntl(scratch, fcntl.F_SETOWN, number)
    except ProcessLookupError:
        return False
    finally:
        os.close(scratch)
    return True


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def own_cgroup() -> str | None:
    """The directory of this process's cgroup, where version 2 is mounted."""
    try:
        own = re.search(r"^0::(.*)$", os.fsdecode(read("/proc/self/cgroup")), re.MULTILINE)
    except FileNotFoundError:
        return None
    for mount in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
        if own and " - cgroup2 " in mount:
            root, mount_point = mount.split()[3:5]
            if os.path.commonpath([root, own[1]]) == root:
                return os.path.normpath(f"{mount_point}/{os.path.relpath(own[1], root)}")
    return None


def stop_being_first_victim() -> None:
    """For a server or an agent whose parent offered it to the kernel, as a shim and Ray do."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "r+b", buffering=0) as adjustment:
        if int(adjustment.read()) > 0:
            adjustment.write(b"0")


def own_umask() -> int:
    """It can be read only by changing it, so call this before any thread makes files."""
    os.umask(umask := os.umask(0o077))
    return umask
