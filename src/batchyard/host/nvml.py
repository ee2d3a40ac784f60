"""Reads the use of GPUs from NVIDIA's driver.

A call into the driver can take seconds, or never return, so a thread of its own makes them all. The thread lets
go of the driver and ends when nobody has asked for a while, as an open handle keeps a GPU from being reset.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from batchyard.model.protocol.readings import GpuReading, GpuUse

T = TypeVar("T")

# Longer than the usual time between scrapes, because waking a driver takes seconds.
IDLE_SECONDS = 90.0
_SAMPLE_MICROSECONDS = 2_000_000


class GpuError(Exception):
    """The message says why there are no figures."""


@dataclass(frozen=True)
class Device:
    reading: GpuReading
    # By process id. Each is None if the driver does not tell.
    memory: dict[int, int] | None = None
    busy: dict[int, float] | None = None

    def is_used_by(self, pids: Collection[int]) -> bool:
        return any(pid in pids for pid in self.memory or ())

    def use_by(self, pids: Collection[int]) -> GpuUse:
        return GpuUse(
            busy=None if self.busy is None else sum(self.busy.get(pid, 0) for pid in pids),
            memory=None if self.memory is None else sum(self.memory.get(pid, 0) for pid in pids),
        )


@dataclass
class _Request:
    ids: tuple[str, ...]
    devices: Future[list[Device]] = field(default_factory=Future)


class GpuMonitor:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._request: _Request | None = None
        self._has_thread = False

    def read(self, ids: tuple[str, ...]) -> Future[list[Device]]:
        """Callers share a reading that is under way, so none pile up behind a driver that hangs."""
        with self._changed:
            if not self._has_thread:
                threading.Thread(target=self._serve, name="nvml", daemon=True).start()
                self._has_thread = True
            if self._request is None:
                self._request = _Request(ids)
                # So that a caller who gives up cannot cancel it for the others.
                self._request.devices.set_running_or_notify_cancel()
                self._changed.notify()
            return self._request.devices

    def _serve(self) -> None:
        driver = None
        with ExitStack() as cleanup:
            while request := self._next_request():
                try:
                    if driver is None:
                        driver = _Driver()
                        cleanup.callback(driver.close)
                    finish = partial(request.devices.set_result, list(map(driver.read, request.ids)))
                except Exception as error:
                    finish = partial(request.devices.set_exception, GpuError(f"NVML failed: {error}."))
                with self._changed:
                    self._request = None
                finish()

    def _next_request(self) -> _Request | None:
        with self._changed:
            request = self._changed.wait_for(lambda: self._request, IDLE_SECONDS)
            self._has_thread = request is not None
            return request


class _Driver:
    def __init__(self) -> None:
        import pynvml  # It takes a tenth of a second, which a machine that nobody watches is spared.

        self._nvml = pynvml
        pynvml.nvmlInit()

    def close(self) -> None:
        self._optional(self._nvml.nvmlShutdown)

    def read(self, gpu: str) -> Device:
        nvml = self._nvml
        handle = self._optional(self._find, gpu)
        if handle is None:
            return Device(GpuReading(id=gpu))
        # The first version counts what the driver keeps for itself as used, which nvidia-smi does not.
        memory = self._optional(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
        rates = self._optional(nvml.nvmlDeviceGetUtilizationRates, handle)
        reading = GpuReading(
            id=gpu,
            name=self._optional(nvml.nvmlDeviceGetName, handle),
            total_memory=memory and memory.total,
            use=GpuUse(busy=rates and rates.gpu / 100, memory=memory and memory.used),
        )
        return Device(reading, self._optional(self._memory_by_pid, handle), self._optional(self._busy_by_pid, handle))

    def _find(self, gpu: str) -> Any:
        nvml = self._nvml
        if gpu.isdigit():
            return nvml.nvmlDeviceGetHandleByIndex(int(gpu))
        if gpu.startswith("MIG-"):
            return nvml.nvmlDeviceGetHandleByUUID(gpu)
        # CUDA takes the start of a UUID, but NVML does not.
        handles = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        return next((handle for handle in handles if nvml.nvmlDeviceGetUUID(handle).startswith(gpu)), None)

    def _memory_by_pid(self, handle: Any) -> dict[int, int] | None:
        memory = {each.pid: each.usedGpuMemory for each in self._nvml.nvmlDeviceGetComputeRunningProcesses(handle)}
        return None if None in memory.values() else memory

    def _busy_by_pid(self, handle: Any) -> dict[int, float]:
        since = time.time_ns() // 1000 - _SAMPLE_MICROSECONDS
        try:
            samples = self._nvml.nvmlDeviceGetProcessUtilization(handle, since)
        except self._nvml.NVMLError_NotFound:  # No process has run a kernel since then.
            return {}
        percents = defaultdict(list)
        for sample in samples:
            percents[sample.pid].append(sample.smUtil)
        return {pid: sum(each) / len(each) / 100 for pid, each in percents.items()}

    def _optional(self, call: Callable[..., T], *arguments: object) -> T | None:
        """What a device supports depends on its model, its mode and the driver's version."""
        try:
            return call(*arguments)
        except self._nvml.NVMLError:
            return None
