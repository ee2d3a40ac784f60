"""Sums over jobs. The database keeps those of the completed ones, so that none of them is read."""

from collections.abc import Callable
from typing import NamedTuple

from batchyard.model.records import Counts, JobRecord, JobState
from batchyard.model.times import Instant, Ticks
from batchyard.model.usage import Usage
from batchyard.store.queries import job_search
from batchyard.store.queries.view import View

_COMPLETED = f"""
    SELECT owner, (
        SELECT json_extract(record, '$.created') FROM jobs
        WHERE {job_search.IS_COMPLETED} AND {job_search.OWNER} = +totals.owner ORDER BY key LIMIT 1
    ), jobs, active, running, succeeded, failed, retries, wait_time,
    wall_time, user_time, kernel_time, 0, read_bytes, write_bytes, read_operations, write_operations
    FROM totals WHERE pool = '*'
"""


class Total(NamedTuple):
    """Of some jobs in one state. The peak of memory is not kept."""

    state: JobState
    has_ended: bool
    first_created: Instant
    jobs: int
    tasks: Counts
    retries: int
    wait_time: Ticks
    usage: Usage


def of_job(job: JobRecord) -> Total:
    has_ended = job.end_time is not None
    return Total(job.state, has_ended, job.created, 1, job.task_counts, job.retries, job.wait_time, job.usage)


def of_all_jobs(view: View, is_wanted: Callable[[int], bool] = lambda _: True) -> list[Total]:
    """Parts that add up to all the jobs of the wanted owners."""
    unfinished = job_search.records(view, job_search.keys(view, job_search.JobSearch(reader=None, is_unfinished=True)))
    found = [of_job(job) for job in unfinished if is_wanted(job.owner)]
    for owner, created, *sums in view.rows(_COMPLETED, {}):
        if is_wanted(owner):
            # A sum that has once passed 64 bits is a float, and no longer exact.
            jobs, active, running, succeeded, failed, retries, waited, *usage = (max(int(each), 0) for each in sums)
            tasks = Counts(active=active, running=running, succeeded=succeeded, failed=failed)
            found.append(Total(JobState.COMPLETED, True, created, jobs, tasks, retries, waited, Usage(*usage)))
    return found
