"""A task's states, and every move between them.

A task is `active` while it waits: for its parents, for room, or as a prefetched task for a slot on its node. Placement
gives it an order, which holds its resources. It is `preparing` if that order must wait for the job's preparation task
or for a private directory on another machine, and `running` from the start of a try to the end of the upload that
follows it. A retry in the same slots is a new try of a task that stays `running`; any other goes back to the queue. It
can be ended in any state, and a completed task that failed can be reactivated.

Two rules hold throughout:

- A task leaves `running` only when its processes are known to be gone, so two copies never run at once. Only a job
  that is ended by force does not wait for that, and its orders keep their resources until then.
- `job.placed` has one order for each task that has any, until the task no longer waits for that order's end.

Only this module writes `task.state`, the job's counts of its tasks, and `job.placed`. Other modules decide what
happens to a task, and call the function for it here.
"""

from collections.abc import Iterable
from enum import StrEnum, auto

from msgspec.structs import replace

from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.state import State, events, queues
from batchyard.core.state.compute import Node
from batchyard.core.state.gang_state import GangState
from batchyard.core.state.work import Gang, Job
from batchyard.core.tasks import dependencies, directories, retention
from batchyard.model import layout, status
from batchyard.model.protocol.messages import Finished, Uploaded
from batchyard.model.records import (
    Failure,
    FileTally,
    JobState,
    MemberRecord,
    OrderKind,
    OrderRecord,
    StopReason,
    TaskRecord,
    TaskState,
    TryRecord,
)
from batchyard.model.replies.events import DELETED
from batchyard.model.replies.status import Result
from batchyard.model.specs.jobs import OnTaskFailure
from batchyard.model.specs.tasks import Dependencies, DependencyAction, ExitOptions, JobAction, TaskSpec

_RECENT_TASKS = 5


class TaskEvent(StrEnum):
    AWAIT_PREPARATION = auto()
    BEGIN_TRY = auto()
    REQUEUE = auto()
    COMPLETE = auto()
    REACTIVATE = auto()


TRANSITIONS: dict[TaskState, dict[TaskEvent, TaskState]] = {
    TaskState.ACTIVE: {
        TaskEvent.AWAIT_PREPARATION: TaskState.PREPARING,
        TaskEvent.BEGIN_TRY: TaskState.RUNNING,
        # A gang can lose its allocations in the step that made them.
        TaskEvent.REQUEUE: TaskState.ACTIVE,
        TaskEvent.COMPLETE: TaskState.COMPLETED,
    },
    TaskState.PREPARING: {
        # A gang waits for each of its nodes.
        TaskEvent.AWAIT_PREPARATION: TaskState.PREPARING,
        TaskEvent.BEGIN_TRY: TaskState.RUNNING,
        TaskEvent.REQUEUE: TaskState.ACTIVE,
        TaskEvent.COMPLETE: TaskState.COMPLETED,
    },
    TaskState.RUNNING: {
        # Between two tries, a gang on several machines waits for its directories to be saved.
        TaskEvent.AWAIT_PREPARATION: TaskState.PREPARING,
        TaskEvent.BEGIN_TRY: TaskState.RUNNING,
        TaskEvent.REQUEUE: TaskState.ACTIVE,
        TaskEvent.COMPLETE: TaskState.COMPLETED,
    },
    TaskState.COMPLETED: {
        TaskEvent.REACTIVATE: TaskState.ACTIVE,
    },
}


def _move(state: State, job: Job, task: TaskRecord, event: TaskEvent) -> None:
    new_state = TRANSITIONS[task.state].get(event)
    assert new_state is not None, f"task {task.id} is {task.state}, and cannot {event}"
    if new_state is not task.state:
        _count(job, task, -1)
        task.previous_state, task.previous_state_time = task.state, task.state_time
        task.state, task.state_time = new_state, state.now
        _count(job, task, +1)
        state.save_and_mark(job)
        events.of_task(state, job, task, new_state)
    state.unit_of_work.save(task)


