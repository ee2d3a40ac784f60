"""What machines and running tasks use, beside what is reserved. Memory is in bytes, and None means unknown."""

import msgspec


class Reply(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    pass


class Reserved(Reply, kw_only=True, frozen=True):
    # 0 in a pool whose slots stand for no cores.
    cores: float = 0
    memory: int = 0
    gpus: float = 0


class TaskUsage(Reply, kw_only=True, frozen=True):
    """One running process and its descendants: a try, a gang's member, or a step that reserves nothing."""

    # Never the same for two of them.
    key: int
    # task, member, coordinator, preparation, release, starttask or upload.
    kind: str
    job_id: str | None
    task_id: str | None
    rank: int | None
    pool_id: str
    node_id: str
    reserved: Reserved
    gpu_ids: tuple[str, ...]
    # The name of its job's owner, or of its pool's. Left out for a person alone.
    owner: str | msgspec.UnsetType = msgspec.UNSET
    # Since it started.
    seconds: float | None = None
    # When it was sampled, on its machine's clock.
    clock: float | None = None
    cpu_seconds: float | None = None
    memory: int | None = None
    # In whole GPUs.
    gpu_busy: float | None = None
    gpu_memory: int | None = None


class GpuUsage(Reply, kw_only=True, frozen=True):
    id: str
    # From 0 to 1, both.
    reserved: float
    busy: float | None = None
    name: str | None = None
    memory: int | None = None
    total_memory: int | None = None


class MachineUsage(Reply, kw_only=True, frozen=True):
    machine: str
    hostname: str
    cores: int
    reserved: Reserved
    gpus: tuple[GpuUsage, ...]
    tasks: tuple[TaskUsage, ...]
    # A sentence, if figures are missing.
    problem: str = ""
    # Seconds on the machine's own clock. Between two readings, cpuSeconds grows by this times the cores in use.
    clock: float | None = None
    cpu_seconds: float | None = None
    memory: int | None = None
    total_memory: int | None = None


class RequestUsage(msgspec.Struct, rename="camel", frozen=True):
    """The most that any of a job's tasks with one request has used."""

    slots: int
    memory: int
    tasks: int
    succeeded: int
    # The tasks of which some try ran out of memory.
    out_of_memory: int
    # Averaged over a task's time. None if none ran for long enough to tell.
    cores: float | None
    peak_memory: int
