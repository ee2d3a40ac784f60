"""A data directory with more finished tasks or jobs than there is time to run."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from batchyard.client.datadir import DataDirectory
from batchyard.model.store import Changes
from batchyard.model.times import DAY
from batchyard.slurm.record import BATCH_TASK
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


def copy_finished_job(directory: Path, number: str, copies: int) -> None:
    """The job is a submission of one task. Its copies take the next numbers, and ended two days before it."""
    with closing(Database(DataDirectory(directory).database)) as database:
        job = database.job(number)
        assert job is not None
        job = replace(job, created=job.created - 2 * DAY, end_time=job.end_time - 2 * DAY)
        original, counters = database.task(job.key, BATCH_TASK), database.counters()
        spec = database.task_spec(original.key)
        for first in range(0, copies, _COPIES_PER_COMMIT):
            changes = Changes(counters=counters)
            for _ in range(min(_COPIES_PER_COMMIT, copies - first)):
                counters.last_key += 2
                counters.last_number += 1
                key, task_key = counters.last_key - 1, counters.last_key
                numbers = replace(job.numbers, first=counters.last_number, first_task=task_key)
                changes.jobs[key] = replace(
                    job, key=key, spec=replace(job.spec, id=str(numbers.first)), numbers=numbers
                )
                changes.tasks[task_key] = replace(original, key=task_key, job=key)
                changes.task_specs[task_key] = spec
            database.write(changes)
            database.commit()
