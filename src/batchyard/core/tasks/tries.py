"""What follows a try of an ordinary task: another try, the upload of its files, or its result."""

from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.core.tasks import capacity, directories, eligibility, prefetch, task_lifecycle
from batchyard.model.protocol.messages import Finished, Parcel, Store, Uploaded
from batchyard.model.records import Execution, JobState, Need, OrderKind, OrderRecord, StopReason, TaskRecord
from batchyard.model.resources import Resources
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import UNLIMITED_TEXT


def finish(state: State, order: OrderRecord, report: Finished) -> None:
    job, node = state.jobs_by_key[order.job], state.nodes[order.node_id]
    task_lifecycle.unplace(job, order)
    task, outcome = job.tasks[order.task], Outcome.of(order, report)
    spec, may_rerun = state.unit_of_work.task_spec(task.key), task_lifecycle.may_run_again(job, order.stop)
    task_lifecycle.count_usage(state, job, task, node, report)
    task.start_time = report.start_time
    if report.left_nothing:
        directories.note_stored(task, node)
    if order.is_requeued:
        outcome = outcomes.requeued(outcome)
    if outcome.stopped is StopReason.INTERRUPTED:
        if node.machine.record.lost:
            outcome = outcomes.lost_with_machine(outcome, directories.host_of(node.machine))
        task_lifecycle.end_try(state, task, outcome)
        task_lifecycle.return_to_queue(state, job, task, counted=True)
    elif may_rerun and task.memory and (memory := _more_memory(state, job, task, spec, outcome)):
        task_lifecycle.end_try(state, task, outcome)
        # What it needs beyond its present room may be kept for another, so it queues.
        task.memory = memory
        task_lifecycle.return_to_queue(state, job, task, counted=True)
    elif may_rerun and outcome.earns_retry(task.retry_count, spec.constraints.max_task_retry_count):
        task_lifecycle.end_try(state, task, outcome)
        task_lifecycle.count_retry(state, job, task)
        has_room = node.in_service and task.resources.shared.fits(node.machine.free)
        has_room = has_room and eligibility.may_start_again(state, job, node)
        # What is found stopped when an agent returns may have ended in a reboot, which the node has yet to show.
        has_room = has_room and (node.machine.connected or not report.stopped)
        # Endless retries must not hold up a drain, so there the next try queues like any other task.
        if order.stop is not StopReason.INTERRUPTED and has_room and job.record.state is JobState.ACTIVE:
            task_lifecycle.launch(state, job, task_lifecycle.allocate(state, job, task, node, retry=True))
        else:
            task_lifecycle.return_to_queue(state, job, task, counted=False)
    else:
        # To run again for its files' sake would give a task more time than its limit and its retries allow.
        may_rerun &= order.stop is not StopReason.TIMED_OUT
        if report.exit_code is not None and spec.outputs_due(succeeded=outcome.failure is None):
            _upload(state, job, order, outcome, may_rerun=may_rerun, collects=False)
        elif task_lifecycle.needs_collecting(job) and not (report.left_nothing and job.may_skip_collecting(task)):
            _collect(state, job, order, outcome, report, may_rerun=may_rerun)
        else:
            _complete(state, job, order, outcome)


def _collect(
    state: State, job: Job, ended: OrderRecord, outcome: Outcome, report: Finished, *, may_rerun: bool
) -> None:
    if (parcel := report.parcel) is None or parcel.delivery is not None:
        is_brief = parcel is not None and prefetch.may_store_without_slot(job, state.nodes[ended.node_id])
        has_slots = report.successor is None and not is_brief
        _upload(state, job, ended, outcome, may_rerun=may_rerun, collects=True, has_slots=has_slots, parcel=parcel)
        return
    collected = parcel.answer(ended.key, report.end_time)
    task_lifecycle.note_collected(state, job, job.tasks[ended.task], state.nodes[ended.node_id], collected)
    _complete(state, job, ended, outcome)


def give_up(state: State, order: OrderRecord, report: Finished) -> None:
    """End a task whose try or upload cannot be recorded, by the fewest steps. It is not retried, as it has run."""
    job = state.jobs_by_key[order.job]
    task_lifecycle.unplace(job, order)
    task_lifecycle.note_uncollected(state, job, job.tasks[order.task])
    _complete(state, job, order, Outcome(report, report.failure, None))


