"""Samples the CPU time and memory of running launches, and notices those that exceed a limit which no cgroup enforces.

Memory is what the kernel cannot simply drop: anonymous and shared memory, in RAM or in swap, but no file's. A page
that several processes map is divided among them (PSS). That costs a walk of the page tables, about 10 ms a gigabyte, so
limits are first checked against the plain sum of the processes' sizes, which costs nothing and is never less.
Where a process hides what it shares, only as much is counted as is sure to be there.
"""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from batchyard.agent.pressure import suppress_exhaustion
from batchyard.host import linux
from batchyard.model.times import SECOND, Ticks

_SAMPLE_SECONDS = 1.0
_LIMIT_SECONDS = 0.1
# The most of a core that may go into a launch's samples, and into scans or a launch that may be over its limit.
_SAMPLE_SHARE = 0.01
_LIMIT_SHARE = 0.1

_SIZES = re.compile(rb"^(\w+):\s*(\d+) kB", re.MULTILINE)
_GONE = (FileNotFoundError, ProcessLookupError)


class LiveUsage(NamedTuple):
    # When it was sampled, on the monotonic clock.
    time: float
    pids: tuple[int, ...]
    # So far, with that of the processes which have exited.
    cpu_time: Ticks
    memory: int


class _Size(NamedTuple):
    anonymous: int = 0
    shared: int = 0
    # No child that it has forked began with more.
    peak: int = 0


class Watch:
    """Of the descendants of a shim, whose earlier launches took `earlier_cpu`; or else of a process and its own.

    `on_exceeded` gets the memory in use, once. A limit of 0 is none.
    """

    def __init__(
        self, root: int, limit: int, on_exceeded: Callable[[int], object], *, earlier_cpu: float | None = None
    ) -> None:
        self.usage: LiveUsage | None = None
        self.peak = 0
        self.limit = limit
        self.on_exceeded = on_exceeded
        self._root = root
        self._earlier_cpu = earlier_cpu
        self._sampled = self._cost = 0.0

    def processes(self, family: linux.Family) -> dict[int, linux.Status]:
        processes = family.below(self._root)
        if self._earlier_cpu is None and self._root in family.statuses:
            processes[self._root] = family.statuses[self._root]
        return processes

    def sample(self, family: linux.Family) -> LiveUsage | None:
        """None if no sample is due. This runs on the watcher's thread."""
        if (root := family.statuses.get(self._root)) is None:
            return None
        processes = self.processes(family)
        cpu = 0.0 if self._earlier_cpu is None else max(root.reaped_cpu - self._earlier_cpu, 0)
        holders = {pid: each for pid, each in processes.items() if each.alive and not _borrows_memory(each, family)}
        if not self._is_due(holders):
            return None
        began = time.thread_time()
        memory = _memory_of(holders)
        if self.limit and memory > self.limit:
            # When a process exits in the middle of a count, its share of the pages is counted again with the others.
            memory = min(memory, _memory_of(holders))
        self._sampled, self._cost = time.monotonic(), time.thread_time() - began
        cpu += sum(status.own_cpu + status.reaped_cpu for status in processes.values())
        pids = tuple(pid for pid, status in processes.items() if status.alive)
        # A child that is reaped in the middle of a scan can be missed.
        cpu_time = max(round(cpu * SECOND), self.usage.cpu_time if self.usage else 0)
        return LiveUsage(self._sampled, pids, cpu_time, memory)

    def _is_due(self, holders: Mapping[int, linux.Status]) -> bool:
        age = time.monotonic() - self._sampled
        if age >= max(_SAMPLE_SECONDS, self._cost / _SAMPLE_SHARE):
            return True
        if not self.limit or age < self._cost / _LIMIT_SHARE:
            return False
        return sum(size.anonymous + size.shared for size in map(_whole_size, holders)) > self.limit


