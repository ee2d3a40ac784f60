"""The contract between the core and the store."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from batchyard.model.ledger import Charge, Entry
from batchyard.model.records import (
    ApplicationRecord,
    CertificateRecord,
    Counters,
    Counts,
    DiscardRecord,
    JobNodeRecord,
    JobRecord,
    MachineRecord,
    NodeRecord,
    OrderRecord,
    PoolRecord,
    ScheduleRecord,
    TaskRecord,
    TryRecord,
    UsageInterval,
    UserRecord,
)
from batchyard.model.replies.events import Change
from batchyard.model.specs.runs import JobSecrets
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import Instant

# What a dependency names: a lower-cased task id, or one number of an id range.
Parent: TypeAlias = str | int


@dataclass
class Changes:
    """Records to write, by key. None deletes; deleting a job deletes everything in it."""

    counters: Counters | None = None
    machines: dict[str, MachineRecord | None] = field(default_factory=dict)
    pools: dict[int, PoolRecord | None] = field(default_factory=dict)
    nodes: dict[str, NodeRecord | None] = field(default_factory=dict)
    jobs: dict[int, JobRecord | None] = field(default_factory=dict)
    tasks: dict[int, TaskRecord | None] = field(default_factory=dict)
    task_specs: dict[int, TaskSpec] = field(default_factory=dict)
    tries: list[TryRecord] = field(default_factory=list)
    job_secrets: dict[int, JobSecrets] = field(default_factory=dict)
    discards: dict[int, DiscardRecord | None] = field(default_factory=dict)
    job_nodes: dict[tuple[int, str], JobNodeRecord] = field(default_factory=dict)
    orders: dict[int, OrderRecord | None] = field(default_factory=dict)
    schedules: dict[int, ScheduleRecord | None] = field(default_factory=dict)
    # By lower-cased name.
    applications: dict[str, ApplicationRecord | None] = field(default_factory=dict)
    certificates: dict[str, CertificateRecord | None] = field(default_factory=dict)
    users: dict[int, UserRecord] = field(default_factory=dict)
    usage_intervals: list[UsageInterval] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    satisfied: set[tuple[int, Parent]] = field(default_factory=set)
    events: list[Change] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass
class Snapshot:
    """What the core keeps in memory. Each kind comes in the order of its keys."""

    counters: Counters
    users: Iterable[UserRecord]
    machines: Iterable[MachineRecord]
    pools: Iterable[PoolRecord]
    nodes: Iterable[NodeRecord]
    applications: Iterable[ApplicationRecord]
    certificates: Iterable[CertificateRecord]
    schedules: Iterable[ScheduleRecord]
    # A completed job is among them only if something is left to do for it.
    jobs: Iterable[JobRecord]
    job_nodes: Iterable[JobNodeRecord]
    orders: Iterable[OrderRecord]
    # The ledger's last two days.
    usage: Iterable[Entry]


class Store(Protocol):
    """Everything that the core does not keep in memory. Reads see earlier writes, committed or not."""

    def write(self, changes: Changes) -> None: ...

    def snapshot(self) -> Snapshot: ...

    def job(self, job_id: str) -> JobRecord | None: ...

    def job_by_key(self, key: int) -> JobRecord | None: ...

    def job_nodes(self, job: int) -> list[JobNodeRecord]: ...

    def completed_successors(self, job: int) -> list[int]:
        """The keys of the jobs that still waited for this one when they completed, in order. Some may be gone."""

    def job_keys(self, prefix: str = "") -> list[int]:
        """Of the jobs whose lower-cased ids begin so, in order."""

    def taken_job_ids(self, job_ids: list[str]) -> set[str]:
        """Those of these lower-cased ids that a job has."""

    def completed_counts(self, pool_name: str, ignored: Collection[int]) -> dict[int, Counts]:
        """By owner, how many tasks succeeded and failed in a pool's completed jobs, but for those with these keys."""

    def folders_in_use(self, owner: int, versions: list[str], ignored: Collection[int]) -> set[str]:
        """Those of these shipped folders that a job of the owner has, but for the jobs with these keys."""

    def unfinished_tasks(self, job: int) -> Iterable[TaskRecord]:
        """In the order of their keys."""

    def task(self, job: int, task_id: str) -> TaskRecord | None: ...

    def taken_ids(self, job: int, task_ids: list[str]) -> set[str]:
        """Those of these ids that a task of the job has, in lower case."""

    def task_spec(self, task: int) -> TaskSpec: ...

    def job_secrets(self, job: int) -> JobSecrets:
        """Empty if the job has none."""

    def failed_tasks(self, job: int, limit: int, after: str = "") -> list[TaskRecord]:
        """In the order of their lower-cased ids, from the first beyond `after`."""

    def is_satisfied(self, job: int, parent: Parent) -> bool: ...

    def first_unsatisfied(self, job: int, start: int) -> int:
        """The lowest number from `start` on that no task of the job has satisfied."""

    def expired_tasks(self, now: Instant, limit: int, since: Instant = 0) -> list[TaskRecord]: ...

    def tasks_unsaved_on(self, machine: str, limit: int) -> list[TaskRecord]:
        """Those with a private directory that may exist only there. A task in its first try is not among them."""

    def next_expiry(self, since: Instant = 0) -> Instant | None:
        """It may be too early while the rows of a large deleted job remain, but is never too late."""

    def last_expiry(self, node_id: str) -> Instant | None: ...

    def last_to_expire(self, node_id: str) -> TaskRecord | None:
        """Of the jobs that are no runs."""
