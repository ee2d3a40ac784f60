"""All that the core holds in memory, the ways to find it, and the marks of what needs another look."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NoReturn, TypeAlias

from sortedcontainers import SortedList

from batchyard.core.state.compute import Machine, Node, Pool, Saves, Scaler
from batchyard.core.state.meters import Meters
from batchyard.core.state.room import Reservation
from batchyard.core.state.suspects import Suspects
from batchyard.core.state.timers import Timers
from batchyard.core.state.unit_of_work import UnitOfWork
from batchyard.core.state.work import Gang, Job, JobNode, JobRank, Schedule, Turn
from batchyard.model.errors import BatchError
from batchyard.model.protocol.fleet import Shape
from batchyard.model.records import (
    ADMIN,
    ApplicationRecord,
    CertificateRecord,
    JobRecord,
    OrderRecord,
    TaskRecord,
    UserRecord,
    first_user,
)
from batchyard.model.settings import Settings
from batchyard.model.specs.runs import DEFAULT_POOL, JobSecrets
from batchyard.model.times import UNLIMITED, Instant

# Something whose next step may be due. A number is the key of an order with a deadline.
Subject: TypeAlias = Machine | Pool | Node | Job | JobNode | Gang | Schedule | Scaler | Saves | int


@dataclass(eq=False)
class State:
    unit_of_work: UnitOfWork
    environment: dict[str, str]
    settings: Settings
    now: Instant
    # By id, with those who were removed. A change replaces the whole mapping, so the service can keep a committed one.
    users: Mapping[int, UserRecord] = field(init=False)
    machines: dict[str, Machine] = field(default_factory=dict)
    # By lower-cased id.
    pools: dict[str, Pool] = field(default_factory=dict)
    # Completed jobs stay only while something is left to do for them. `find_job` brings the others back.
    jobs: dict[str, Job] = field(default_factory=dict)
    jobs_by_key: dict[int, Job] = field(default_factory=dict)
    # Those without an end time, so that no search for them costs more as history grows.
    open_jobs: dict[int, Job] = field(default_factory=dict)
    # The completed jobs that may leave memory at the next flush.
    to_evict: dict[int, Job] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    schedules_by_key: dict[int, Schedule] = field(default_factory=dict)
    applications: dict[str, ApplicationRecord] = field(default_factory=dict)
    certificates: dict[str, CertificateRecord] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    orders: dict[int, OrderRecord] = field(default_factory=dict)
    # The boots of nodes that have mounts. Each is sent only once the server has provided their folders.
    mounting: dict[int, OrderRecord] = field(default_factory=dict)
    # By pool name, whether or not the pool exists: the jobs that could start a task, owner by owner.
    queues: dict[str, SortedList[JobRank]] = field(default_factory=dict)
    meters: Meters = field(default_factory=Meters)
    # In a cluster, by pool name: how many orders hold cores.
    busy_pools: dict[str, int] = field(default_factory=dict)
    # How many orders hold a share of a GPU.
    gpu_shares: int = 0
    # By task key.
    gangs: dict[int, Gang] = field(default_factory=dict)
    # By pool name: the queued jobs with a ready task that room may be kept for, and the room kept for the first.
    wide_jobs: dict[str, dict[int, Job]] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    # By pool name: the jobs that allow preemption, and have tasks under way or waiting for room.
    preemptible: dict[str, dict[int, Job]] = field(default_factory=dict)
    # By pool name, the jobs that were submitted inside a task, and wait or run.
    nested: dict[str, dict[int, Job]] = field(default_factory=dict)
    # By key: the jobs with a notice that is still to be tried.
    notifying: dict[int, Job] = field(default_factory=dict)
    # While it is set, nothing is launched.
    paused: bool = field(init=False)
    # The pools whose nodes a test keeps from finishing their boot, by lower-cased id. None stands for every pool.
    held_pools: list[str | None] = field(default_factory=list)
    suspects: Suspects = field(default_factory=Suspects)
    timers: Timers[Subject] = field(default_factory=Timers)
    # Whether the engine has yet to hear of a change to the machines that are kept or wanted.
    fleet_changed: bool = True
    # Where machines are taken on demand: those that work lacks, when that was worked out, and when it is next.
    wanted: tuple[Shape, ...] = ()
    last_review: Instant = 0
    # By a job's key: the hosts that were given back as useless to it, and when they may be tried again.
    avoided: dict[int, tuple[tuple[str, ...], Instant]] = field(default_factory=dict)
    next_review: Instant = UNLIMITED
    # The vm-size labels that the engine last knew of, in lower case. It may have taken no machine with them.
    vm_sizes: frozenset[str] = frozenset()
    next_expiry: Instant = UNLIMITED
    # Dictionaries stand in for sets here and above, so that the same events always give the same decisions.
    _dirty: OrderedDict[Subject, None] = field(default_factory=OrderedDict)
    _to_fill: dict[str, Turn | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.paused = self.settings.paused
        self.users = {ADMIN: first_user(self.settings.key)}

    def mark_dirty(self, subject: Subject) -> None:
        """Have it reconciled before the operation ends."""
        self._dirty[subject] = None

    def save_and_mark(self, subject: Pool | Node | Job | JobNode | Schedule) -> None:
        """For a change to its record from which more may follow."""
        self.unit_of_work.save(subject.record)
        self._dirty[subject] = None

    def forget(self, subject: Subject) -> None:
        self._dirty.pop(subject, None)
        self.timers.cancel(subject)

    def take_dirty(self) -> Iterator[Subject]:
        """In the order of their marks, until none is left, even of those marked meanwhile."""
        while self._dirty:
            yield self._dirty.popitem(last=False)[0]

    @property
    def has_dirty(self) -> bool:
        return bool(self._dirty)

    def has_claims(self, pool_name: str) -> bool:
        """Whether room may be kept or freed in a pool, so that even a full one has decisions to make."""
        has_claimant = pool_name in self.wide_jobs or pool_name in self.preemptible or pool_name in self.nested
        return has_claimant or pool_name in self.reservations

    def has_rivals(self, pool_name: str) -> bool:
        """Whether a pool has work waiting while others hold cores."""
        return len(self.busy_pools) > (pool_name in self.busy_pools) and pool_name in self.queues

    def mark_to_fill(self, pool_name: str, turn: Turn | None = None) -> None:
        """Have placement look at a pool, once nothing is dirty. With a turn, it has no use for any earlier one."""
        self._to_fill[pool_name] = turn

    def mark_all_to_fill(self) -> None:
        """Something that pools share has come free."""
        self._to_fill.update(dict.fromkeys(self.queues))

    def unmark_to_fill(self, pool_name: str) -> None:
        del self._to_fill[pool_name]

    @property
    def pools_to_fill(self) -> MappingProxyType[str, Turn | None]:
        return MappingProxyType(self._to_fill)

    @property
    def default_pool(self) -> Pool | None:
        """Not one that a client has made under its id."""
        pool = self.pools.get(DEFAULT_POOL)
        return pool if pool and pool.record.is_default else None

    def millicores_for(self, node: Node, slots: int) -> int:
        """Rounded down, so that a machine's parts never add up to more than it has. A local slot counts as a core."""
        return 1000 * slots * node.machine.slots // node.slots if self.settings.is_cluster else 1000 * slots

    def pool_of(self, job: Job) -> Pool | None:
        """None if there is no such pool, or it is closed to the job."""
        return None if self.is_shut_out(job) else self.pools.get(job.pool_name)

    def is_shut_out(self, job: Job) -> bool:
        """Whether it names the pool of another user, who is no administrator."""
        if len(self.users) == 1 or (pool := self.pools.get(job.pool_name)) is None:
            return False
        return not self.is_open_to(pool, job.owner)

    def is_open_to(self, pool: Pool, user: int) -> bool:
        return pool.record.owner == user or self.users[pool.record.owner].is_admin

    def pool(self, pool_id: str) -> Pool:
        return self.pools.get(pool_id.lower()) or _raise("PoolNotFound")

    def node(self, pool_id: str, node_id: str) -> Node:
        return self.pool(pool_id).nodes.get(node_id.lower()) or _raise("NodeNotFound")

    def job(self, job_id: str) -> Job:
        return self.find_job(job_id) or _raise("JobNotFound")

    def find_job(self, job_id: str) -> Job | None:
        return self.jobs.get(job_id.lower()) or self._load_job(self.unit_of_work.unflushed.job(job_id))

    def find_job_by_key(self, key: int) -> Job | None:
        return self.jobs_by_key.get(key) or self._load_job(self.unit_of_work.unflushed.job_by_key(key))

    def job_of(self, task: TaskRecord) -> Job:
        job = self.find_job_by_key(task.job)
        assert job is not None
        return job

    def load_jobs(self, prefix: str = "") -> None:
        """Bring back all whose lower-cased ids begin so, until the next flush."""
        for key in self.unit_of_work.unflushed.job_keys(prefix):
            self.find_job_by_key(key)

    @property
    def known_jobs(self) -> set[int]:
        """The keys that a sum over stored jobs must leave out, as memory has the last word on them."""
        return {*self.jobs_by_key, *self.unit_of_work.changed_jobs}

    def _load_job(self, record: JobRecord | None) -> Job | None:
        """Nothing is left to do for it, so nothing is marked. One that has changed and is not here was just deleted."""
        if record is None or record.key in self.unit_of_work.changed_jobs:
            return None
        job = Job(record, closing_job_nodes=True)
        self.jobs[record.spec.id.lower()] = self.jobs_by_key[job.key] = self.to_evict[job.key] = job
        if record.schedule is not None:
            self.schedules_by_key[record.schedule].jobs[job.key] = job
        for stored in self.unit_of_work.unflushed.job_nodes(job.key):
            job.job_nodes[stored.node_id] = job_node = JobNode(stored, job)
            if node := self.nodes.get(stored.node_id):
                node.job_nodes[job.key] = job_node
        return job

    def schedule(self, schedule_id: str) -> Schedule:
        return self.schedules.get(schedule_id.lower()) or _raise("JobScheduleNotFound")

    def secrets_of(self, job: Job) -> JobSecrets:
        return self.unit_of_work.job_secrets(job.key)

    def find_task(self, job: Job, task_id: str) -> TaskRecord | None:
        stored = self.unit_of_work.flush().task(job.key, task_id)
        return stored and job.tasks.get(stored.key, stored)

    def task(self, job: Job, task_id: str) -> TaskRecord:
        return self.find_task(job, task_id) or _raise("TaskNotFound")


def _raise(code: str) -> NoReturn:
    raise BatchError(code)
