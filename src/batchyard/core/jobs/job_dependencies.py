"""Holds a job back until the jobs that it was submitted after, or single tasks of those, have come far enough.

A predecessor is known by its key, so a later job under the same id is another job. It is struck from the record once
it has done its part, and nothing that happens to it afterwards matters. Predecessors are older, so there is no cycle.

A job that is cancelled while held keeps its predecessors, as it may be retried. It leaves memory once they have all
ended, and comes back when one of them changes.
"""

from collections.abc import Iterator

from batchyard.core.jobs import job_results
from batchyard.core.pools import pool_operations
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.records import JobRecord, JobResult, JobState, PoolState, Predecessor, TaskState
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import DrainOption
from batchyard.model.specs.runs import After

_STARTED = frozenset({After.START})
_ENDED = _STARTED | {After.END}
_MET = {JobResult.SUCCEEDED: _ENDED | {After.SUCCESS}, JobResult.FAILED: _ENDED | {After.FAILURE}}


def resolve(state: State, spec: JobSpec, owner: int) -> tuple[Predecessor, ...]:
    """Changes nothing. Raises BatchError for an id that no job has, or another user's job."""
    found = []
    for position, wanted in enumerate(spec.run.after if spec.run else ()):
        job = state.find_job(wanted.job_id)
        if job is None or job.record.state is JobState.DELETING:
            raise PropertyError(("run", "after", position, "jobId"), f"there is no job {wanted.job_id}", wanted.job_id)
        if job.record.owner != owner and not state.users[owner].is_admin:
            reason = (
                f"The job {job.spec.id} belongs to {state.users[job.record.owner].name}, so yours cannot wait for it."
            )
            raise BatchError("Forbidden", reason)
        awaited = Predecessor(key=job.key, job_id=job.spec.id, condition=wanted.condition)
        if wanted.task_id is not None:
            if (task := state.find_task(job, wanted.task_id)) is None:
                problem = f"the job {job.spec.id} has no task {wanted.task_id}"
                raise PropertyError(("run", "after", position, "taskId"), problem, wanted.task_id)
            awaited.task, awaited.task_id = task.key, task.id
        found.append(awaited)
    return tuple(found)


def _namesake(state: State, job: JobRecord) -> tuple[Predecessor, ...]:
    """The youngest that it must wait for, if any. To list them all would make a long line cost its square."""
    if job.spec.run is None or not job.spec.run.after_namesakes:
        return ()
    older = [
        other
        for other in state.open_jobs.values()
        if (other.spec.display_name, other.owner) == (job.spec.display_name, job.owner)
        and other.key < job.key
        and job_results.result_of(state, other) is None
    ]
    last = max(older, key=lambda other: other.key, default=None)
    return (Predecessor(key=last.key, job_id=last.spec.id, condition=After.END, is_namesake=True),) if last else ()


def index(state: State, job: Job) -> None:
    for awaited in job.record.awaits:
        if predecessor := state.find_job_by_key(awaited.key):
            predecessor.successors[job.key] = job


def reconcile(state: State, job: Job) -> None:
    if job.record.awaits:
        _strike_satisfied(state, job)
        if job.record.end_time is not None:
            state.to_evict.update((each.key, each) for each in _predecessors_in_memory(state, job))
    if job.is_held and not job.has_ended:
        if not job.record.awaits:
            # Last of all, as a namesake that had ended may have been opened again meanwhile.
            job.record.awaits = _namesake(state, job.record)
            job.record.released = None if job.record.awaits else state.now
            index(state, job)
            state.save_and_mark(job)
        _size_own_pool(state, job)


def tell_successors(state: State, job: Job) -> None:
    _load_successors(state, job)
    has_result = bool(job.successors) and job_results.result_of(state, job) is not None
    for successor in job.successors.values():
        awaited = [each for each in successor.record.awaits if each.key == job.key]
        if not has_result:
            awaited = [each for each in awaited if each.task or each.condition is After.START]
        if (has_result and not successor.has_ended) or any(_is_satisfied(state, each) for each in awaited):
            state.mark_dirty(successor)
        elif job.record.end_time is not None:
            state.to_evict[successor.key] = successor


def drop(state: State, job: Job) -> None:
    _unindex(state, job)
    _load_successors(state, job)
    for successor in job.successors.values():
        state.mark_dirty(successor)


def is_tied_to_open_job(state: State, job: Job) -> bool:
    keys = (*(awaited.key for awaited in job.record.awaits), *job.successors)
    return any(key in state.open_jobs for key in keys)


def evict(state: State, job: Job) -> None:
    for predecessor in _predecessors_in_memory(state, job):
        predecessor.successors.pop(job.key, None)
        predecessor.has_all_successors = False


def _load_successors(state: State, job: Job) -> None:
    if job.has_all_successors:
        return
    job.has_all_successors = True
    for key in state.unit_of_work.unflushed.completed_successors(job.key):
        successor = state.find_job_by_key(key)
        if successor is not None and any(awaited.key == job.key for awaited in successor.record.awaits):
            job.successors[key] = successor


def _predecessors_in_memory(state: State, job: Job) -> Iterator[Job]:
    return filter(None, (state.jobs_by_key.get(awaited.key) for awaited in job.record.awaits))


def _strike_satisfied(state: State, job: Job) -> None:
    left = tuple(awaited for awaited in job.record.awaits if not _is_satisfied(state, awaited))
    if left != job.record.awaits:
        _unindex(state, job)
        job.record.awaits = left
        index(state, job)
        state.save_and_mark(job)


def _is_satisfied(state: State, awaited: Predecessor) -> bool:
    return awaited.condition in conditions_met(state, awaited)


def conditions_met(state: State, awaited: Predecessor) -> frozenset[After]:
    """What was deleted has ended, and nobody knows how."""
    job = state.find_job_by_key(awaited.key)
    if job is None:
        return _ENDED
    result, counts = job_results.result_of(state, job), job.record.task_counts
    if not awaited.task:
        has_started = not counts.active and bool(counts.running or counts.succeeded or counts.failed)
        return _MET[result] if result else _STARTED if has_started else frozenset()
    task = job.tasks.get(awaited.task) or state.find_task(job, awaited.task_id)
    if task is None or task.key != awaited.task:
        return _ENDED
    if task.state is TaskState.COMPLETED:
        return _MET[JobResult.FAILED if task.failure else JobResult.SUCCEEDED]
    return _MET[JobResult.FAILED] if result else _STARTED if task.tries else frozenset()


def _unindex(state: State, job: Job) -> None:
    for predecessor in _predecessors_in_memory(state, job):
        predecessor.successors.pop(job.key, None)
        state.to_evict[predecessor.key] = predecessor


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
