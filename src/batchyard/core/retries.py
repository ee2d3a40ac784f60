"""Runs a job's failed tasks again, even if the job has completed, which Batch does not allow."""

from typing import NamedTuple

from msgspec.structs import replace

from batchyard.core import autopools, job_lifecycle, jobs, preparation, restore, tasks
from batchyard.core.entities import Job
from batchyard.core.state import State
from batchyard.model.errors import BatchError
from batchyard.model.jobs import PoolInfo
from batchyard.model.records import JobState, PoolState, TaskRecord

# Bounds the work of one step.
_BATCH = 200


class Step(NamedTuple):
    retried: int
    # Where the next step goes on, if one is needed.
    resume: str | None


def retry_tasks(state: State, job_id: str, task_ids: tuple[str, ...]) -> int:
    job = state.job(job_id)
    chosen = {task.key: task for task in (state.task(job, task_id) for task_id in task_ids)}
    for task in chosen.values():
        tasks.require_failed(task)
    _retry(state, job, list(chosen.values()))
    return len(chosen)


def retry_failed(state: State, job_id: str, after: str) -> Step:
    """Going by id makes sure that a task which fails again at once is not retried twice."""
    job = state.job(job_id)
    failed = state.ledger.archive().failed_tasks(job.key, _BATCH, after)
    _retry(state, job, failed)
    return Step(len(failed), failed[-1].id.lower() if len(failed) == _BATCH else None)


def _retry(state: State, job: Job, failed: list[TaskRecord]) -> None:
    if not failed:
        return
    if job.record.state is JobState.COMPLETED:
        _reopen(state, job)
    jobs.require_unfinished(job)
    for task in failed:
        tasks.reactivate(state, job, task)


def _reopen(state: State, job: Job) -> None:
    if job.record.schedule is not None:
        raise BatchError("JobCompleted", "A schedule's job cannot be opened again, as the next may be running.")
    if job.task_orders or any(visit.order or visit.record.owes_release for visit in job.open_visits.values()):
        raise BatchError("JobBeingTerminated", "It was ended by force, and its nodes are still winding it up.")
    _provide_pool(state, job)
    record = job.record
    record.end_time = record.terminate_reason = None
    record.reopened = record.modified = state.now
    job.closing_visits = False
    for visit in job.visits.values():
        preparation.reopen(state, visit)
    job_lifecycle.move(state, job, JobState.ACTIVE)
    restore.load_tasks(state, job)


def _provide_pool(state: State, job: Job) -> None:
    pool, auto_pool = state.pools.get(job.pool_name), job.spec.pool_info.auto_pool_specification
    if pool is not None and pool.record.state is PoolState.ACTIVE:
        return
    if auto_pool is None:
        raise BatchError("PoolNotFound", f"The job's pool {job.record.pool_id} is gone. Create it again first.")
    if failure := autopools.create(state, job.record, auto_pool):
        raise BatchError("OperationInvalidForCurrentState", failure.message)
    # Whoever kept the first pool has deleted it since, and would not know of this one.
    pool_info = PoolInfo(auto_pool_specification=replace(auto_pool, keep_alive=False))
    job.record.spec = replace(job.spec, pool_info=pool_info)
