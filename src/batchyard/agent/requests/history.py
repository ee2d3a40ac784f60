"""Keeps what each launch has used over time, from the samples that the watcher takes anyway.

A history has a bounded number of intervals, which grow longer as the launch goes on. It travels with the launch's log.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from batchyard.agent.clock import now
from batchyard.agent.orders.process_table import ProcessTable, TableEntry
from batchyard.agent.process.watching import LiveUsage
from batchyard.agent.requests.usage import gpu_use
from batchyard.host.nvml import Device, GpuMonitor
from batchyard.model.protocol.readings import MOST_INTERVALS, GpuUse, Interval
from batchyard.model.times import SECOND

# A launch that ends sooner has no history, and costs no storage.
SHORTEST_SECONDS = 3.0
# Under a memory limit, samples can come ten times as often.
_SECONDS_BETWEEN_GPU_READINGS = 0.9


class History:
    """Intervals that end in the same step are one. The step doubles whenever there would be too many."""

    def __init__(self) -> None:
        self.intervals: list[Interval] = []
        self._step = 1

    def add(self, interval: Interval) -> None:
        self._put(interval)
        while len(self.intervals) > MOST_INTERVALS:
            self._step *= 2
            finer, self.intervals = self.intervals, []
            for each in finer:
                self._put(each)

    def _put(self, interval: Interval) -> None:
        if self.intervals and self.intervals[-1].end // self._step == interval.end // self._step:
            interval = _joined(self.intervals.pop(), interval)
        self.intervals.append(interval)


@dataclass(slots=True)
class _Recording:
    last: LiveUsage
    # When the launch started, on the samples' clock.
    origin: float
    history: History


class UsageRecorder:
    """`keep` gets an order and its history so far, whenever that has grown."""

    def __init__(self, process_table: ProcessTable, keep: Callable[[int, Sequence[Interval]], None]) -> None:
        self._process_table = process_table
        self._keep = keep
        self._recordings: dict[TableEntry, _Recording] = {}
        # Not that of `top`, whose callers would otherwise share a reading of only some GPUs.
        self._gpus = GpuMonitor()
        self._gpu_reading: Future[list[Device]] | None = None
        self._gpus_asked = 0.0
        self._devices: list[Device] = []

    def note_samples(self) -> None:
        samples = {run: run.usage for run in self._process_table.under(()) if run.usage}
        self._recordings = {run: each for run, each in self._recordings.items() if run in samples}
        holders = Counter(gpu for run in samples for gpu in run.devices)
        self._read_gpus(tuple({gpu for run in self._recordings for gpu in run.devices}))
        ours = {pid for sample in samples.values() for pid in sample.pids} if holders else set()
        for run, sample in samples.items():
            if (recording := self._recordings.get(run)) is None:
                # CPU time is a counter, so the first sample is only a start.
                origin = time.monotonic() - (now() - run.start_time) / SECOND
                self._recordings[run] = _Recording(sample, origin, History())
            elif sample.time > recording.last.time:
                gpus = gpu_use(sample.pids, run.devices, self._devices, holders, ours) if run.devices else GpuUse()
                self._extend(run.order, recording, sample, gpus)

    def _extend(self, order: int, recording: _Recording, sample: LiveUsage, gpus: GpuUse) -> None:
        last, recording.last = recording.last, sample
        start, end = last.time - recording.origin, sample.time - recording.origin
        cores = (sample.cpu_time - last.cpu_time) / SECOND / (sample.time - last.time)
        recording.history.add(Interval(start, end, cores, sample.memory, gpus.busy, gpus.memory))
        if end >= SHORTEST_SECONDS:
            self._keep(order, recording.history.intervals)

    def _read_gpus(self, ids: tuple[str, ...]) -> None:
        """Takes the answer to the last question and asks again, so a driver that hangs only leaves a gap."""
        if time.monotonic() - self._gpus_asked < _SECONDS_BETWEEN_GPU_READINGS:
            return
        reading = self._gpu_reading
        self._devices = reading.result() if reading and reading.done() and not reading.exception() else []
        self._gpu_reading, self._gpus_asked = self._gpus.read(ids) if ids else None, time.monotonic()


def _joined(first: Interval, second: Interval) -> Interval:
    """Rates are averaged, and sizes keep their peak."""
    share = (first.end - first.start) / (second.end - first.start)

    def mean(one: float, other: float) -> float:
        return one * share + other * (1 - share)

    busy = [each.gpu_busy for each in (first, second) if each.gpu_busy is not None]
    return Interval(
        first.start,
        second.end,
        mean(first.cores, second.cores),
        max(first.memory, second.memory),
        mean(busy[0], busy[-1]) if busy else None,
        max((each.gpu_memory for each in (first, second) if each.gpu_memory is not None), default=None),
    )
