"""Job preparation and release: what a job does on a node before its first task there, and after its last.

Release runs once wherever preparation ran, however that ended, unless the node has lost its files since.
"""

from msgspec.structs import replace

from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.core.state.work import Job, JobNode
from batchyard.core.tasks import eligibility, retention, task_lifecycle
from batchyard.model import layout
from batchyard.model.protocol.messages import Finished
from batchyard.model.records import (
    Execution,
    JobNodeRecord,
    JobState,
    NodePhase,
    OrderKind,
    OrderRecord,
    Readiness,
    StopReason,
)
from batchyard.model.times import UNLIMITED, Instant, after


def is_done(job: Job, node: Node) -> bool:
    job_node = job.job_nodes.get(node.id)
    return job.spec.job_preparation_task is None or (
        job_node is not None and job_node.record.readiness is Readiness.PREPARED
    )


def begin_if_due(state: State, job: Job, node: Node) -> JobNode:
    job_node = job.job_nodes.get(node.id) or _begin_job_node(state, job, node)
    spec = job.spec.job_preparation_task
    if spec is not None and job_node.record.readiness is Readiness.UNPREPARED:
        job_node.record.readiness = Readiness.PREPARING
        job_node.record.preparation = Execution(start_time=state.now)
        _set_release(state, job_node, None)
        job_node.record.owes_release = True
        _launch(state, job_node, OrderKind.PREPARATION, spec.id, spec.constraints.max_wall_clock_time)
    return job_node


def launch_when_prepared(state: State, job: Job, node: Node, order: OrderRecord) -> None:
    job_node, spec = begin_if_due(state, job, node), job.spec.job_preparation_task
    if spec is not None and spec.wait_for_success and job_node.record.readiness is Readiness.PREPARING:
        job_node.waiting[order.key] = order
        task_lifecycle.await_preparation(state, job, job.tasks[order.task])
    else:
        task_lifecycle.launch(state, job, order)


def index(state: State, job_node: JobNode) -> None:
    node_id = job_node.record.node_id
    job_node.job.job_nodes[node_id] = job_node
    if node := state.nodes.get(node_id):
        job_node.job.open_job_nodes[node_id] = node.job_nodes[job_node.job.key] = job_node


def finish_preparation(state: State, order: OrderRecord, report: Finished) -> None:
    job_node, outcome = _end_order(state, order), Outcome.of(order, report)
    spec, execution = job_node.job.spec.job_preparation_task, job_node.record.preparation
    assert spec is not None
    assert execution is not None
    if order.stop is None and outcome.earns_retry(execution.retry_count, spec.constraints.max_task_retry_count):
        outcomes.count_retry(execution, state.now)
        _launch(state, job_node, OrderKind.PREPARATION, spec.id, spec.constraints.max_wall_clock_time, retry=True)
        return
    outcome.close(execution)
    if outcome.stopped is StopReason.INTERRUPTED:
        job_node.record.readiness = Readiness.UNPREPARED
    else:
        job_node.record.readiness = (
            Readiness.FAILED if outcome.failure and spec.wait_for_success else Readiness.PREPARED
        )
    for allocation in state.nodes[order.node_id].orders.values():
        if allocation.kind is OrderKind.ALLOCATION:
            state.mark_dirty(state.gangs[allocation.task])
    for waiting in list(job_node.waiting.values()):
        if job_node.record.readiness is Readiness.PREPARED:
            task_lifecycle.launch(state, job_node.job, job_node.waiting.pop(waiting.key))
        else:
            task_lifecycle.stop(state, waiting, StopReason.INTERRUPTED)


def finish_release(state: State, order: OrderRecord, report: Finished) -> None:
    job_node, outcome = _end_order(state, order), Outcome.of(order, report)
    assert job_node.record.release is not None
    release = replace(job_node.record.release)
    outcome.close(release)
    _set_release(state, job_node, release)
    if outcome.stopped is not StopReason.INTERRUPTED:
        _end_release(state, job_node)


def after_restart(state: State, node: Node, *, wiped: bool) -> None:
    """Bring a node's job nodes in line with a reboot, or with the loss of its files."""
    for job_node in node.job_nodes.values():
        record, spec = job_node.record, job_node.job.spec.job_preparation_task
        if spec is None:
            state.mark_dirty(job_node)
            continue
        if wiped:
            if record.retained:
                # Its own pool may have been kept for these files.
                state.mark_dirty(job_node.job)
            record.readiness, record.owes_release, record.retained = Readiness.UNPREPARED, False, ()
        elif record.readiness is Readiness.PREPARED and spec.rerun_on_node_reboot_after_success:
            record.readiness = Readiness.UNPREPARED
        state.save_and_mark(job_node)


def reopen(state: State, job_node: JobNode) -> None:
    """The job goes on after its release, so the node needs preparing again."""
    job, record = job_node.job, job_node.record
    state.forget(job_node)
    record.readiness = Readiness.UNPREPARED
    state.save_and_mark(job_node)
    if node := state.nodes.get(record.node_id):
        job.open_job_nodes[node.id] = job_node
        if (release := job.spec.job_release_task) and release.id in record.retained:
            orders.issue(state, OrderKind.ERASE, node, layout.task_directory(job.spec.id, release.id))
            record.retained = tuple(task_id for task_id in record.retained if task_id != release.id)


