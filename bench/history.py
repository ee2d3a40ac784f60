"""A data directory with more finished tasks than there is time to run."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from batchyard.client.datadir import DataDirectory
from batchyard.model.store import Changes
from batchyard.store.database import Database
from bench.account import prepare, serving, task, time_tasks

_COPIES_PER_COMMIT = 20_000


def make_finished_job(directory: Path, job: str, tasks: int, really_run: int) -> None:
    """Some tasks run on a real server. The rest are copies of the first, written by the store's own code."""
    really_run = min(really_run, tasks)
    with serving(directory) as (_, client):
        prepare(client, job)
        time_tasks(client, job, really_run)
    with closing(Database(DataDirectory(directory).database)) as database:
        for first in range(really_run, tasks, _COPIES_PER_COMMIT):
            database.write(_copies(database, range(first, min(first + _COPIES_PER_COMMIT, tasks))))
            database.commit()


def _copies(database: Database, numbers: range) -> Changes:
    snapshot = database.snapshot()
    (job,), counters = snapshot.jobs, snapshot.counters
    original = database.task(job.key, task(0)["id"])
    spec = database.task_spec(original.key)
    changes = Changes(counters=counters, jobs={job.key: job})
    for number in numbers:
        counters.last_key += 1
        key, name = counters.last_key, task(number)["id"]
        changes.tasks[key] = replace(original, key=key, id=name)
        changes.task_specs[key] = replace(spec, id=name)
    for tally in (job.task_counts, job.slot_counts):
        tally.succeeded += len(numbers)
    return changes