def _count(job: Job, task: TaskRecord, sign: int) -> None:
    """Add a task to its job's counts, or take it out."""
    if task.state is TaskState.COMPLETED:
        bucket = "failed" if task.failure else "succeeded"
        if task.failure:
            result = status.of_failure(task.failure).result
            job.record.cancelled_tasks += sign * (result is Result.CANCELLED)
            job.record.timed_out_tasks += sign * (result is Result.TIMED_OUT)
    else:
        bucket = "active" if task.state is TaskState.ACTIVE else "running"
        job.record.skipped_tasks += sign * task.skipped
    tasks, slots = job.record.task_counts, job.record.slot_counts
    setattr(tasks, bucket, getattr(tasks, bucket) + sign)
    setattr(slots, bucket, getattr(slots, bucket) + sign * task.slots)


def add(state: State, job: Job, task: TaskRecord, depends_on: Dependencies | None) -> None:
    job.tasks[task.key] = task
    dependencies.enqueue(state, job, task, depends_on)
    _count(job, task, +1)
    state.save_and_mark(job)
    events.of_task(state, job, task, task.state)
    state.unit_of_work.save(task)


def place(job: Job, order: OrderRecord) -> None:
    """From now on the task waits for this order's end."""
    assert order.task not in job.placed, f"{order} is a second order for its task"
    job.placed[order.task] = order


def unplace(job: Job, order: OrderRecord) -> None:
    del job.placed[order.task]


def unplace_all(job: Job) -> None:
    """For a job that is dropped with its tasks."""
    job.placed.clear()


def allocate(state: State, job: Job, task: TaskRecord, node: Node, *, retry: bool = False) -> OrderRecord:
    """Give a task its resources on a node."""
    directory, held = layout.task_directory(job.spec.id, task.id), queues.resources_on(node, job, task)
    order = orders.create(state, OrderKind.TASK, node, directory, job, task=task.key, resources=held, retry=retry)
    place(job, order)
    note_node(state, task, node)
    return order


def note_node(state: State, task: TaskRecord, node: Node) -> None:
    task.pool_id, task.node_id, task.start_time = node.pool.spec.id, node.id, state.now
    if task.key not in node.record.recent_tasks:
        node.record.recent_tasks = (*node.record.recent_tasks, task.key)[-_RECENT_TASKS:]


def await_preparation(state: State, job: Job, task: TaskRecord) -> None:
    _move(state, job, task, TaskEvent.AWAIT_PREPARATION)


def launch(state: State, job: Job, order: OrderRecord) -> None:
    """Begin a try, or have it wait among its job node's orders until its directory has left another machine."""
    task, node = job.tasks[order.task], state.nodes[order.node_id]
    is_ready = directories.gather(state, job, task, [node])
    if isinstance(is_ready, Failure):
        orders.close(state, order)
        unplace(job, order)
        complete(state, job, task, state.unit_of_work.task_spec(task.key), outcomes.unstarted(is_ready, state.now))
    elif is_ready:
        begin_try(state, job, task, [node])
        orders.send(state, order, state.unit_of_work.task_spec(task.key).constraints.max_wall_clock_time)
    else:
        job.job_nodes[node.id].waiting[order.key] = order
        await_preparation(state, job, task)


def begin_try(state: State, job: Job, task: TaskRecord, nodes: Iterable[Node]) -> None:
    task.tries += 1
    task.start_time = state.now
    if job.spec.has_private_directories:
        directories.begin_try(state, task, nodes)
    _move(state, job, task, TaskEvent.BEGIN_TRY)


def end_try(state: State, task: TaskRecord, outcome: Outcome) -> None:
    """A try includes the upload that follows it."""
    assert task.pool_id is not None
    assert task.node_id is not None
    record = TryRecord(
        job=task.job,
        task=task.key,
        number=task.tries,
        pool_id=task.pool_id,
        node_id=task.node_id,
        slots=task.slots,
        start_time=task.start_time or outcome.report.start_time,
        end_time=outcome.report.end_time,
        result=outcome.result,
        exit_code=outcome.report.exit_code,
        failure=outcome.failure,
        stderr_tail=outcome.report.stderr_tail,
        usage=task.try_usage,
    )
    if gang := task.gang:
        record.barriers = tuple(each.at_end_of_attempt() for each in gang.barriers)
        record.members = tuple(_as_ended(member, outcome) for member in gang.members)
        record.culprit, record.stacks = gang.at_fault(outcome.failure), gang.stacks
    task.try_usage = None
    state.unit_of_work.add_try(record)