def reconcile(state: State, job_node: JobNode) -> None:
    """Once the job has ended and its tasks are gone: release the node, and later remove what is left."""
    job, node = job_node.job, state.nodes.get(job_node.record.node_id)
    if job_node.waiting and node is not None:
        _launch_moved(state, job_node, node)
    if not job.closing_job_nodes:
        return
    if job_node.order is not None:
        if job_node.order.kind is OrderKind.PREPARATION:
            orders.stop(state, job_node.order, StopReason.TERMINATED)
    elif node is not None and job_node.record.owes_release:
        _release(state, job_node, node)
    else:
        if job.open_job_nodes.pop(job_node.record.node_id, None):
            state.mark_dirty(job)
        if node is not None:
            _remove_expired(state, job_node, node)


def _launch_moved(state: State, job_node: JobNode, node: Node) -> None:
    """The tasks that waited for their directories go on, unless the node has changed meanwhile."""
    job, spec, readiness = job_node.job, job_node.job.spec.job_preparation_task, job_node.record.readiness
    if spec is not None and spec.wait_for_success and readiness is Readiness.PREPARING:
        return
    is_prepared = spec is None or readiness in (Readiness.PREPARED, Readiness.PREPARING)
    may_start = is_prepared and node.in_service and eligibility.may_start_again(state, job, node)
    for order in list(job_node.waiting.values()):
        if may_start and job.record.state is JobState.ACTIVE:
            task_lifecycle.launch(state, job, job_node.waiting.pop(order.key))
        else:
            task_lifecycle.stop(state, order, StopReason.INTERRUPTED)


def _begin_job_node(state: State, job: Job, node: Node) -> JobNode:
    job_node = JobNode(JobNodeRecord(job=job.key, pool_id=node.pool.spec.id, node_id=node.id), job)
    index(state, job_node)
    state.save_and_mark(job_node)
    return job_node


def _launch(
    state: State, job_node: JobNode, kind: OrderKind, task_id: str, time_limit: str, *, retry: bool = False
) -> None:
    record, directory = job_node.record, layout.task_directory(job_node.job.spec.id, task_id)
    if task_id not in record.retained:
        record.retained += (task_id,)
    job_node.order = orders.create(state, kind, state.nodes[record.node_id], directory, job_node.job, retry=retry)
    orders.send(state, job_node.order, time_limit)
    state.save_and_mark(job_node)


def _end_order(state: State, order: OrderRecord) -> JobNode:
    job_node = state.jobs_by_key[order.job].job_nodes[order.node_id]
    job_node.order = None
    state.save_and_mark(job_node)
    return job_node


def _release(state: State, job_node: JobNode, node: Node) -> None:
    """A node that is restarting is left alone; its job nodes are reconciled when it is back."""
    spec, phase = job_node.job.spec.job_release_task, node.record.phase
    is_down = phase in (NodePhase.BROKEN, NodePhase.DEALLOCATED) or node.machine.record.lost or node.record.is_replaced
    if spec is None or is_down:
        _end_release(state, job_node)
    elif phase in (NodePhase.UP, NodePhase.START_TASK_FAILED) and node.lets_work_finish and not state.paused:
        _set_release(state, job_node, Execution(start_time=state.now))
        _launch(state, job_node, OrderKind.RELEASE, spec.id, spec.max_wall_clock_time)


def _set_release(state: State, job_node: JobNode, release: Execution | None) -> None:
    before, job_node.record.release = job_node.record.release, release
    if change := bool(release and release.failure) - bool(before and before.failure):
        job_node.job.record.failed_releases += change
        state.save_and_mark(job_node.job)


def _end_release(state: State, job_node: JobNode) -> None:
    """What preparation left running may serve the release task, so it is ended only now."""
    job_node.record.owes_release = False
    state.save_and_mark(job_node)
    node, directory = state.nodes[job_node.record.node_id], layout.job_directory(job_node.job.spec.id)
    orders.issue(state, OrderKind.SWEEP, node, directory, job_node.job)


def _remove_expired(state: State, job_node: JobNode, node: Node) -> None:
    expiries = {task_id: _expiry(job_node, task_id) for task_id in job_node.record.retained}
    kept = {task_id: expiry for task_id, expiry in expiries.items() if expiry > state.now}
    state.timers.set(job_node, min(kept.values(), default=UNLIMITED))
    for task_id in expiries:
        if task_id not in kept:
            orders.issue(state, OrderKind.ERASE, node, layout.task_directory(job_node.job.spec.id, task_id))
            job_node.record.retained = tuple(kept)
            state.save_and_mark(job_node)
    if expiries and not kept and not job_node.job.retains_files:
        if job_node.job.spec.run is None:
            retention.discard_preparation(state, job_node.job)
        # Its own pool may have been kept for these.
        state.save_and_mark(job_node.job)


def retained_until(job_node: JobNode) -> Instant:
    return max((_expiry(job_node, task_id) for task_id in job_node.record.retained), default=0)


def _expiry(job_node: JobNode, task_id: str) -> Instant:
    preparation, release = job_node.job.spec.job_preparation_task, job_node.job.spec.job_release_task
    assert preparation is not None
    if release is not None and task_id == release.id:
        execution, retention_time = job_node.record.release, release.retention_time
    else:
        execution, retention_time = job_node.record.preparation, preparation.constraints.retention_time
    assert execution is not None
    return after(execution.end_time or execution.start_time, retention_time)
