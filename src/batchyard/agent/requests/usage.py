"""Answers the question of what the machine and its launches use. Nothing is measured between two questions."""

import asyncio
import logging
import os
import time
from collections.abc import Collection, Sequence
from typing import TypeVar

from msgspec.structs import replace

from batchyard.agent.clock import now
from batchyard.agent.launch.run import RunningLaunch
from batchyard.agent.orders.process_table import ProcessTable
from batchyard.host import linux
from batchyard.host.nvml import Device, GpuError, GpuMonitor
from batchyard.model.protocol.file_requests import FileReply, ReadUsage
from batchyard.model.protocol.readings import LaunchReading, MachineReading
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
            entries = self._process_table.under(()) if request.of_launches else ()
            runs = [each for each in entries if isinstance(each, RunningLaunch) and not each.finished]
            # The kernel walks a process's pages to tell its share of them, which takes long for a large one.
            reading = await asyncio.to_thread(_read_machine, runs, devices)
            return FileReply(usage=replace(reading, gpu_problem=problem))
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


def _read_machine(runs: Sequence[RunningLaunch], devices: Sequence[Device]) -> MachineReading:
    import psutil  # An agent that nobody watches does without it.

    memory = psutil.virtual_memory()
    return MachineReading(
        clock=time.monotonic(),
        cpu_seconds=_busy_seconds(os.sched_getaffinity(0)),
        memory=memory.total - memory.available,
        total_memory=memory.total,
        gpus=tuple(device.reading for device in devices),
        launches=tuple(_read_launch(run) for run in runs),
    )


def _busy_seconds(cores: Collection[int]) -> float:
    """psutil does not say which core a time belongs to, which matters once one is offline."""
    names, ticks = {b"cpu%d" % core for core in cores}, 0
    for name, *fields in map(bytes.split, linux.read("/proc/stat").splitlines()):
        if name in names:
            user, nice, system, _idle, _iowait, irq, softirq = map(int, fields[:7])
            ticks += user + nice + system + irq + softirq
    return ticks / _TICKS_PER_SECOND


def _read_launch(run: RunningLaunch) -> LaunchReading:
    return LaunchReading(order=run.order, seconds=max(now() - run.start_time, 0) / SECOND)
