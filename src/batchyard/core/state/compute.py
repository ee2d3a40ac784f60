"""Machines, pools and nodes in memory: each stored record, and indexes that can be rebuilt from records."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from fractions import Fraction
from math import floor
from typing import NamedTuple, TypeAlias

from sortedcontainers import SortedList

from batchyard.core.state.indexes import LazyIndex
from batchyard.core.state.work import Job, JobNode, LeastRequest
from batchyard.model.records import (
    Copy,
    Failure,
    MachineRecord,
    NodeIntent,
    NodePhase,
    NodeRecord,
    OrderRecord,
    PoolRecord,
    PoolState,
)
from batchyard.model.resources import WHOLE_GPU, Resources, Share
from batchyard.model.scaling import Metric, Sample
from batchyard.model.specs.pools import DrainOption, PoolSpec
from batchyard.model.times import Instant
from batchyard.model.usage import HostMetrics

# Lower goes first: its tier, free slots (negated under spread), whether its machine has GPUs, id.
NodeRank: TypeAlias = tuple[int, int, bool, str]
# The first three of a node's rank, its free GPUs, and the largest gap on a GPU that is in use in part.
Vacancy: TypeAlias = tuple[tuple[int, int, bool], int, int]


class QueueIndex(NamedTuple):
    """A pool's queued jobs, in a line for each least request of their next tasks."""

    by_rank: LazyIndex[Job, LeastRequest | None]
    by_age: LazyIndex[Job, LeastRequest]
    by_limit: LazyIndex[Job, LeastRequest]


@dataclass(eq=False, slots=True)
class Machine:
    record: MachineRecord
    # Whether its agent has said Hello to this core, and is still in reach.
    connected: bool = False
    nodes: dict[str, Node] = field(default_factory=dict)
    # The orders that hold memory or GPUs, which the machine's nodes share whatever their pools.
    holders: dict[int, OrderRecord] = field(default_factory=dict)
    used_memory: int = 0
    # For each device that is in use, the thousandths of it that are.
    used_gpus: dict[str, int] = field(default_factory=dict)
    # In a cluster: the slots in use on each node that has any. Each slot is its node's part of the machine's cores.
    busy: dict[Node, int] = field(default_factory=dict)
    # The nodes whose pools have yet to be told if the machine's room changes. Those of idle pools drop out.
    watchers: dict[Node, None] = field(default_factory=dict)
    # The start tasks that take turns: the orders of those that run, oldest first, and the nodes of those that wait.
    start_tasks: dict[int, OrderRecord] = field(default_factory=dict)
    start_queue: dict[str, Node] = field(default_factory=dict)
    # When one of them last ended.
    start_task_end: Instant = 0
    # The last reading, taken only for pools that autoscale.
    host_metrics: HostMetrics | None = None
    # Having come back, it takes the place of no lost machine before this time, as that may be about to follow it.
    held_until: Instant = 0
    saves: Saves = field(init=False)

    def __post_init__(self) -> None:
        self.saves = Saves(self)

    # Only where machines are taken on demand: since when it has been idle, or lost.
    idle_since: Instant | None = None
    # Whether retained files kept it at the last look, and the job's key and the id of a task that had some.
    is_kept_for_files: bool = False
    retaining_task: tuple[int, str] = (0, "")

    @property
    def slots(self) -> int:
        """Of its node in the default pool."""
        return max(self.record.cores, 1)

    @property
    def free_gpus(self) -> list[str]:
        return [gpu for gpu in self.record.gpus if gpu not in self.used_gpus]

    @property
    def gaps(self) -> tuple[Share, ...]:
        """What is left of each device that is shared. One that is full of shares has a gap of nothing."""
        devices = {order.gpus[0] for order in self.holders.values() if order.gpu_share}.intersection(self.record.gpus)
        return tuple(sorted(Share(WHOLE_GPU - self.used_gpus[device], device) for device in devices))

    @property
    def capacity(self) -> Resources:
        return Resources(0, self.record.memory, len(self.record.gpus))

    @property
    def free(self) -> Resources:
        if not self.used_gpus:
            return Resources(0, self.record.memory - self.used_memory, len(self.record.gpus))
        return Resources(0, self.record.memory - self.used_memory, len(self.free_gpus), self.gaps)

    @property
    def holdings(self) -> list[tuple[OrderRecord, Resources]]:
        """Who holds what is not free."""
        return [(order, self.held_by(order)) for order in self.holders.values()]

    def held_by(self, order: OrderRecord) -> Resources:
        """What the order's end would free. It may hold a GPU that the machine no longer has."""
        present = sum(gpu in self.record.gpus for gpu in order.gpus)
        return order.resources.shared if present == len(order.gpus) else Resources(0, order.memory, present)


