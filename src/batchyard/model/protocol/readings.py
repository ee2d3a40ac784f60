"""What a machine and its launches use. In a reading, times are counters, so each viewer works out its own rates."""

import msgspec

from batchyard.model.protocol.messages import Message

# In the history of one launch, however long it runs.
MOST_INTERVALS = 240


class GpuUse(Message, frozen=True, kw_only=True):
    """A figure is None where the driver does not give it."""

    # 1 for a GPU that runs a kernel all the time.
    busy: float | None = None
    memory: int | None = None


class GpuReading(Message, frozen=True, kw_only=True):
    # As CUDA_VISIBLE_DEVICES names it.
    id: str
    name: str | None = None
    total_memory: int | None = None
    use: GpuUse = GpuUse()


class LaunchReading(Message, frozen=True, kw_only=True):
    order: int
    # Since it started.
    seconds: float
    # When its processes were last sampled, on the machine's clock, and their figures then. None before the first.
    clock: float | None = None
    cpu_seconds: float | None = None
    memory: int | None = None
    gpus: GpuUse = GpuUse()


class Interval(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A part of a launch's history, in seconds from its start. Rates are means, and sizes are the highest sampled."""

    start: float
    end: float
    cores: float
    memory: int
    gpu_busy: float | None = None
    gpu_memory: int | None = None


class MachineReading(Message, frozen=True, kw_only=True):
    """Of the whole machine, with what is not Batchyard's."""

    # Seconds on the machine's monotonic clock.
    clock: float
    # Of the cores that the agent may use.
    cpu_seconds: float
    memory: int
    total_memory: int
    gpus: tuple[GpuReading, ...] = ()
    # Why the GPUs have no figures.
    gpu_problem: str = ""
    launches: tuple[LaunchReading, ...] = ()