def _as_ended(member: MemberRecord, outcome: Outcome) -> MemberRecord:
    """A try keeps little of each member, as a large gang may have many. What they wrote is in the logs."""
    run = member.execution and replace(member.execution)
    if run is not None:
        if run.end_time is None:
            outcome.close(run)
        run.failure, run.stderr_tail = run.failure and replace(run.failure, details=()), ""
    return replace(member, execution=run, last_output=None, stacks=None)


def may_run_again(job: Job, stop: StopReason | None) -> bool:
    """Whether this reason to stop leaves room for another try. On Azure a time limit does not."""
    return stop in (None, StopReason.INTERRUPTED) or (stop is StopReason.TIMED_OUT and job.spec.run is not None)


def needs_collecting(job: Job) -> bool:
    return job.spec.has_private_directories and job.record.state is not JobState.DELETING


def note_collected(state: State, job: Job, task: TaskRecord, node: Node, report: Uploaded) -> None:
    """A gang's directories add up."""
    if report.files is not None:
        tally = task.private.tally
        task.change_private(tally=tally + report.files if task.gang and tally else report.files)
        job.record.outputs_version += report.files.outputs + report.files.unstored > 0
    elif report.stopped or report.failure or task.gang:
        note_uncollected(state, job, task)
    if report.is_complete:
        directories.note_stored(task, node)
    elif state.settings.is_elastic and not report.stopped:
        directories.save_from(state, job, task, node)
    state.unit_of_work.save(task)
    state.save_and_mark(job)


def note_uncollected(state: State, job: Job, task: TaskRecord) -> None:
    """The try may be the task's last, and nobody knows what it wrote, so that counts as outputs yet to be fetched."""
    if job.spec.run is not None and needs_collecting(job) and task.state is TaskState.RUNNING:
        task.change_private(tally=replace(task.private.tally or FileTally(), is_behind=True))
        job.record.outputs_version += bool(job.spec.run.outputs)
        state.unit_of_work.save(task)
        state.save_and_mark(job)


def stop(state: State, order: OrderRecord, reason: StopReason) -> None:
    """End a task's order: at once if it is still waiting for preparation, else when the agent reports."""
    job = state.jobs_by_key.get(order.job)
    if job is None or order.stop is StopReason.ABANDONED:
        return
    # The work is done, so only a word about this very task gives up its results.
    if order.kind is OrderKind.UPLOAD and reason not in (StopReason.CANCELLED, StopReason.ABANDONED):
        return
    if order.kind is OrderKind.ALLOCATION and reason is StopReason.CANCELLED:
        _stop_uploads(state, state.gangs[order.task])
    if reason is StopReason.ABANDONED:
        unplace(job, order)
    if order.sent is not None or order.kind is OrderKind.ALLOCATION:
        has_grace = orders.has_grace(state, order) and reason is not StopReason.ABANDONED
        orders.stop(state, order, reason, graceful=has_grace)
        if order.prefetch and reason is StopReason.ABANDONED:
            # It may have started by now, and its task will never lead to that directory.
            orders.issue(state, OrderKind.ERASE, state.nodes[order.node_id], order.directory)
        return
    del job.job_nodes[order.node_id].waiting[order.key]
    order.stop = reason
    orders.close(state, order)
    if reason is StopReason.ABANDONED:
        return
    unplace(job, order)
    task = job.tasks[order.task]
    if reason is StopReason.INTERRUPTED:
        return_to_queue(state, job, task, counted=False)
    else:
        terminate_unstarted(state, job, task)


def _stop_uploads(state: State, gang: Gang) -> None:
    for order in gang.work.values():
        if order.kind is OrderKind.MEMBER_UPLOAD:
            orders.stop(state, order, StopReason.CANCELLED)


def count_usage(state: State, job: Job, task: TaskRecord, node: Node, report: Finished) -> None:
    if (usage := report.usage) is not None:
        task.usage = usage if task.usage is None else task.usage + usage
        task.try_usage = usage if task.try_usage is None else task.try_usage + usage
        job.record.usage += usage
        node.pool.record.usage += usage
        state.unit_of_work.save(task)
        state.save_and_mark(job)
        state.unit_of_work.save(node.pool.record)


def count_retry(state: State, job: Job, task: TaskRecord) -> None:
    job.record.retries += 1
    state.save_and_mark(job)
    task.retry_count += 1
    task.last_retry_time = state.now


def count_run(node: Node, outcome: Outcome) -> None:
    node.record.tasks_run += 1
    node.record.tasks_succeeded += outcome.failure is None