class Watcher:
    """One scan of /proc serves all watches. It runs on a thread, and only while there are any."""

    def __init__(self) -> None:
        # Called when watches have new samples.
        self.on_sampled: Callable[[], object] = lambda: None
        self._watches: set[Watch] = set()
        self._thread = ThreadPoolExecutor(1, "watcher")
        # The thread starts now, since later the tasks may have used up the limit on processes.
        self._thread.submit(int)
        self._timer: asyncio.TimerHandle | None = None
        self._is_looking = False
        self._scanned = self._scan_cost = 0.0
        own = linux.status(os.getpid())
        self._began = own.started if own else 0
        # The processes that are older than the agent. The inode tells each from a later one with its pid.
        self._strangers: set[tuple[str, int]] = set()

    def add(self, watch: Watch) -> None:
        self._watches.add(watch)
        if self._timer is None or watch.limit:
            self._plan()

    def remove(self, watch: Watch) -> None:
        self._watches.discard(watch)

    def close(self) -> None:
        self._watches.clear()
        self._thread.shutdown(wait=False)

    def _plan(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._watches and not self._is_looking:
            if any(watch.limit for watch in self._watches):
                pause = max(_LIMIT_SECONDS, self._scan_cost / _LIMIT_SHARE)
            else:
                pause = max(_SAMPLE_SECONDS, self._scan_cost / _SAMPLE_SHARE)
            delay = max(self._scanned + pause - time.monotonic(), 0)
            self._timer = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        self._timer = None
        if self._watches:
            self._is_looking = True
            looking = asyncio.get_running_loop().run_in_executor(self._thread, self._sample, list(self._watches))
            looking.add_done_callback(lambda _: self._take(looking.result()))

    def _take(self, samples: dict[Watch, LiveUsage]) -> None:
        self._is_looking = False
        self._scanned = time.monotonic()
        for watch, usage in samples.items():
            # The shim of one that has been removed may be running another launch.
            if watch in self._watches:
                watch.usage, watch.peak = usage, max(watch.peak, usage.memory)
                if 0 < watch.limit < usage.memory:
                    watch.limit = 0
                    watch.on_exceeded(usage.memory)
        self._plan()
        if samples:
            self.on_sampled()

    def _sample(self, watches: list[Watch]) -> dict[Watch, LiveUsage]:
        with suppress_exhaustion():
            began = time.thread_time()
            family = self._scan()
            self._scan_cost = time.thread_time() - began
            return {watch: usage for watch in watches if (usage := watch.sample(family))}
        return {}

    def _scan(self) -> linux.Family:
        with os.scandir("/proc") as entries:
            present = {(entry.name, entry.inode()) for entry in entries if entry.name.isdigit()}
        self._strangers &= present
        statuses = {}
        for name, inode in present - self._strangers:
            if (status := linux.status(int(name))) and status.started < self._began:
                self._strangers.add((name, inode))
            elif status:
                statuses[int(name)] = status
        return linux.Family(statuses)


def _borrows_memory(status: linux.Status, family: linux.Family) -> bool:
    """From vfork until exec, a child shows its parent's memory as its own. A true fork's sizes differ at once."""
    parent = family.statuses.get(status.parent)
    return not status.has_called_exec and parent is not None and parent.sizes == status.sizes


def _memory_of(holders: Mapping[int, linux.Status]) -> int:
    shares = [_proportional_size(pid) for pid in holders]
    anonymous = sum(share.anonymous for share in shares if share)
    shared = sum(share.shared for share in shares if share)
    if None in shares:
        sizes = {pid: _whole_size(pid) for pid in holders}
        made = sum(_surely_its_own(sizes[pid], each, sizes.get(each.parent)) for pid, each in holders.items())
        anonymous = max(anonymous, made, *(size.anonymous for size in sizes.values()))
        shared = max(shared, *(size.shared for size in sizes.values()))
    return anonymous + shared


def _surely_its_own(size: _Size, status: linux.Status, parent: _Size | None) -> int:
    """The anonymous memory that a process cannot have inherited. An exec leaves nothing of what a fork passed on."""
    if status.has_called_exec:
        return size.anonymous
    return max(size.anonymous - parent.peak, 0) if parent and parent.peak else 0


def _proportional_size(pid: int) -> _Size | None:
    """A process may hide this file, and a sandbox may lack it."""
    with suppress(PermissionError, *_GONE):
        sizes = _read_sizes(f"/proc/{pid}/smaps_rollup")
        return _Size(sizes[b"Pss_Anon"] + sizes[b"SwapPss"], sizes[b"Pss_Shmem"])
    return None


def _whole_size(pid: int) -> _Size:
    with suppress(PermissionError, *_GONE):
        sizes = _read_sizes(f"/proc/{pid}/status")
        return _Size(sizes[b"RssAnon"] + sizes[b"VmSwap"], sizes[b"RssShmem"], sizes[b"VmHWM"] + sizes[b"VmSwap"])
    return _Size()


def _read_sizes(path: str) -> Counter[bytes]:
    return Counter({name: int(kilobytes) * 1024 for name, kilobytes in _SIZES.findall(linux.read(path))})
