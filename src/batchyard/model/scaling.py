"""What an autoscale formula is given, and what it yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from batchyard.model.records import Failure
from batchyard.model.specs.pools import DrainOption
from batchyard.model.times import Instant, Ticks

Sample: TypeAlias = tuple[Instant, float]


class Metric(StrEnum):
    """A formula writes these with a $ before them."""

    ACTIVE_TASKS = "ActiveTasks"
    RUNNING_TASKS = "RunningTasks"
    PENDING_TASKS = "PendingTasks"
    PENDING_TASK_SLOTS = "PendingTaskSlots"
    SUCCEEDED_TASKS = "SucceededTasks"
    FAILED_TASKS = "FailedTasks"
    DEDICATED_NODES = "CurrentDedicatedNodes"
    LOW_PRIORITY_NODES = "CurrentLowPriorityNodes"
    SLOTS_PER_NODE = "TaskSlotsPerNode"
    PREEMPTED_NODES = "PreemptedNodeCount"
    SAMPLE_NODES = "SampleNodeCount"
    USABLE_NODES = "UsableNodeCount"
    # From 0 to 1, whatever its name says, as Azure's own formulas expect.
    CPU = "CPUPercent"
    WALL_CLOCK_SECONDS = "WallClockSeconds"
    MEMORY_BYTES = "MemoryBytes"
    DISK_BYTES = "DiskBytes"
    DISK_READ_BYTES = "DiskReadBytes"
    DISK_WRITE_BYTES = "DiskWriteBytes"
    DISK_READ_OPERATIONS = "DiskReadOps"
    DISK_WRITE_OPERATIONS = "DiskWriteOps"
    NETWORK_IN_BYTES = "NetworkInBytes"
    NETWORK_OUT_BYTES = "NetworkOutBytes"


@dataclass(frozen=True)
class Inputs:
    now: Instant
    target_dedicated: int
    target_low_priority: int
    sample_period: Ticks
    # Oldest first. A metric may be missing, or have no sample yet.
    history: Mapping[Metric, Sequence[Sample]]
    # What a metric stands for when it is used without a method.
    latest: Mapping[Metric, float]


@dataclass(frozen=True)
class Evaluation:
    """With an error, the targets are those of the inputs."""

    target_dedicated: int
    target_low_priority: int
    deallocation: DrainOption
    results: str
    error: Failure | None = None