def terminate_unstarted(state: State, job: Job, task: TaskRecord) -> None:
    """It has not exited, so as on Azure it sets off no action on its job."""
    spec = state.unit_of_work.task_spec(task.key)
    complete(state, job, task, spec, outcomes.terminated(state.now), acts_on_job=False)


def complete(
    state: State, job: Job, task: TaskRecord, spec: TaskSpec, outcome: Outcome, *, acts_on_job: bool = True
) -> None:
    if task.state is TaskState.RUNNING:
        end_try(state, task, outcome)
    task.end_time, task.exit_code = outcome.report.end_time, outcome.report.exit_code
    task.failure, task.stderr_tail = outcome.failure, outcome.report.stderr_tail
    task.container = outcome.report.container
    if task.start_time is not None:
        job.record.wait_time += max(task.start_time - task.created, 0)
    if task.gang is not None:
        _end_gang(GangState(state, task), outcome)
    if task.node_id is not None or task.tries:
        retention.retain(state, task, spec.constraints.retention_time)
    _move(state, job, task, TaskEvent.COMPLETE)
    del job.tasks[task.key]
    job.manager_has_ended |= task.key == job.record.manager

    options = outcome.exit_options(spec.exit_conditions) or ExitOptions()
    failed = outcome.failure is not None
    dependency_action = options.dependency_action or (DependencyAction.BLOCK if failed else DependencyAction.SATISFY)
    if job.spec.uses_task_dependencies and dependency_action is DependencyAction.SATISFY:
        dependencies.satisfy(state, job, task)
    if acts_on_job and job.spec.on_task_failure is OnTaskFailure.PERFORM_EXIT_OPTIONS:
        job.actions.add(options.job_action or (JobAction.TERMINATE if failed else JobAction.NONE))


def _end_gang(gang: GangState, outcome: Outcome) -> None:
    """Only a task that is ended by force still has members that run."""
    gang.end()
    for member in gang.members:
        if member.execution is not None and member.execution.end_time is None:
            outcome.close(member.execution)


def _leave_node(state: State, job: Job, task: TaskRecord) -> None:
    """Forget where a task ran. No route leads to its directory on the node afterwards, so that goes too."""
    retention.erase_directory(state, job, task)
    task.pool_id = task.node_id = task.start_time = None
    if task.gang is not None:
        GangState(state, task).forget_attempt()


def return_to_queue(state: State, job: Job, task: TaskRecord, *, counted: bool) -> None:
    if counted:
        task.requeue_count += 1
        task.last_requeue_time = state.now
    note_uncollected(state, job, task)
    if state.settings.is_cluster and task.state is TaskState.RUNNING:
        _save_from_closing_nodes(state, job, task)
    _leave_node(state, job, task)
    _move(state, job, task, TaskEvent.REQUEUE)
    queues.add_ready(job, task)


def _save_from_closing_nodes(state: State, job: Job, task: TaskRecord) -> None:
    """Whoever drains a node may switch its machine off long before the task finds room elsewhere."""
    node_ids = [member.node_id for member in task.gang.members] if task.gang else [task.node_id or ""]
    for node in filter(None, map(state.nodes.get, dict.fromkeys(node_ids))):
        if not node.in_service or state.settings.is_elastic:
            directories.save_from(state, job, task, node)


def reactivate(state: State, job: Job, task: TaskRecord) -> None:
    _leave_node(state, job, task)
    _move(state, job, task, TaskEvent.REACTIVATE)
    task.end_time = task.exit_code = task.failure = task.last_retry_time = task.last_requeue_time = None
    task.retry_count, task.requeue_count, task.stderr_tail, task.cleaned = 0, 0, "", False
    task.container, task.modified = None, state.now
    job.tasks[task.key] = task
    dependencies.enqueue(state, job, task, state.unit_of_work.task_spec(task.key).depends_on)
    state.unit_of_work.save(task)


def delete(state: State, job: Job, task: TaskRecord) -> None:
    if order := job.placed.get(task.key):
        stop(state, order, StopReason.ABANDONED)
    elif task.key in job.tasks:
        dependencies.dequeue(state, job, task)
    job.tasks.pop(task.key, None)
    retention.erase_directory(state, job, task)
    retention.discard_task(state, task, logs=True)
    _count(job, task, -1)
    state.save_and_mark(job)
    state.unit_of_work.delete(task)
    events.of_task(state, job, task, DELETED)
