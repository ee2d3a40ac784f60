"""Holds a job back until the jobs that it was submitted after have succeeded, or have ended.

A predecessor is known by its key, so a later job under the same id is another job. It is struck from the record once
it has done its part, and nothing that happens to it afterwards matters. Predecessors are older, so there is no cycle.
"""

from batchyard.core.jobs import job_results
from batchyard.core.pools import pool_operations
from batchyard.core.state import State
from batchyard.core.state.entities import Job
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.records import JobResult, JobState, PoolState, Predecessor
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import DrainOption
from batchyard.model.specs.runs import After


def resolve(state: State, spec: JobSpec, owner: int) -> tuple[Predecessor, ...]:
    """Changes nothing. Raises BatchError for an id that no job has, or another user's job."""
    found = []
    for position, wanted in enumerate(spec.run.after if spec.run else ()):
        job = state.jobs.get(wanted.job_id.lower())
        if job is None or job.record.state is JobState.DELETING:
            raise PropertyError(("run", "after", position, "jobId"), f"there is no job {wanted.job_id}", wanted.job_id)
        if job.record.owner != owner and not state.users[owner].is_admin:
            reason = (
                f"The job {job.spec.id} belongs to {state.users[job.record.owner].name}, so yours cannot wait for it."
            )
            raise BatchError("Forbidden", reason)
        found.append(Predecessor(key=job.key, job_id=job.spec.id, condition=wanted.condition))
    return tuple(found)


def index(state: State, job: Job) -> None:
    for awaited in job.record.awaits:
        if predecessor := state.jobs_by_key.get(awaited.key):
            predecessor.successors[job.key] = job


def reconcile(state: State, job: Job) -> None:
    if job.record.awaits:
        _strike_satisfied(state, job)
    if job.is_held and not job.has_ended:
        if not job.record.awaits:
            job.record.released = state.now
            state.save_and_mark(job)
        _size_own_pool(state, job)


def tell_successors(state: State, job: Job) -> None:
    if job.successors and job_results.result_of(state, job) is not None:
        for successor in job.successors.values():
            state.mark_dirty(successor)


def drop(state: State, job: Job) -> None:
    _unindex(state, job)
    for successor in job.successors.values():
        state.mark_dirty(successor)


def _strike_satisfied(state: State, job: Job) -> None:
    left = tuple(awaited for awaited in job.record.awaits if not _is_satisfied(state, awaited))
    if left != job.record.awaits:
        _unindex(state, job)
        job.record.awaits = left
        index(state, job)
        state.save_and_mark(job)


def _is_satisfied(state: State, awaited: Predecessor) -> bool:
    predecessor = state.jobs_by_key.get(awaited.key)
    if predecessor is None:
        # A job that was deleted has ended, without success.
        return awaited.condition is After.END
    result = job_results.result_of(state, predecessor)
    return result is JobResult.SUCCEEDED or (result is not None and awaited.condition is After.END)


def _unindex(state: State, job: Job) -> None:
    for awaited in job.record.awaits:
        if predecessor := state.jobs_by_key.get(awaited.key):
            predecessor.successors.pop(job.key, None)


def _size_own_pool(state: State, job: Job) -> None:
    """It stays empty while the job is held, or it could take the very machines that a predecessor waits for."""
    pool, asked = state.pools.get(job.pool_name), job.spec.pool_info.auto_pool_specification
    if pool is None or asked is None or pool.record.key != job.record.own_pool or pool.spec.enable_auto_scale:
        return
    wanted = (0, 0) if job.is_held else (asked.pool.target_dedicated_nodes, asked.pool.target_low_priority_nodes)
    present = pool.spec.target_dedicated_nodes, pool.spec.target_low_priority_nodes
    if wanted != present and pool.record.state is PoolState.ACTIVE:
        pool_operations.aim(state, pool, *wanted, DrainOption.REQUEUE)
        pool_operations.touch(state, pool)
