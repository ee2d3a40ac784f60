"""Job preparation and release: what a job does on a node before its first task there, and after its last.

Release runs once wherever preparation ran, however that ended, unless the node has lost its files since.
"""

from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.state import State
from batchyard.core.state.entities import Job, Node, Visit
from batchyard.core.tasks import retention, task_lifecycle
from batchyard.model import layout
from batchyard.model.protocol.messages import Finished
from batchyard.model.records import (
    Execution,
    NodePhase,
    OrderKind,
    OrderRecord,
    Readiness,
    StopReason,
    TaskState,
    VisitRecord,
)
from batchyard.model.times import UNLIMITED, Instant, after


def is_done(job: Job, node: Node) -> bool:
    visit = job.visits.get(node.id)
    return job.spec.job_preparation_task is None or (visit is not None and visit.record.readiness is Readiness.PREPARED)


def begin_if_due(state: State, job: Job, node: Node) -> Visit:
    visit = job.visits.get(node.id) or _begin_visit(state, job, node)
    spec = job.spec.job_preparation_task
    if spec is not None and visit.record.readiness is Readiness.UNPREPARED:
        visit.record.readiness = Readiness.PREPARING
        visit.record.preparation, visit.record.release = Execution(start_time=state.now), None
        visit.record.owes_release = True
        _launch(state, visit, OrderKind.PREPARATION, spec.id, spec.constraints.max_wall_clock_time)
    return visit


def launch_when_prepared(state: State, job: Job, node: Node, order: OrderRecord) -> None:
    visit, spec = begin_if_due(state, job, node), job.spec.job_preparation_task
    if spec is not None and spec.wait_for_success and visit.record.readiness is Readiness.PREPARING:
        visit.waiting[order.key] = order
        task_lifecycle.move(state, job, job.tasks[order.task], TaskState.PREPARING)
    else:
        task_lifecycle.launch(state, job, order)


def index(state: State, visit: Visit) -> None:
    node_id = visit.record.node_id
    visit.job.visits[node_id] = visit
    if node := state.nodes.get(node_id):
        visit.job.open_visits[node_id] = node.visits[visit.job.key] = visit


def finish_preparation(state: State, order: OrderRecord, report: Finished) -> None:
    visit, outcome = _end_order(state, order), Outcome.of(order, report)
    spec, execution = visit.job.spec.job_preparation_task, visit.record.preparation
    assert spec is not None
    assert execution is not None
    if order.stop is None and outcome.earns_retry(execution.retry_count, spec.constraints.max_task_retry_count):
        outcomes.count_retry(execution, state.now)
        _launch(state, visit, OrderKind.PREPARATION, spec.id, spec.constraints.max_wall_clock_time, retry=True)
        return
    outcome.close(execution)
    if outcome.stopped is StopReason.INTERRUPTED:
        visit.record.readiness = Readiness.UNPREPARED
    else:
        visit.record.readiness = Readiness.FAILED if outcome.failure and spec.wait_for_success else Readiness.PREPARED
    for seat in state.nodes[order.node_id].orders.values():
        if seat.kind is OrderKind.SEAT:
            state.review(state.gangs[seat.task])
    for waiting in list(visit.waiting.values()):
        if visit.record.readiness is Readiness.PREPARED:
            task_lifecycle.launch(state, visit.job, visit.waiting.pop(waiting.key))
        else:
            task_lifecycle.stop(state, waiting, StopReason.INTERRUPTED)


def finish_release(state: State, order: OrderRecord, report: Finished) -> None:
    visit, outcome = _end_order(state, order), Outcome.of(order, report)
    assert visit.record.release is not None
    outcome.close(visit.record.release)
    if outcome.stopped is not StopReason.INTERRUPTED:
        _settle_debt(state, visit)


def after_restart(state: State, node: Node, *, wiped: bool) -> None:
    """Bring a node's visits in line with a reboot, or with the loss of its files."""
    for visit in node.visits.values():
        record, spec = visit.record, visit.job.spec.job_preparation_task
        if spec is None:
            state.review(visit)
            continue
        if wiped:
            record.readiness, record.owes_release, record.retained = Readiness.UNPREPARED, False, ()
        elif record.readiness is Readiness.PREPARED and spec.rerun_on_node_reboot_after_success:
            record.readiness = Readiness.UNPREPARED
        state.save_visit(visit)


