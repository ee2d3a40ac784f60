"""Collects what the core decides: records to store, and commands to send once they are committed."""

from collections import defaultdict
from functools import lru_cache

from batchyard.model.protocol.messages import Command, Confirm
from batchyard.model.records import Counters
from batchyard.model.specs.runs import JobSecrets
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.store import Changes, Store


class UnitOfWork:
    def __init__(self, store: Store, counters: Counters) -> None:
        self.counters = counters
        self.changes = Changes()
        self._store = store
        self._stored_secrets = lru_cache(store.job_secrets)
        self._commands: defaultdict[str, list[Command]] = defaultdict(list)
        self._confirmed: defaultdict[str, list[int]] = defaultdict(list)

    def new_key(self) -> int:
        self.counters.last_key += 1
        return self.counters.last_key

    def store(self) -> Store:
        """The store, brought up to date so that a lookup sees every decision so far."""
        if self.changes:
            changes, self.changes = self.changes, Changes()
            self.counters.last_event += len(changes.events)
            changes.counters = self.counters
            self._store.write(changes)
        return self._store

    def task_spec(self, task: int) -> TaskSpec:
        return self.changes.task_specs.get(task) or self._store.task_spec(task)

    def job_secrets(self, job: int) -> JobSecrets:
        return self.changes.job_secrets.get(job) or self._stored_secrets(job)

    def dependency_store(self) -> Store:
        """The store, up to date only as to what is satisfied, which spares a bulk add a write for each task."""
        return self.store() if self.changes.satisfied else self._store

    def send(self, machine: str, command: Command) -> None:
        self._commands[machine].append(command)

    def confirm(self, machine: str, order: int) -> None:
        self._confirmed[machine].append(order)

    def flush(self) -> dict[str, list[Command]]:
        self.store()
        for machine, orders in self._confirmed.items():
            self.send(machine, Confirm(orders=orders))
        commands = dict(self._commands)
        self._commands.clear()
        self._confirmed.clear()
        return commands
