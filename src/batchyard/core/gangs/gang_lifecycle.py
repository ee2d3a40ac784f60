"""Drives a gang through the phases of state/gang_state.py, and issues the orders that each phase needs.

A multi-instance task is a gang with one more phase and no coordination service.

Its allocations hold all its slots from placement until the last of its processes is gone, so it is never there in part.
Whoever wants it stopped marks an allocation; reconciling the gang does the rest.
"""

from batchyard.core.gangs import members, root_cause, stalls
from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.core.state.work import Gang, Job
from batchyard.core.tasks import capacity, directories, eligibility, preparation, task_lifecycle
from batchyard.model import layout
from batchyard.model.records import (
    Failure,
    GangPhase,
    JobState,
    MemberRecord,
    Need,
    OrderKind,
    Readiness,
    StopReason,
    TaskRecord,
)
from batchyard.model.times import SECOND, UNLIMITED, UNLIMITED_TEXT

# Members that are told of a failure have this long to report it in their own output, and exit.
WARNING_TIME = 1 * SECOND


def allocate(state: State, job: Job, task: TaskRecord, nodes: list[Node], slots: dict[Node, int]) -> None:
    """`slots` are the most that it may take of each node."""
    assert task.gang is not None
    allocations, left = [], dict(slots)
    for rank, (asked, node) in enumerate(zip(task.gang.resources_by_rank, nodes, strict=True)):
        directory = layout.member_directory(job.spec.id, task.id, rank)
        # An oversubscribed gang's last members hold no slots.
        held = asked.with_slots(min(asked.slots, left[node]))
        left[node] -= held.slots
        allocations.append(
            orders.create(state, OrderKind.ALLOCATION, node, directory, job, task=task.key, rank=rank, resources=held)
        )
        preparation.begin_if_due(state, job, node)
    task_lifecycle.place(job, allocations[0])
    task_lifecycle.note_node(state, task, nodes[0])
    _await_preparation(_renew(state, task, retry=False))


def reconcile(state: State, gang: Gang) -> None:
    stop = gang.stop
    if stop is StopReason.ABANDONED:
        _abandon(state, gang)
        return
    attempt = Attempt.of(state, gang.task)
    state.timers.cancel(gang)
    if attempt.record.phase is GangPhase.PREPARING:
        if stop is None:
            _await_preparation(attempt)
        else:
            _conclude(attempt, stop)
        return
    if attempt.is_live:
        _watch(attempt, stop)
    members.tell_coordinator(attempt)
    if not attempt.is_live:
        _wind_down(attempt, stop)


def _renew(state: State, task: TaskRecord, *, retry: bool, previous_failure: Failure | None = None) -> Attempt:
    attempt = Attempt.of(state, task.key)
    records = (
        MemberRecord(node_id=each.node_id, address=state.nodes[each.node_id].record.address, gpus=each.gpus)
        for each in attempt.gang.allocations.values()
    )
    attempt.prepare(records, retry=retry, previous_failure=previous_failure)
    return attempt


def _await_preparation(attempt: Attempt) -> None:
    state, job, spec = attempt.state, attempt.job, attempt.job.spec.job_preparation_task
    awaited = attempt.ranks_by_node if spec is not None and spec.wait_for_success else {}
    readiness = {job.job_nodes[node.id].record.readiness for node in awaited}
    if state.paused or any(node.machine.record.lost for node in attempt.ranks_by_node):
        _conclude(attempt, StopReason.INTERRUPTED)
    elif readiness <= {Readiness.PREPARED}:
        _begin(attempt)
    elif readiness <= {Readiness.PREPARED, Readiness.PREPARING}:
        task_lifecycle.await_preparation(state, job, attempt.task)
    else:
        _conclude(attempt, StopReason.INTERRUPTED)


def _begin(attempt: Attempt) -> None:
    state, task = attempt.state, attempt.task
    is_ready = directories.gather(state, attempt.job, task, attempt.ranks_by_node)
    if is_ready is not True:
        task_lifecycle.note_uncollected(state, attempt.job, task)
        task_lifecycle.await_preparation(state, attempt.job, task)
        if isinstance(is_ready, Failure):
            attempt.fail(is_ready)
            _conclude(attempt, StopReason.TERMINATED)
        return
    attempt.begin_attempt()
    task_lifecycle.begin_try(state, attempt.job, task, attempt.ranks_by_node)
    orders.start_clock(state, attempt.gang.first_allocation, attempt.spec.constraints.max_wall_clock_time)
    members.order_on_each_node(attempt, OrderKind.PORTS)


def _watch(attempt: Attempt, stop: StopReason | None) -> None:
    record = attempt.record
    stall_due = stalls.reconcile(attempt) if record.phase is GangPhase.RUNNING else UNLIMITED
    verdict_due = root_cause.reconcile(attempt, may_wait=stop is None)
    if record.verdict is not None or record.lost is not None:
        _stop_clock(attempt)
        attempt.warn(attempt.state.now + (WARNING_TIME if attempt.spec.gang else 0))
    elif record.succeeded or stop is not None:
        _stop_clock(attempt)
        attempt.enter(GangPhase.STOPPING)
    elif record.phase is GangPhase.RUNNING or attempt.gang.work or record.suspects:
        attempt.state.timers.set(attempt.gang, min(stall_due, verdict_due))
    else:
        _launch_next(attempt)


