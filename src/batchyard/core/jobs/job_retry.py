"""Runs again what has not succeeded in a job, even if the job has completed, which Batch does not allow."""

from typing import NamedTuple

from msgspec.structs import replace

from batchyard.core.account import applications
from batchyard.core.jobs import job_dependencies, job_lifecycle, job_operations, task_operations
from batchyard.core.pools import auto_pools, default_pool
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.core.tasks import admission, dependencies, directories, preparation, task_lifecycle
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.records import GangPhase, JobState, OrderKind, PoolState, StopReason, TaskRecord, TaskState
from batchyard.model.specs.jobs import JobRetry, PoolInfo

# Bounds the work of one step.
_BATCH = 200


class RetryProgress(NamedTuple):
    retried: int
    # Where the next step goes on, if one is needed.
    resume: str | None


def retry_tasks(state: State, job_id: str, retry: JobRetry) -> int:
    """Of the job's other tasks that have not run, only those that wait for these will."""
    job = state.job(job_id)
    chosen = {task.key: task for task in (state.task(job, task_id) for task_id in retry.task_ids or ())}
    has_completed = job.record.state is JobState.COMPLETED
    for task in chosen.values():
        if not (task.state is TaskState.ACTIVE and (has_completed or task.skipped)):
            task_operations.require_failed(task)
    if not chosen:
        return 0
    if all(task.blocked for task in chosen.values()):
        reason = f"The task {next(iter(chosen.values())).id} waits for one that has not succeeded. Retry that too."
        raise BatchError("OperationInvalidForCurrentState", reason)
    _open(state, job, retry)
    if has_completed:
        _skip_others(state, job, set(chosen))
    for task in chosen.values():
        _run_again(state, job, job.tasks.get(task.key, task), retry)
    return len(chosen)


def requeue_task(state: State, job_id: str, task_id: str) -> None:
    """Send a task back to the queue, whether it runs or has ended, and with whatever result. That uses no retry."""
    job = state.job(job_id)
    task, has_completed = state.task(job, task_id), job.record.state is JobState.COMPLETED
    if task.state is TaskState.COMPLETED or has_completed or task.skipped:
        _open(state, job, JobRetry())
        if has_completed:
            _skip_others(state, job, {task.key})
        task, count = job.tasks.get(task.key, task), task.requeue_count + (task.state is TaskState.COMPLETED)
        _run_again(state, job, task, JobRetry())
        task.requeue_count, task.last_requeue_time = count, state.now if count else None
        state.unit_of_work.save(task)
        return
    job_operations.require_unfinished(job)
    if task.state is not TaskState.RUNNING:
        return
    order = job.placed[task.key]
    is_uploading = order.kind is OrderKind.UPLOAD or (task.gang is not None and task.gang.phase is GangPhase.UPLOADING)
    if is_uploading or not task_lifecycle.may_run_again(job, order.stop):
        raise BatchError("OperationInvalidForCurrentState", "The task is ending. Requeue it once it has completed.")
    order.requeues = True
    task_lifecycle.stop(state, order, StopReason.INTERRUPTED)
    state.unit_of_work.save(order)


def retry_all(state: State, job_id: str, retry: JobRetry, after: str) -> RetryProgress:
    """Going by id makes sure that a task which fails again at once is not retried twice."""
    job = state.job(job_id)
    failed = state.unit_of_work.flush().failed_tasks(job.key, _BATCH, after)
    has_completed = job.record.state is JobState.COMPLETED
    has_unrun = not after and job.record.task_counts.active > 0 and (has_completed or job.record.is_partial)
    if not failed and not has_unrun:
        return RetryProgress(0, None)
    _open(state, job, retry)
    unrun = [key for key in job.tasks if has_completed or job.tasks.peek(key).skipped] if has_unrun else []
    # The rest are in the queue already, and a sweep's million go on sharing their records.
    to_change = [job.tasks[key] for key in unrun if (task := job.tasks.peek(key)).skipped or task.tries]
    job.record.is_partial = False
    for task in (*to_change, *failed):
        _run_again(state, job, task, retry)
    return RetryProgress(len(unrun) + len(failed), failed[-1].id.lower() if len(failed) == _BATCH else None)