def _more_memory(state: State, job: Job, task: TaskRecord, spec: TaskSpec, outcome: Outcome) -> int:
    """What the next try gets, if this one ran out and its range allows more. Otherwise 0."""
    if not capacity.ran_out_of_memory(outcome.failure):
        return 0
    needs = capacity.with_more_memory(state, job, (Need.of(1, task.resources),), 0, spec.memory_range().most)
    return needs[0].memory if needs else 0


def finish_upload(state: State, order: OrderRecord, report: Uploaded) -> None:
    job, outcome = state.jobs_by_key[order.job], Outcome.before_upload(order)
    task_lifecycle.unplace(job, order)
    if report.stopped and order.stop is None:
        # It was cut short unasked, or its parcel could not be stored. The files are still there.
        _upload(state, job, order, outcome, may_rerun=order.may_rerun, collects=order.collects)
    elif report.stopped and order.stop is StopReason.INTERRUPTED:
        _lose_files(state, job, order, outcome, may_rerun=order.may_rerun)
    else:
        outcome = outcome.after_upload(outcomes.failure_of(order, report), report.end_time)
        if order.collects:
            task_lifecycle.note_collected(state, job, job.tasks[order.task], state.nodes[order.node_id], report)
        elif not (order.left_nothing and job.may_skip_collecting(job.tasks[order.task])):
            if task_lifecycle.needs_collecting(job) and order.stop is None:
                _upload(state, job, order, outcome, may_rerun=order.may_rerun, collects=True)
                return
            task_lifecycle.note_uncollected(state, job, job.tasks[order.task])
        _complete(state, job, order, outcome)


def _upload(
    state: State,
    job: Job,
    ended: OrderRecord,
    outcome: Outcome,
    *,
    may_rerun: bool,
    collects: bool,
    has_slots: bool = True,
    parcel: Parcel | None = None,
) -> None:
    """Without `has_slots`, they go to the next task."""
    node = state.nodes[ended.node_id]
    if node.is_clearing:
        _lose_files(state, job, ended, outcome, may_rerun=may_rerun)
        return
    held = Resources(ended.slots if has_slots else 0)
    order = orders.create(state, OrderKind.UPLOAD, node, ended.directory, job, task=ended.task, resources=held)
    order.run, order.run_stopped = Execution(start_time=outcome.report.start_time), outcome.stopped
    order.may_rerun, order.collects, order.upload_failed = may_rerun, collects, outcome.upload_failed
    order.left_nothing = ended.left_nothing or outcome.report.left_nothing
    outcome.close(order.run)
    task_lifecycle.place(job, order)
    state.unit_of_work.save(job.tasks[ended.task])
    if parcel is None:
        orders.send(state, order)
        return
    # The order is that of a Collect, which is what the agent gets if it says Hello before the parcel is stored.
    orders.start_clock(state, order, UNLIMITED_TEXT)
    folder, task_id = job.record.outputs_folder, job.tasks[ended.task].id
    orders.tell_agent(state, order, Store(order=order.key, outputs_folder=folder, task_id=task_id, parcel=parcel))


def _lose_files(state: State, job: Job, ended: OrderRecord, outcome: Outcome, *, may_rerun: bool) -> None:
    if may_rerun and not job.has_ended:
        task_lifecycle.end_try(state, job.tasks[ended.task], outcomes.stopped(outcome.report, StopReason.INTERRUPTED))
        task_lifecycle.return_to_queue(state, job, job.tasks[ended.task], counted=True)
    else:
        task_lifecycle.note_uncollected(state, job, job.tasks[ended.task])
        _complete(state, job, ended, outcome.after_upload(outcomes.files_lost(ended.node_id), state.now))


def _complete(state: State, job: Job, ended: OrderRecord, outcome: Outcome) -> None:
    task_lifecycle.count_run(state.nodes[ended.node_id], outcome)
    task_lifecycle.complete(state, job, job.tasks[ended.task], state.unit_of_work.task_spec(ended.task), outcome)