def _launch_next(attempt: Attempt) -> None:
    everyone = range(len(attempt.members))
    if attempt.spec.gang is not None:
        attempt.enter(GangPhase.RUNNING)
        members.launch_coordinator(attempt)
        members.launch(attempt, everyone)
        attempt.state.timers.set(attempt.gang, stalls.reconcile(attempt))
    elif attempt.record.phase is GangPhase.FINDING_PORTS:
        attempt.enter(GangPhase.COORDINATING)
        members.launch(attempt, everyone)
    else:
        attempt.enter(GangPhase.RUNNING)
        members.launch(attempt, [0])


def _stop_clock(attempt: Attempt) -> None:
    orders.limit(attempt.state, attempt.gang.first_allocation, UNLIMITED_TEXT)


def _wind_down(attempt: Attempt, stop: StopReason | None) -> None:
    state, record, work = attempt.state, attempt.record, attempt.gang.work.values()
    alive = [order for order in work if order.kind is OrderKind.MEMBER]
    if record.phase is GangPhase.WARNING:
        assert record.due is not None
        if alive and state.now < record.due:
            state.timers.set(attempt.gang, record.due)
            return
        attempt.enter(GangPhase.STOPPING)
    if record.phase is GangPhase.STOPPING:
        reason, graceful = stop or StopReason.TERMINATED, attempt.is_preempted and bool(alive)
        savers = [order for order in alive if graceful and not attempt.stops_last(order.rank)]
        # The coordination service goes last, as a member that loses it may abort before it has saved its work.
        for order in savers or alive or list(work):
            orders.stop(state, order, reason, graceful=graceful)
        if not work:
            attempt.enter(GangPhase.SWEEPING)
            members.order_on_each_node(attempt, OrderKind.SWEEP)
    elif not work:
        _conclude(attempt, stop)


def _conclude(attempt: Attempt, stop: StopReason | None) -> None:
    state, job, task, record = attempt.state, attempt.job, attempt.task, attempt.record
    has_begun, nodes = record.phase is not GangPhase.PREPARING, list(attempt.ranks_by_node)
    outcome = root_cause.outcome(attempt, stop)
    is_requeued = attempt.gang.first_allocation.is_requeued
    if is_requeued:
        outcome = outcomes.requeued(outcome)
    retries = attempt.spec.constraints.max_task_retry_count
    has_failed = outcome.stopped is StopReason.TIMED_OUT or (root_cause.deserves_retry(attempt) and not is_requeued)
    may_go_on = task_lifecycle.may_run_again(job, stop) and record.phase is not GangPhase.UPLOADING
    larger = _with_more_memory(attempt) if may_go_on and capacity.ran_out_of_memory(outcome.failure) else None
    is_retried = may_go_on and has_failed and not larger and outcomes.has_retry_left(task.retry_count, retries)
    is_final = not (is_retried or larger) and outcome.stopped is not StopReason.INTERRUPTED
    if has_begun and not is_final:
        task_lifecycle.end_try(state, task, outcome)
    if is_retried:
        task_lifecycle.count_retry(state, job, task)
        may_stay = all(node.in_service and eligibility.may_start_again(state, job, node) for node in nodes)
        if stop is None and job.record.state is JobState.ACTIVE and may_stay:
            _begin(_renew(state, task, retry=True, previous_failure=outcome.failure))
            return
    if is_final and has_begun and members.upload(attempt):
        attempt.enter(GangPhase.UPLOADING)
        return
    attempt.enter(None)
    task_lifecycle.unplace(job, attempt.gang.first_allocation)
    _leave_allocations(state, attempt.gang)
    if larger:
        attempt.resize(larger)
    if not is_final:
        task_lifecycle.return_to_queue(state, job, task, counted=has_begun and not is_retried)
        return
    outcome = outcome.after_upload(record.upload_failure, state.now)
    for node in nodes if has_begun else ():
        task_lifecycle.count_run(node, outcome)
    task_lifecycle.complete(state, job, task, attempt.spec, outcome)


def _with_more_memory(attempt: Attempt) -> tuple[Need, ...] | None:
    """For the whole role of the member that ran out, as its peers do the same work."""
    role, spec = attempt.parts[attempt.record.culprit or 0].role, attempt.spec
    position = spec.gang.roles.index(role) if spec.gang else 0
    most = spec.memory_range(role).most
    return capacity.with_more_memory(attempt.state, attempt.job, attempt.record.needs, position, most)


def _abandon(state: State, gang: Gang) -> None:
    """Its task may be gone, and its id in use again, so all that touches its directory is ordered at once."""
    if not gang.cleanup_ordered:
        gang.cleanup_ordered = True
        state.timers.cancel(gang)
        for order in gang.work.values():
            if order.kind is not OrderKind.SWEEP:
                orders.stop(state, order, StopReason.ABANDONED)
        directory, job = gang.first_allocation.directory.rpartition("/")[0], state.jobs_by_key.get(gang.job)
        for node_id in dict.fromkeys(allocation.node_id for allocation in gang.allocations.values()):
            orders.send(
                state, orders.create(state, OrderKind.SWEEP, state.nodes[node_id], directory, job, task=gang.task)
            )
    if not gang.work:
        _leave_allocations(state, gang)


def _leave_allocations(state: State, gang: Gang) -> None:
    for order in list(gang.allocations.values()):
        orders.close(state, order)
    del state.gangs[gang.task]
    state.forget(gang)