def _open(state: State, job: Job, retry: JobRetry) -> None:
    run = job.spec.run
    if (owner := state.users[job.record.owner]).is_removed:
        raise BatchError("OperationInvalidForCurrentState", f"The job's owner, {owner.name}, has been removed.")
    if retry.fresh and not job.spec.has_private_directories and run is not None:
        raise PropertyError("fresh", "the job runs in place, so it has no directory to make anew")
    if retry.working_files is not None:
        if run is not None and run.cwd is not None:
            raise PropertyError("workingFiles", "the job runs in place, so nothing is shipped")
        applications.require(state, (retry.working_files,), job.record.owner)
    if run is not None and retry.submitter is not None and run.cwd not in (None, retry.submitter.folder.path):
        raise PropertyError("submitter", "must have been checked for the job's cwd")
    if job.record.state is JobState.COMPLETED:
        _reopen(state, job)
    job_operations.require_unfinished(job)
    default_pool.provide(state, job)
    # The stored environment goes where the check passed, so another user's check must not count.
    if run and run.submitter and retry.submitter and retry.submitter.user == run.submitter.user:
        job.record.spec = replace(job.spec, run=replace(run, submitter=retry.submitter))
    if retry.metadata is not None:
        job.record.spec = replace(job.spec, metadata=retry.metadata)
    if retry.working_files is not None:
        earlier, job.record.spec = job.spec.working_files, replace(job.spec, working_files=retry.working_files)
        applications.release_folder(state, earlier, job.record.owner)
    state.save_and_mark(job)


def _skip_others(state: State, job: Job, chosen: set[int]) -> None:
    job.record.is_partial = True
    for task in job.tasks.values():
        # No task starts before its job's manager.
        if not (task.blocked or task.skipped or task.key in chosen or task.key == job.record.manager):
            dependencies.dequeue(state, job, task)
            task.skipped = True
            job.record.skipped_tasks += 1
            state.unit_of_work.save(task)


def _run_again(state: State, job: Job, task: TaskRecord, retry: JobRetry) -> None:
    if retry.fresh and task.tries:
        directories.begin_afresh(task)
        state.unit_of_work.save(task)
    if task.state is TaskState.COMPLETED:
        task_lifecycle.reactivate(state, job, task)
    elif task.skipped:
        dependencies.dequeue(state, job, task)
        dependencies.enqueue(state, job, task, None)
        state.unit_of_work.save(task)


def _reopen(state: State, job: Job) -> None:
    if job.record.schedule is not None:
        raise BatchError("JobCompleted", "A schedule's job cannot be opened again, as the next may be running.")
    if job.task_orders or any(
        job_node.order or job_node.record.owes_release for job_node in job.open_job_nodes.values()
    ):
        raise BatchError("JobBeingTerminated", "It was ended by force, and its nodes are still winding it up.")
    _provide_pool(state, job)
    record = job.record
    record.end_time = record.terminate_reason = None
    state.open_jobs[job.key] = job
    job_dependencies.index(state, job)
    record.reopened = record.modified = state.now
    job.closing_job_nodes = False
    for job_node in job.job_nodes.values():
        preparation.reopen(state, job_node)
    job_lifecycle.move(state, job, JobState.ACTIVE)
    admission.load_tasks(state, job)


def _provide_pool(state: State, job: Job) -> None:
    pool, auto_pool = state.pool_of(job), job.spec.pool_info.auto_pool_specification
    if pool is not None and pool.record.state is PoolState.ACTIVE:
        auto_pools.wake(state, job.record)
        return
    if default_pool.is_wanted_by(state, job):
        return
    if auto_pool is None:
        raise BatchError("PoolNotFound", f"The job's pool {job.record.pool_id} is gone. Create it again first.")
    if failure := auto_pools.create(state, job.record, auto_pool):
        raise BatchError("OperationInvalidForCurrentState", failure.message)
    # Whoever kept the first pool has deleted it since, and would not know of this one.
    pool_info = PoolInfo(auto_pool_specification=replace(auto_pool, keep_alive=False))
    job.record.spec = replace(job.spec, pool_info=pool_info)