def reopen(state: State, visit: Visit) -> None:
    """The job goes on after its release, so the node needs preparing again."""
    job, record = visit.job, visit.record
    state.forget(visit)
    record.readiness = Readiness.UNPREPARED
    state.save_visit(visit)
    if node := state.nodes.get(record.node_id):
        job.open_visits[node.id] = visit
        if (release := job.spec.job_release_task) and release.id in record.retained:
            orders.issue(state, OrderKind.ERASE, node, layout.task_directory(job.spec.id, release.id))
            record.retained = tuple(task_id for task_id in record.retained if task_id != release.id)


def review(state: State, visit: Visit) -> None:
    """Once the job has ended and its tasks are gone: release the node, and later remove what is left."""
    job, node = visit.job, state.nodes.get(visit.record.node_id)
    if not job.closing_visits:
        return
    if visit.order is not None:
        if visit.order.kind is OrderKind.PREPARATION:
            orders.stop(state, visit.order, StopReason.TERMINATED)
    elif node is not None and visit.record.owes_release:
        _release(state, visit, node)
    else:
        if job.open_visits.pop(visit.record.node_id, None):
            state.review(job)
        if node is not None:
            _remove_expired(state, visit, node)


def _begin_visit(state: State, job: Job, node: Node) -> Visit:
    visit = Visit(VisitRecord(job=job.key, pool_id=node.pool.spec.id, node_id=node.id), job)
    index(state, visit)
    state.save_visit(visit)
    return visit


def _launch(state: State, visit: Visit, kind: OrderKind, task_id: str, time_limit: str, *, retry: bool = False) -> None:
    record, directory = visit.record, layout.task_directory(visit.job.spec.id, task_id)
    if task_id not in record.retained:
        record.retained += (task_id,)
    visit.order = orders.create(state, kind, state.nodes[record.node_id], directory, visit.job, retry=retry)
    orders.send(state, visit.order, time_limit)
    state.save_visit(visit)


def _end_order(state: State, order: OrderRecord) -> Visit:
    visit = state.jobs_by_key[order.job].visits[order.node_id]
    visit.order = None
    state.save_visit(visit)
    return visit


def _release(state: State, visit: Visit, node: Node) -> None:
    """A node that is restarting is left alone; its visits are reviewed when it is back."""
    spec, phase = visit.job.spec.job_release_task, node.record.phase
    if spec is None or phase in (NodePhase.BROKEN, NodePhase.DEALLOCATED):
        _settle_debt(state, visit)
    elif phase in (NodePhase.UP, NodePhase.START_TASK_FAILED) and node.lets_work_finish and not state.paused:
        visit.record.release = Execution(start_time=state.now)
        _launch(state, visit, OrderKind.RELEASE, spec.id, spec.max_wall_clock_time)


def _settle_debt(state: State, visit: Visit) -> None:
    """What preparation left running may serve the release task, so it is ended only now."""
    visit.record.owes_release = False
    state.save_visit(visit)
    node, directory = state.nodes[visit.record.node_id], layout.job_directory(visit.job.spec.id)
    orders.issue(state, OrderKind.SWEEP, node, directory, visit.job)


def _remove_expired(state: State, visit: Visit, node: Node) -> None:
    expiries = {task_id: _expiry(visit, task_id) for task_id in visit.record.retained}
    kept = {task_id: expiry for task_id, expiry in expiries.items() if expiry > state.now}
    state.timers.set(visit, min(kept.values(), default=UNLIMITED))
    for task_id in expiries:
        if task_id not in kept:
            orders.issue(state, OrderKind.ERASE, node, layout.task_directory(visit.job.spec.id, task_id))
            visit.record.retained = tuple(kept)
            state.save_visit(visit)
    if expiries and not kept and not visit.job.retains_files:
        if visit.job.spec.run is None:
            retention.discard_preparation(state, visit.job)
        # Its own pool may have been kept for these.
        state.save_job(visit.job)


def _expiry(visit: Visit, task_id: str) -> Instant:
    preparation, release = visit.job.spec.job_preparation_task, visit.job.spec.job_release_task
    assert preparation is not None
    if release is not None and task_id == release.id:
        execution, retention_time = visit.record.release, release.retention_time
    else:
        execution, retention_time = visit.record.preparation, preparation.constraints.retention_time
    assert execution is not None
    return after(execution.end_time or execution.start_time, retention_time)
