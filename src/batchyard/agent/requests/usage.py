"""Answers the question of what the machine and its launches use.

The machine and its GPUs are read only when asked. A launch's figures are the latest that its watcher sampled.
"""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TypeVar

from batchyard.agent.clock import now
from batchyard.agent.orders.process_table import ProcessTable, TableEntry
from batchyard.host import linux
from batchyard.host.nvml import Device, GpuError, GpuMonitor
from batchyard.model.protocol.file_requests import FileReply, ReadUsage
from batchyard.model.protocol.readings import GpuUse, LaunchReading, MachineReading
from batchyard.model.times import SECOND

log = logging.getLogger(__name__)

Number = TypeVar("Number", int, float)

_SECONDS_FOR_GPUS = 2.0
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class UsageReader:
    def __init__(self, process_table: ProcessTable) -> None:
        self._process_table = process_table
        self._gpus = GpuMonitor()
        self._readings: dict[ReadUsage, asyncio.Task[FileReply]] = {}

    def read(self, request: ReadUsage) -> asyncio.Future[FileReply]:
        """Those who ask at once share a reading."""
        if request not in self._readings:
            self._readings[request] = asyncio.create_task(self._answer(request))
        return self._readings[request]

    async def _answer(self, request: ReadUsage) -> FileReply:
        try:
            devices, problem = await self._read_gpus(request.gpus)
            entries = {entry.order: entry for entry in self._process_table.under(())}
            runs = [(entries[order], held) for order, held in request.launches if order in entries]
            return FileReply(usage=_read_machine(runs, devices, problem))
        except Exception as error:
            if not isinstance(error, OSError):
                log.exception("Usage could not be read.")
            return FileReply(error="InternalError", reason=f"Its agent could not read the figures: {error}.")
        finally:
            del self._readings[request]

    async def _read_gpus(self, ids: tuple[str, ...]) -> tuple[list[Device], str]:
        if not ids:
            return [], ""
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._gpus.read(ids)), _SECONDS_FOR_GPUS), ""
        except TimeoutError:
            return [], "Its GPU driver gave no figures in time."
        except GpuError as error:
            return [], str(error)


def _read_machine(
    runs: Sequence[tuple[TableEntry, tuple[str, ...]]], devices: Sequence[Device], gpu_problem: str
) -> MachineReading:
    import psutil  # An agent that nobody watches does without it.

    memory = psutil.virtual_memory()
    holders = Counter(gpu for _, held in runs for gpu in held)
    ours = {pid for run, _ in runs if run.usage for pid in run.usage.pids}
    return MachineReading(
        clock=time.monotonic(),
        cpu_seconds=_busy_seconds(os.sched_getaffinity(0)),
        memory=memory.total - memory.available,
        total_memory=memory.total,
        gpus=tuple(device.reading for device in devices),
        gpu_problem=gpu_problem,
        launches=tuple(_read_launch(run, held, devices, holders, ours) for run, held in runs),
    )


def _busy_seconds(cores: Collection[int]) -> float:
    """psutil does not say which core a time belongs to, which matters once one is offline."""
    names, ticks = {b"cpu%d" % core for core in cores}, 0
    for name, *fields in map(bytes.split, linux.read("/proc/stat").splitlines()):
        if name in names:
            user, nice, system, _idle, _iowait, irq, softirq = map(int, fields[:7])
            ticks += user + nice + system + irq + softirq
    return ticks / _TICKS_PER_SECOND


def _read_launch(
    run: TableEntry, held: tuple[str, ...], devices: Sequence[Device], holders: Counter[str], ours: set[int]
) -> LaunchReading:
    seconds, sample = max(now() - run.start_time, 0) / SECOND, run.usage
    if sample is None:
        return LaunchReading(order=run.order, seconds=seconds)
    return LaunchReading(
        order=run.order,
        seconds=seconds,
        clock=sample.time,
        cpu_seconds=sample.cpu_time / SECOND,
        memory=sample.memory,
        gpus=gpu_use(sample.pids, held, devices, holders, ours),
    )


def gpu_use(
    pids: Collection[int], held: Collection[str], devices: Sequence[Device], holders: Counter[str], ours: set[int]
) -> GpuUse:
    """Of one launch. `holders` counts the launches that hold each GPU, and `ours` has the processes of them all."""
    parts = []
    for device in devices:
        is_held = device.reading.id in held
        if is_held and holders[device.reading.id] == 1:
            # This works even where the agent is in a container, and the driver knows processes by other ids.
            parts.append(device.reading.use)
        elif device.is_used_by(pids):
            parts.append(device.use_by(pids))
        elif is_held:
            # A process that we do not know may be this launch's, under another id.
            parts.append(device.use_by(()) if ours.issuperset(device.memory or ()) else GpuUse())
    return GpuUse(busy=_total([part.busy for part in parts]), memory=_total([part.memory for part in parts]))


def _total(figures: list[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known and len(known) == len(figures) else None
