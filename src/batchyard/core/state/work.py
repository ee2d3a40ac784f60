"""Jobs, schedules and gangs in memory: each stored record, and indexes that can be rebuilt from records."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from sortedcontainers import SortedList

from batchyard.core.state.indexes import IntervalSet
from batchyard.core.state.meters import OwnerRank
from batchyard.core.state.task_table import TaskTable
from batchyard.model.protocol.coordinator import GangStatus
from batchyard.model.records import (
    JobNodeRecord,
    JobRecord,
    JobState,
    Need,
    OrderRecord,
    ScheduleRecord,
    StopReason,
    TaskRecord,
)
from batchyard.model.resources import NOTHING, Resources
from batchyard.model.specs.gangs import Part
from batchyard.model.specs.jobs import JobSpec, OnAllTasksComplete
from batchyard.model.specs.tasks import Dependencies, JobAction
from batchyard.model.store import Parent

# Its owner, and then lower goes first: priority negated, slots in use, when last served, key.
# The owner alone marks where their jobs begin.
JobRank: TypeAlias = tuple[int, ...]
# Lower goes first, and across pools: its owner's rank, priority negated, how much it holds, since when it has waited.
Turn: TypeAlias = tuple[OwnerRank, int, int, int]

_ENDED = frozenset({JobState.TERMINATING, JobState.COMPLETED, JobState.DELETING})
# A later reason to stop replaces an earlier one only if it is more final.
_FINALITY = (
    None,
    StopReason.INTERRUPTED,
    StopReason.TIMED_OUT,
    StopReason.TERMINATED,
    StopReason.CANCELLED,
    StopReason.ABANDONED,
)


def most_final(reasons: set[StopReason | None]) -> StopReason | None:
    return max(reasons, key=_FINALITY.index)


class SizeClass(NamedTuple):
    """What ready tasks have in common that wait in one line."""

    resources: Resources
    # Time limits within a factor of two share a line, so that a short task can be found to fill a gap.
    limit_class: int
    needs: tuple[Need, ...] = ()
    one_per_node: bool = False
    oversubscribes: bool = False
    nodes: int = 0


class LeastRequest(NamedTuple):
    """The least that a ready task asks for. Of a gang, the slots are those of its smallest member."""

    slots: int
    members: int = 0
    one_per_node: bool = False
    # Only for an ordinary task. Memory is rounded down to a power of two, which keeps the lines few.
    shared: Resources = NOTHING


@dataclass(eq=False, slots=True)
class Gate:
    """The tasks that wait on one set of dependencies. It watches only the first parent that is missing."""

    dependencies: Dependencies
    watching: Parent | None = None
    # How many of the ids, and then of the ranges, are known to be satisfied.
    passed: int = 0
    # How far it has come in the range after those.
    number: int | None = None
    tasks: dict[int, TaskRecord] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Job:
    record: JobRecord
    # Its unfinished tasks, by key. A job that has completed keeps none, as they will never run.
    tasks: TaskTable = field(default_factory=TaskTable)
    # The keys of tasks that wait only for room, by their size.
    ready: dict[SizeClass, SortedList[int]] = field(default_factory=dict)
    gates: dict[Dependencies, Gate] = field(default_factory=dict)
    watchers: dict[Parent, dict[Gate, None]] = field(default_factory=dict)
    # The numbers that ranges have found satisfied, by prefix and digits, so that none is looked up twice.
    known_satisfied: dict[tuple[str | None, int | None], IntervalSet] = field(default_factory=dict)
    # Its tasks' orders by task key, and also by their own key: a deleted task's order is only in the latter.
    # A gang's first allocation stands for it.
    placed: dict[int, OrderRecord] = field(default_factory=dict)
    task_orders: dict[int, OrderRecord] = field(default_factory=dict)
    prefetch: dict[int, OrderRecord] = field(default_factory=dict)
    other_orders: dict[int, OrderRecord] = field(default_factory=dict)
    job_nodes: dict[str, JobNode] = field(default_factory=dict)
    # The job nodes that the job's end still waits for.
    open_job_nodes: dict[str, JobNode] = field(default_factory=dict)
    # By key, the jobs that wait for it.
    successors: dict[int, Job] = field(default_factory=dict)
    # Unless it is set, those may lack some that have completed and are only in the store.
    has_all_successors: bool = False
    # What exit conditions have asked for since the job was last reconciled.
    actions: set[JobAction] = field(default_factory=set)
    manager_has_ended: bool = False
    queued_as: tuple[str, JobRank] | None = None
    last_served: int = 0
    # In a cluster, the thousandths of a core that its tasks hold.
    millicores: int = 0
    closing_job_nodes: bool = False
    erasing: bool = False

    @property
    def key(self) -> int:
        return self.record.key

    @property
    def spec(self) -> JobSpec:
        return self.record.spec

    @property
    def owner(self) -> int:
        return self.record.owner

    @property
    def pool_name(self) -> str:
        return self.record.pool_id.lower()

    @property
    def waiting_manager(self) -> TaskRecord | None:
        key = self.record.manager
        return None if key is None or key in self.placed else self.tasks.get(key)

    @property
    def is_out_of_tasks(self) -> bool:
        return not self.tasks or (self.record.is_partial and not self.ready and not self.placed)

    @property
    def retains_files(self) -> bool:
        """Whether its preparation or release still has a directory on some node."""
        return any(job_node.record.retained for job_node in self.job_nodes.values())

    def may_skip_collecting(self, task: TaskRecord) -> bool:
        """Whether a try that leaves its private directory empty leaves nothing to collect."""
        return task.private.tally is None and not (self.spec.run and self.spec.run.has_outputs_elsewhere)

    @property
    def has_ended(self) -> bool:
        return self.record.state in _ENDED

    @property
    def ends_with_its_tasks(self) -> bool:
        return self.spec.on_all_tasks_complete is OnAllTasksComplete.TERMINATE_JOB

    @property
    def is_held(self) -> bool:
        """Whether it waits for other jobs."""
        run = self.record.spec.run
        return run is not None and bool(run.after or run.after_namesakes) and self.record.released is None


@dataclass(eq=False, slots=True)
class Schedule:
    record: ScheduleRecord
    jobs: dict[int, Job] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class JobNode:
    record: JobNodeRecord
    job: Job
    # The preparation or release task that is running.
    order: OrderRecord | None = None
    # The orders of tasks that hold their slots until preparation ends, or their directories have moved.
    waiting: dict[int, OrderRecord] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Gang:
    """A gang that holds slots. It outlives a deleted task or job until its processes are gone."""

    task: int
    job: int
    # In the order of their ranks.
    allocations: dict[int, OrderRecord] = field(default_factory=dict)
    work: dict[int, OrderRecord] = field(default_factory=dict)
    told: GangStatus | None = None
    # Read from the spec when first needed.
    parts: list[Part] = field(default_factory=list)
    # For a gang that is abandoned: whether its end has been ordered.
    cleanup_ordered: bool = False

    @property
    def first_allocation(self) -> OrderRecord:
        return next(iter(self.allocations.values()))

    @property
    def stop(self) -> StopReason | None:
        return most_final({allocation.stop for allocation in self.allocations.values()})
