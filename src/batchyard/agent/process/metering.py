"""What a command, or the whole machine, has used."""

import os
import re
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from batchyard.agent.clock import now
from batchyard.host import linux
from batchyard.model.times import SECOND, Instant
from batchyard.model.usage import HostMetrics, Usage

_BLOCK_BYTES = 512
_PAGE_BYTES = resource.getpagesize()
# The kernel's counts of resident memory lag by about this much.
_MEMORY_SLACK = 2 * 1024 * 1024
# A look into /proc would be a noticeable share of a shorter command's cost.
_LEAST_TIME_FOR_OPERATIONS = SECOND // 20
# One for the text, and one that finds its end.
_READS_OF_A_LOOK = 2

_our_peak = 0


class MeteredProcess:
    """A child, whose usage is known once it is reaped."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.usage: Usage | None = None
        # The name of the one that killed it.
        self.signal = ""
        self._start_time: Instant = now()

    def has_exited(self) -> bool:
        if self.usage is not None:
            return True
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def kill(self) -> None:
        if self.usage is None:
            linux.signal_all([self.pid], signal.SIGKILL)

    def reap(self) -> int:
        """Returns the exit code, which is 128 plus the number of a fatal signal."""
        wall_time = max(now() - self._start_time, 0)
        counted = _counter_of(self.pid) if wall_time >= _LEAST_TIME_FOR_OPERATIONS else lambda: (0, 0)
        _, status, used = os.wait4(self.pid, 0)
        reads, writes = counted()
        code = os.waitstatus_to_exitcode(status)
        self.usage = Usage(
            wall_time,
            round(used.ru_utime * SECOND),
            round(used.ru_stime * SECOND),
            _peak_memory(used),
            used.ru_inblock * _BLOCK_BYTES,
            used.ru_oublock * _BLOCK_BYTES,
            reads,
            writes,
        )
        if code >= 0:
            return code
        self.signal = _signal_name(-code)
        return 128 - code


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # Real-time signals have no names of their own.
        return f"signal {number}"


def _counter_of(zombie: int) -> Callable[[], tuple[int, int]]:
    """Once it is reaped, gives the read and write calls of the zombie and of the descendants that it waited for."""
    if counts := _operations(zombie):
        return lambda: counts
    # Only root may read a zombie's counts, but the kernel adds them to those of the process that reaps it.
    before = _operations("self")

    def gain() -> tuple[int, int]:
        after = _operations("self")
        return (after[0] - before[0] - _READS_OF_A_LOOK, after[1] - before[1]) if before and after else (0, 0)

    return gain


def _operations(process: int | str) -> tuple[int, int] | None:
    with suppress(OSError):
        if counts := re.search(rb"syscr: (\d+)\nsyscw: (\d+)", linux.read(f"/proc/{process}/io")):
            return int(counts[1]), int(counts[2])
    return None


def _peak_memory(used: resource.struct_rusage) -> int:
    """A child's peak starts out as the agent's own. One that stays below that is judged by the pages it touched."""
    global _our_peak
    peak = used.ru_maxrss * 1024
    if peak > _our_peak + _MEMORY_SLACK:
        with suppress(OSError):
            if ours := re.search(rb"VmHWM:\s*(\d+)", linux.read("/proc/self/status")):
                _our_peak = max(_our_peak, int(ours[1]) * 1024)
    if peak > _our_peak + _MEMORY_SLACK:
        return peak
    return min(peak, (used.ru_minflt + used.ru_majflt) * _PAGE_BYTES)


def read_host_metrics(directory: Path) -> HostMetrics:
    """The disk in use is that of the directory's file system. What a sandbox hides counts as 0."""
    import psutil  # Only pools that scale or report statistics need it.

    cpu, memory = psutil.cpu_times(), psutil.virtual_memory()
    # Time spent in guests is counted as user time already.
    total = sum(cpu) - cpu.guest - cpu.guest_nice
    disk, traffic, disk_bytes = None, [], 0
    with suppress(OSError, NotImplementedError):
        disk = psutil.disk_io_counters()
    with suppress(OSError):
        traffic = [counters for name, counters in psutil.net_io_counters(pernic=True).items() if name != "lo"]
    with suppress(OSError):
        disk_bytes = psutil.disk_usage(str(directory)).used
    return HostMetrics(
        time=now(),
        busy_cpu_seconds=total - cpu.idle - cpu.iowait,
        total_cpu_seconds=total,
        memory_bytes=memory.total - memory.available,
        disk_bytes=disk_bytes,
        disk_read_bytes=disk.read_bytes if disk else 0,
        disk_write_bytes=disk.write_bytes if disk else 0,
        disk_read_operations=disk.read_count if disk else 0,
        disk_write_operations=disk.write_count if disk else 0,
        network_in_bytes=sum(each.bytes_recv for each in traffic),
        network_out_bytes=sum(each.bytes_sent for each in traffic),
    )