class PendingSave(NamedTuple):
    job: int
    task: int
    task_id: str
    copy: Copy


@dataclass(eq=False, slots=True)
class Saves:
    """The private directories that a machine is copying to storage. None of this is stored."""

    machine: Machine
    # By the key under which its agent knows each.
    running: dict[int, PendingSave] = field(default_factory=dict)
    # The keys of the tasks that wait for one, each with that of its job.
    waiting: dict[int, int] = field(default_factory=dict)
    # By the key of a waiting task's order: why its directory could not be saved.
    refusals: dict[int, Failure] = field(default_factory=dict)
    # The last failure, until it is time to try again.
    failure: Failure | None = None


@dataclass(eq=False, slots=True)
class Pool:
    record: PoolRecord
    nodes: dict[str, Node] = field(default_factory=dict)
    # The nodes that a resize still waits for, because they are being created or removed.
    in_transit: dict[str, Node] = field(default_factory=dict)
    # How many nodes it waits for, for lack of machines.
    lacking: int = 0
    # The nodes that would be up, were their machines not lost.
    stranded: dict[str, Node] = field(default_factory=dict)
    # The nodes that would take a task now.
    vacancies: SortedList[NodeRank] = field(default_factory=SortedList)
    # The nodes whose room another pool has changed since they were ranked.
    stale: dict[Node, None] = field(default_factory=dict)
    # The nodes with prefetched tasks that have not been recalled, and the one job that all those belong to.
    prefetching: dict[str, Node] = field(default_factory=dict)
    prefetch_job: int = 0
    # The nodes on which a task has just succeeded.
    to_prefetch: dict[str, Node] = field(default_factory=dict)
    # Where tasks are making way, by their owner: the least priority that may take a node's or a machine's resources.
    nominated: dict[Node | Machine, dict[int, int]] = field(default_factory=dict)
    # By owner: until when other users are kept from those too, as the owner has stopped tasks for the room.
    preempting: dict[int, Instant] = field(default_factory=dict)
    # Made when first read. For an amount, the nodes by when they will have that much free.
    forecasts: dict[Resources, LazyIndex[Node, None]] = field(default_factory=dict)
    # Made when first read, for requests with memory and for those without. The vacancies by what they have free.
    vacancies_by_room: dict[bool, LazyIndex[Node, Vacancy]] = field(default_factory=dict)
    # Made when a gang first waits or a job is first passed over.
    queue_index: QueueIndex | None = None
    scaler: Scaler = field(init=False)
    # Its id in lower case.
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.scaler, self.name = Scaler(self), self.spec.id.lower()

    @property
    def spec(self) -> PoolSpec:
        return self.record.spec

    @property
    def is_active(self) -> bool:
        return self.record.state is PoolState.ACTIVE

    @property
    def slots(self) -> int:
        """Of its largest node."""
        return self.record.spec.task_slots_per_node

    @property
    def target_nodes(self) -> int:
        return self.spec.target_dedicated_nodes + self.spec.target_low_priority_nodes


@dataclass(eq=False, slots=True)
class Scaler:
    """What autoscale has seen of a pool. It is not stored, so after a restart there is no history."""

    pool: Pool
    history: dict[Metric, deque[Sample]] = field(default_factory=dict)
    next_sample: Instant = 0
    # By machine, the reading that the last sample ended with.
    readings: dict[str, HostMetrics] = field(default_factory=dict)


