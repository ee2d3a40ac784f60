"""Collects what the core decides: records to store, and commands to send once they are committed.

Saving notes the record and not a copy, so it is stored as it is at the next flush. Saving marks nothing dirty.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

from batchyard.model import records
from batchyard.model.ledger import Charge
from batchyard.model.protocol.messages import Command, Confirm
from batchyard.model.records.common import Record
from batchyard.model.replies.events import Change
from batchyard.model.specs.certificates import certificate_name
from batchyard.model.specs.runs import JobSecrets
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes, Parent, Store

# For each type of record: the field of Changes that holds it, and its key there.
_TABLES: dict[type[Record], tuple[str, Callable[[Any], Hashable]]] = {
    records.MachineRecord: ("machines", attrgetter("name")),
    records.PoolRecord: ("pools", attrgetter("key")),
    records.NodeRecord: ("nodes", attrgetter("id")),
    records.JobRecord: ("jobs", attrgetter("key")),
    records.TaskRecord: ("tasks", attrgetter("key")),
    records.DiscardRecord: ("discards", attrgetter("key")),
    records.JobNodeRecord: ("job_nodes", attrgetter("job", "node_id")),
    records.OrderRecord: ("orders", attrgetter("key")),
    records.ScheduleRecord: ("schedules", attrgetter("key")),
    records.UserRecord: ("users", attrgetter("id")),
    records.ApplicationRecord: ("applications", lambda each: each.id.lower()),
    records.CertificateRecord: (
        "certificates",
        lambda each: certificate_name(each.thumbprint_algorithm, each.thumbprint),
    ),
}


class UnitOfWork:
    def __init__(self, store: Store, counters: records.Counters) -> None:
        self.counters = counters
        self._changes = Changes()
        self._store = store
        self._stored_secrets = lru_cache(store.job_secrets)
        self._commands: defaultdict[str, list[Command]] = defaultdict(list)
        self._confirmed: defaultdict[str, list[int]] = defaultdict(list)

    def new_key(self) -> int:
        self.counters.last_key += 1
        return self.counters.last_key

    def save(self, record: Record) -> None:
        table, key_of = _TABLES[type(record)]
        getattr(self._changes, table)[key_of(record)] = record

    def delete(self, record: Record) -> None:
        table, key_of = _TABLES[type(record)]
        getattr(self._changes, table)[key_of(record)] = None

    def delete_discards(self, keys: Iterable[int]) -> None:
        self._changes.discards.update(dict.fromkeys(keys))

    def save_counters(self) -> None:
        """Any other change saves them too."""
        self._changes.counters = self.counters

    def save_task_spec(self, task: int, spec: TaskSpec) -> None:
        self._changes.task_specs[task] = spec

    def save_job_secrets(self, job: int, secrets: JobSecrets) -> None:
        self._changes.job_secrets[job] = secrets

    def save_satisfied(self, job: int, parents: Iterable[Parent]) -> None:
        self._changes.satisfied.update((job, parent) for parent in parents)

    def add_try(self, record: records.TryRecord) -> None:
        self._changes.tries.append(record)

    def add_usage_interval(self, interval: records.UsageInterval) -> None:
        self._changes.usage_intervals.append(interval)

    def add_charge(self, charge: Charge) -> None:
        self._changes.charges.append(charge)

    def add_event(self, event: Change) -> None:
        self._changes.events.append(event)

    def task_spec(self, task: int) -> TaskSpec:
        return self._changes.task_specs.get(task) or self._store.task_spec(task)

    def job_secrets(self, job: int) -> JobSecrets:
        return self._changes.job_secrets.get(job) or self._stored_secrets(job)

    @property
    def unflushed(self) -> Store:
        """The store without the latest changes. It is right about every job but the `changed_jobs`."""
        return self._store

    @property
    def changed_jobs(self) -> Collection[int]:
        """The keys of those whose stored records are out of date."""
        return self._changes.jobs.keys()

    def flush(self) -> Store:
        """Write the changes so far, without a commit. Returns the store, in which a lookup now sees them."""
        if self._changes:
            changes, self._changes = self._changes, Changes()
            self.counters.last_event += len(changes.events)
            changes.counters = self.counters
            self._store.write(changes)
        return self._store

    def flush_if_satisfied(self) -> Store:
        """For lookups of dependencies alone. It spares a bulk add a write for each task."""
        return self.flush() if self._changes.satisfied else self._store

    def send(self, machine: str, command: Command) -> None:
        self._commands[machine].append(command)

    def confirm(self, machine: str, order: int) -> None:
        self._confirmed[machine].append(order)

    def take_commands(self) -> dict[str, list[Command]]:
        for machine, orders in self._confirmed.items():
            self.send(machine, Confirm(orders=orders))
        commands = dict(self._commands)
        self._commands.clear()
        self._confirmed.clear()
        return commands
