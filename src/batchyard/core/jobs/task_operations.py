"""What clients can do to tasks."""

from batchyard.core.jobs import job_lifecycle, job_operations
from batchyard.core.orders import orders
from batchyard.core.state import State, queues
from batchyard.core.state.work import Job
from batchyard.core.tasks import admission, dependencies, task_lifecycle
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError
from batchyard.model.records import JobState, StopReason, TaskRecord, TaskState
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import Instant


def add_task(state: State, job_id: str, spec: TaskSpec) -> Instant:
    (result,) = add_tasks(state, job_id, [spec])
    if isinstance(result, BatchError):
        raise result
    return result


def add_tasks(state: State, job_id: str, specs: list[TaskSpec]) -> list[Instant | BatchError]:
    job = state.job(job_id)
    job_operations.require_unfinished(job)
    taken = state.unit_of_work.flush().taken_ids(job.key, [spec.id for spec in specs])
    results: list[Instant | BatchError] = []
    added = []
    for spec in specs:
        try:
            if spec.id.lower() in taken:
                raise BatchError("TaskExists")
            spec.check_for(job.spec)
            admission.require_allowed(state, job, spec)
            admission.require_fit(state, job, spec)
        except BatchError as error:
            results.append(error)
        else:
            taken.add(spec.id.lower())
            added.append(admission.admit(state, job, spec))
            job_lifecycle.expect_more_tasks(state, job)
            results.append(state.now)
    job.tasks.pack(added)
    return results


def update_task(state: State, job_id: str, task_id: str, constraints: TaskConstraints, when: Conditions) -> Instant:
    job, task = _unfinished_task(state, job_id, task_id, when)
    is_ready = task.key not in job.placed and not task.blocked and not task.skipped
    # Its time limit decides which line it waits in.
    if is_ready:
        queues.remove_ready(job, task)
    admission.store_spec(state, job, task, state.unit_of_work.task_spec(task.key), constraints)
    if is_ready:
        queues.add_ready(job, task)
    elif order := job.placed.get(task.key):
        orders.limit(state, order, constraints.max_wall_clock_time)
    state.mark_dirty(job)
    if job.pool_name in state.reservations:
        state.mark_to_fill(job.pool_name)
    return _touch(state, task)


def terminate_task(state: State, job_id: str, task_id: str, when: Conditions) -> Instant:
    job, task = _unfinished_task(state, job_id, task_id, when)
    if order := job.placed.get(task.key):
        task_lifecycle.stop(state, order, StopReason.CANCELLED)
    else:
        dependencies.dequeue(state, job, task)
        task_lifecycle.terminate_unstarted(state, job, task)
    return _touch(state, task)


def reactivate_task(state: State, job_id: str, task_id: str, when: Conditions) -> Instant:
    job, task = _task(state, job_id, task_id, when)
    job_operations.require_unfinished(job)
    require_failed(task)
    task_lifecycle.reactivate(state, job, task)
    return state.now


def require_failed(task: TaskRecord) -> None:
    if task.state is not TaskState.COMPLETED:
        raise BatchError("TaskNotCompleted")
    if task.failure is None:
        raise BatchError("TaskSucceeded")


def delete_task(state: State, job_id: str, task_id: str, when: Conditions) -> None:
    job, task = _task(state, job_id, task_id, when)
    if job.record.state is JobState.DELETING:
        raise BatchError("JobBeingDeleted")
    task_lifecycle.delete(state, job, task)


def _task(state: State, job_id: str, task_id: str, when: Conditions) -> tuple[Job, TaskRecord]:
    job = state.job(job_id)
    task = state.task(job, task_id)
    when.check_write(task.modified)
    return job, task


def _unfinished_task(state: State, job_id: str, task_id: str, when: Conditions) -> tuple[Job, TaskRecord]:
    job, task = _task(state, job_id, task_id, when)
    if task.state is TaskState.COMPLETED:
        raise BatchError("TaskCompleted")
    job_operations.require_unfinished(job)
    return job, task


def _touch(state: State, task: TaskRecord) -> Instant:
    task.modified = state.now
    state.unit_of_work.save(task)
    return state.now