@dataclass(slots=True)
class SuccessRate:
    """A job's unbroken run of successes on a node."""

    job: int = 0
    streak: int = 0
    # A moving average.
    duration: int = 0


@dataclass(eq=False, slots=True)
class Node:
    record: NodeRecord
    pool: Pool
    machine: Machine
    orders: dict[int, OrderRecord] = field(default_factory=dict)
    job_nodes: dict[int, JobNode] = field(default_factory=dict)
    rank: NodeRank | None = None
    prefetch: dict[int, OrderRecord] = field(default_factory=dict)
    rate: SuccessRate = field(default_factory=SuccessRate)
    # The directories to remove when its lost machine returns. These orders are stored, but nothing waits for them.
    deferred: list[OrderRecord] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def slots(self) -> int:
        return self.record.slots or self.pool.record.spec.task_slots_per_node

    @property
    def is_crowded(self) -> bool:
        """Whether tasks on other nodes hold some of its machine's cores."""
        busy = self.machine.busy
        return len(busy) > (self in busy)

    def worth(self, slots: int, other: Node) -> Fraction:
        """How many of its slots stand for the same cores as these of another node on its machine."""
        return Fraction(slots * self.slots, other.slots)

    @property
    def spare(self) -> Fraction | int:
        """Its slots that are not in use, and whose cores are not either. It is exact, so that parts add up."""
        own = self.slots - self.record.used_slots
        if not self.is_crowded:
            return own
        return own - sum(self.worth(slots, other) for other, slots in self.machine.busy.items() if other is not self)

    @property
    def free_slots(self) -> int:
        return floor(self.spare)

    @property
    def slot_holdings(self) -> list[tuple[OrderRecord, Fraction | int]]:
        """Who holds what is not spare."""
        return [
            (order, order.slots if node is self else self.worth(order.slots, node))
            for node in {self: 0} | self.machine.busy
            for order in node.orders.values()
            if order.slots and not order.prefetch
        ]

    def cores_for(self, slots: int) -> float:
        """What so many of its slots stand for in a cluster."""
        return slots * self.machine.record.cores / self.slots

    @property
    def capacity(self) -> Resources:
        return self.machine.capacity.with_slots(self.slots)

    @property
    def free(self) -> Resources:
        return self.machine.free.with_slots(self.free_slots)

    def held_by(self, order: OrderRecord) -> Resources:
        return self.machine.held_by(order).with_slots(order.slots)

    @property
    def is_schedulable(self) -> bool:
        """Whether it takes new work, given room."""
        return self.machine.connected and self.in_service

    @property
    def in_service(self) -> bool:
        """Whether work may go on there. A retry needs no more than this, as it can wait for the agent to return."""
        record = self.record
        is_up = record.phase is NodePhase.UP and self.machine.record.shortage is None
        return is_up and record.scheduling_enabled and record.intent is None

    def touch(self) -> None:
        """Its room has changed, or the time at which that comes free."""
        pool = self.pool
        if pool.forecasts or pool.vacancies_by_room:
            for forecast in pool.forecasts.values():
                forecast.touch(self)
            for index in pool.vacancies_by_room.values():
                index.touch(self)

    @property
    def is_leaving(self) -> bool:
        return self.record.intent is NodeIntent.REMOVE

    @property
    def is_clearing(self) -> bool:
        """With a task still on it, that means that it has lost its files, or its machine."""
        return self.record.phase is NodePhase.CLEARING or self.machine.record.lost

    @property
    def is_stranded(self) -> bool:
        return self.machine.record.lost and self.record.phase is NodePhase.BOOTING and self.record.intent is None

    @property
    def lets_work_finish(self) -> bool:
        patient = (DrainOption.TASK_COMPLETION, DrainOption.RETAINED_DATA)
        return self.record.intent is None or self.record.drain_option in patient
