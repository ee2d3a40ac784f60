"""Adds up what a launch's processes have used, as they are reaped."""

import os
import re
import resource
import time
from contextlib import suppress

from batchyard.host import linux

# model.times has the same unit, but is too heavy to import.
_SECOND = 10_000_000
_BLOCK_BYTES = 512
_PAGE_BYTES = resource.getpagesize()
# The kernel's counts of resident memory lag by about this much.
_MEMORY_SLACK = 2 * 1024 * 1024
# A look into /proc would be a noticeable share of a shorter command's cost.
_LEAST_SECONDS_FOR_OPERATIONS = 0.05
# One for the text, and one that finds its end.
_READS_OF_A_LOOK = 2

_our_peak = 0


class Meter:
    def __init__(self) -> None:
        self.began = time.monotonic()
        # What the shim has written for it.
        self.output_bytes = 0
        self._wall = self._user = self._kernel = 0.0
        self._peak = self._blocks_read = self._blocks_written = self._reads = self._writes = 0

    @property
    def cpu_seconds(self) -> float:
        return self._user + self._kernel

    def reap(self) -> tuple[int, int] | None:
        """Any child that has exited, and its exit code. Raises ChildProcessError if there is no child at all."""
        # Only root may read a zombie's counts, but the kernel adds them to those of the process that reaps it.
        before = _operations() if time.monotonic() - self.began >= _LEAST_SECONDS_FOR_OPERATIONS else None
        pid, status, used = os.wait4(-1, os.WNOHANG)
        if not pid:
            return None
        if before and (after := _operations()):
            self._reads += after[0] - before[0] - _READS_OF_A_LOOK
            self._writes += after[1] - before[1]
        self._user += used.ru_utime
        self._kernel += used.ru_stime
        self._blocks_read += used.ru_inblock
        self._blocks_written += used.ru_oublock
        self._peak = max(self._peak, _peak_memory(used))
        return pid, os.waitstatus_to_exitcode(status)

    def stop_clock(self) -> None:
        self._wall = time.monotonic() - self.began

    def usage(self) -> tuple[int, ...]:
        """The fields of model.usage.Usage. The peak is that of the largest single process."""
        return (
            round(self._wall * _SECOND),
            round(self._user * _SECOND),
            round(self._kernel * _SECOND),
            self._peak,
            self._blocks_read * _BLOCK_BYTES,
            self._blocks_written * _BLOCK_BYTES + self.output_bytes,
            self._reads,
            self._writes,
        )


def _operations() -> tuple[int, int] | None:
    with suppress(OSError):
        if counts := re.search(rb"syscr: (\d+)\nsyscw: (\d+)", linux.read("/proc/self/io")):
            return int(counts[1]), int(counts[2])
    return None


def _peak_memory(used: resource.struct_rusage) -> int:
    """A child's peak starts out as our own. One that stays below that is judged by the pages it touched."""
    global _our_peak
    peak = used.ru_maxrss * 1024
    if peak > _our_peak + _MEMORY_SLACK:
        with suppress(OSError):
            if ours := re.search(rb"VmHWM:\s*(\d+)", linux.read("/proc/self/status")):
                _our_peak = max(_our_peak, int(ours[1]) * 1024)
    if peak > _our_peak + _MEMORY_SLACK:
        return peak
    return min(peak, (used.ru_minflt + used.ru_majflt) * _PAGE_BYTES)
