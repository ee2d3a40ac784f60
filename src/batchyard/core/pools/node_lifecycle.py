"""A node's way from boot to removal.

booting -> start task -> up -> (drains) -> clearing -> booting again, deallocated, preempted, or gone

A node whose machine is lost goes back to booting, and stays there until the machine returns.
"""

from batchyard.core.account import applications
from batchyard.core.orders import orders
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.pools import start_tasks
from batchyard.core.state import State, events, queues
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.core.tasks import prefetch, preparation, task_lifecycle
from batchyard.model import layout
from batchyard.model.protocol.messages import Booted, Cleared, Finished
from batchyard.model.records import (
    Failure,
    NodeIntent,
    NodePhase,
    NodeRecord,
    NodeState,
    OrderKind,
    OrderRecord,
    StopReason,
    UsageInterval,
)
from batchyard.model.replies.events import DELETED
from batchyard.model.specs.pools import DrainOption

_JOB_WORK = frozenset({OrderKind.PREPARATION, OrderKind.RELEASE})
_MACHINE_LOST = Failure(
    code="MachineLost",
    message="The node's machine is down. The node starts again if it returns.",
    category="servererror",
)
_STOP_REASONS = {DrainOption.REQUEUE: StopReason.INTERRUPTED, DrainOption.TERMINATE: StopReason.TERMINATED}
_STATE_BY_INTENT = {
    NodeIntent.REMOVE: NodeState.LEAVING_POOL,
    NodeIntent.REBOOT: NodeState.REBOOTING,
    NodeIntent.REIMAGE: NodeState.REIMAGING,
    NodeIntent.DEALLOCATE: NodeState.DEALLOCATING,
    NodeIntent.PREEMPT: NodeState.PREEMPTED,
}
_RESTING_PHASES = {NodeIntent.DEALLOCATE: NodePhase.DEALLOCATED, NodeIntent.PREEMPT: NodePhase.PREEMPTED}
_STATE_BY_PHASE = {
    NodePhase.START_TASK: NodeState.WAITING_FOR_START_TASK,
    NodePhase.START_TASK_FAILED: NodeState.START_TASK_FAILED,
    NodePhase.BROKEN: NodeState.UNUSABLE,
    NodePhase.DEALLOCATED: NodeState.DEALLOCATED,
    NodePhase.PREEMPTED: NodeState.PREEMPTED,
}


def allocate(state: State, pool: Pool, machine: Machine, *, dedicated: bool) -> None:
    state.unit_of_work.counters.last_node += 1
    record = NodeRecord(
        id=f"node-{state.unit_of_work.counters.last_node:06d}",
        pool=pool.record.key,
        machine=machine.record.name,
        address=machine.record.address,
        dedicated=dedicated,
        slots=machine.slots if pool.record.is_default else None,
        allocated=state.now,
        scheduling_enabled=not machine.record.is_drained,
        phase=NodePhase.BOOTING,
        state=NodeState.CREATING,
        state_time=state.now,
    )
    node = index(state, pool, record)
    _count(state, node, +1)
    events.of_node(state, node, record.state)
    boot(state, node)


def index(state: State, pool: Pool, record: NodeRecord) -> Node:
    node = Node(record, pool, state.machines[record.machine])
    state.nodes[node.id] = pool.nodes[node.id] = node.machine.nodes[node.id] = node
    if record.start_turn is not None:
        node.machine.start_queue[node.id] = node
    _note_transit(state, node)
    return node


def boot(state: State, node: Node) -> None:
    node.record.phase, node.record.errors = NodePhase.BOOTING, ()
    node.record.packages = applications.resolve(
        state, node.pool.spec.application_package_references, node.pool.record.owner
    )
    state.save_and_mark(node)
    _note_transit(state, node)
    start_tasks.withdraw(state, node)
    if not node.machine.record.lost:
        order = orders.create(state, OrderKind.BOOT, node, layout.ROOT)
        if order.key not in state.mounting:
            orders.send(state, order)


def drain(state: State, node: Node, intent: NodeIntent, option: DrainOption) -> None:
    node.record.intent, node.record.drain_option = intent, option
    state.save_and_mark(node)
    _note_transit(state, node)
    stop_tasks(state, node, option)


def keep(state: State, node: Node) -> None:
    """Call off a node's removal, unless it is too late."""
    if node.is_leaving and node.record.phase is not NodePhase.CLEARING and not node.machine.record.is_leaving:
        node.record.intent = None
        state.save_and_mark(node)
        _note_transit(state, node)
        _reconcile_job_nodes(state, node)


def replace(state: State, node: Node) -> None:
    """A node that has lost its directory may still have processes, so it leaves by the usual way."""
    if not node.is_leaving:
        allocate(state, node.pool, node.machine, dedicated=node.record.dedicated)
    drain(state, node, NodeIntent.REMOVE, DrainOption.REQUEUE)
    _begin_clearing(state, node)
    _stop_uploads(state, node)


def give_way(state: State, node: Node) -> None:
    """Give up a stranded node's place in its pool. It leaves when its tasks' files have expired."""
    _count(state, node, -1)
    node.record.is_replaced = True
    # What the tasks of `run` write is in place or in private directories, which outlive nodes.
    option = DrainOption.REQUEUE if node.pool.record.is_for_a_run else DrainOption.RETAINED_DATA
    drain(state, node, NodeIntent.REMOVE, option)


def reinstate(state: State, node: Node, *, dedicated: bool) -> None:
    """Its pool needs its machine again."""
    node.record.is_replaced, node.record.dedicated = False, dedicated
    _count(state, node, +1)
    keep(state, node)


def strand(state: State, node: Node) -> None:
    """Its machine is lost. It keeps its place and its files, but nothing waits for it."""
    stop_tasks(state, node, DrainOption.REQUEUE)
    _stop_uploads(state, node)
    if node.record.phase not in (NodePhase.CLEARING, NodePhase.DEALLOCATED, NodePhase.PREEMPTED):
        preparation.after_restart(state, node, wiped=False)
        halt(state, node, NodePhase.BOOTING)
    _note_transit(state, node)
    state.mark_dirty(node)


def defer_erasure(state: State, order: OrderRecord) -> None:
    """Keep for the machine's return an order that the core is about to answer in its place."""
    node = state.nodes[order.node_id]
    key = state.unit_of_work.new_key()
    node.deferred.append(OrderRecord(key=key, kind=OrderKind.ERASE, node_id=node.id, directory=order.directory))
    state.unit_of_work.save(node.deferred[-1])


def welcome_back(state: State, node: Node) -> None:
    """It boots once it has removed what expired or was deleted meanwhile."""
    for order in _take_deferred(state, node):
        orders.issue(state, OrderKind.ERASE, node, order.directory)
    _note_transit(state, node)


def _take_deferred(state: State, node: Node) -> list[OrderRecord]:
    deferred, node.deferred = node.deferred, []
    for order in deferred:
        state.unit_of_work.delete(order)
    return deferred


def _stop_uploads(state: State, node: Node) -> None:
    # An upload would find no files, which counts as a success.
    for order in node.orders.values():
        if order.kind in (OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD):
            orders.stop(state, order, StopReason.INTERRUPTED)


def drop(state: State, node: Node) -> None:
    """Forget a node on which nothing runs."""
    for order in list(node.orders.values()):
        orders.close(state, order)
    preparation.after_restart(state, node, wiped=True)
    start_tasks.withdraw(state, node)
    del state.nodes[node.id], node.pool.nodes[node.id], node.machine.nodes[node.id]
    _take_deferred(state, node)
    node.pool.in_transit.pop(node.id, None)
    node.pool.stranded.pop(node.id, None)
    node.pool.to_prefetch.pop(node.id, None)
    queues.forget_node(node)
    if node.record.is_replaced:
        state.save_and_mark(node.pool)
    else:
        _count(state, node, -1)
    _record_usage(state, node)
    state.forget(node)
    state.unit_of_work.delete(node.record)
    events.of_node(state, node, DELETED)
    state.mark_dirty(node.machine)


def finish_boot(state: State, order: OrderRecord, report: Booted) -> None:
    node = state.nodes[order.node_id]
    record = node.record
    if node.machine.record.lost or record.phase is not NodePhase.BOOTING:
        return
    if report.failure is None and start_tasks.is_still_in_effect(node):
        _enter(state, node, NodePhase.UP)
        return
    if _is_held(state, node):
        # It counts as allocated, and shows as starting. It is booted again once it is let go.
        record.boot_time = state.now
        state.save_and_mark(node)
        return
    # During a pause, a node with a start task stays as it is. It is booted again afterwards.
    if state.paused and node.pool.spec.start_task is not None:
        return
    record.is_set_up &= report.failure is None and record.start_task == node.pool.spec.start_task
    record.boot_time, record.start_task, record.start_task_info = state.now, node.pool.spec.start_task, None
    record.set_up_under = ""
    if report.failure is not None:
        record.errors = (report.failure,)
        _enter(state, node, NodePhase.BROKEN)
    elif record.start_task is None:
        _enter(state, node, NodePhase.UP)
    else:
        start_tasks.begin(state, node)
        _enter(state, node, NodePhase.START_TASK if record.start_task.wait_for_success else NodePhase.UP)


def _is_held(state: State, node: Node) -> bool:
    return None in state.held_pools or node.pool.name in state.held_pools


def finish_start_task(state: State, order: OrderRecord, report: Finished) -> None:
    node, outcome = state.nodes[order.node_id], Outcome.of(order, report)
    state.save_and_mark(node)
    is_over = start_tasks.finish(state, order, outcome)
    # One that was stopped says nothing about the node, which is about to restart or leave.
    if is_over and node.record.phase is NodePhase.START_TASK and outcome.stopped is None:
        _enter(state, node, NodePhase.START_TASK_FAILED if outcome.failure else NodePhase.UP)


def finish_clearing(state: State, order: OrderRecord, report: Cleared) -> None:
    node = state.nodes[order.node_id]
    if order.directory != layout.ROOT or node.record.phase is not NodePhase.CLEARING:
        return
    if (intent := node.record.intent) in _RESTING_PHASES:
        node.record.intent = None
        _enter(state, node, _RESTING_PHASES[intent])
    elif not node.is_leaving:
        node.record.intent = None
        boot(state, node)
    elif order.kind is OrderKind.ERASE:
        drop(state, node)


def reconcile(state: State, node: Node) -> None:
    record, is_lost = node.record, node.machine.record.lost
    start_tasks.reconcile(state, node)
    if record.intent is not None and record.phase is not NodePhase.CLEARING and _has_drained(state, node):
        _begin_clearing(state, node)
    may_boot = not (state.paused or is_lost or record.is_replaced or _is_held(state, node))
    if record.phase is NodePhase.BOOTING and may_boot and all(map(state.suspects.is_held, node.orders)):
        boot(state, node)
    if record.phase is NodePhase.CLEARING and not node.orders:
        wipes = record.intent not in (NodeIntent.REBOOT, NodeIntent.DEALLOCATE)
        preparation.after_restart(state, node, wiped=wipes)
        orders.issue(state, OrderKind.ERASE if wipes else OrderKind.SWEEP, node, layout.ROOT)
    # With no order open, no task can be using one.
    if record.copies and record.phase is NodePhase.UP and not node.orders:
        for copy in applications.take_stale_copies(state, node):
            orders.issue(state, OrderKind.ERASE, node, copy.directory)
    errors = (shortage,) if (shortage := node.machine.record.shortage) and record.phase is NodePhase.UP else ()
    errors = (_MACHINE_LOST,) if is_lost else errors
    if record.phase is not NodePhase.BROKEN and record.errors != errors:
        record.errors = errors
        state.unit_of_work.save(record)
    if (shown := _shown_state(node)) is not record.state:
        record.state, record.state_time = shown, state.now
        events.of_node(state, node, shown)
        state.unit_of_work.save(record)
        _note_transit(state, node)
    node.touch()
    queues.rank_node(node)
    prefetch.reconcile_node(state, node)
    if node.rank is not None or node.prefetch or node.id in node.pool.to_prefetch or state.has_claims(node.pool.name):
        state.mark_to_fill(node.pool.name)


def _begin_clearing(state: State, node: Node) -> None:
    halt(state, node, NodePhase.CLEARING)


def halt(state: State, node: Node, phase: NodePhase) -> None:
    """Enter a phase in which nothing runs."""
    _enter(state, node, phase)
    node.record.is_set_up = False
    start_tasks.withdraw(state, node)
    for order in list(node.orders.values()):
        if order.kind in orders.PROCESS_KINDS:
            orders.stop(state, order, StopReason.INTERRUPTED)
        elif order.kind is OrderKind.BOOT and order.sent is None:
            orders.close(state, order)


def _has_drained(state: State, node: Node) -> bool:
    if node.record.running_tasks:
        return False
    if not node.lets_work_finish or (node.machine.record.lost and not node.record.is_replaced):
        return True
    if any(order.kind is OrderKind.RELEASE for order in node.orders.values()):
        return False
    if node.record.drain_option is DrainOption.RETAINED_DATA:
        expiry = state.unit_of_work.flush().last_expiry(node.id)
        if expiry is not None and expiry > state.now:
            state.timers.set(node, expiry)
            return False
    return True


def _shown_state(node: Node) -> NodeState:
    record = node.record
    if record.intent is not None:
        return _STATE_BY_INTENT[record.intent]
    if node.is_stranded:
        return NodeState.UNUSABLE
    if record.phase is NodePhase.BOOTING:
        return NodeState.CREATING if record.boot_time is None else NodeState.STARTING
    if record.phase is not NodePhase.UP:
        return _STATE_BY_PHASE[record.phase]
    if record.errors:
        return NodeState.UNUSABLE
    if record.running_tasks or any(order.kind in _JOB_WORK for order in node.orders.values()):
        return NodeState.RUNNING
    return NodeState.IDLE if record.scheduling_enabled else NodeState.OFFLINE


def _enter(state: State, node: Node, phase: NodePhase) -> None:
    node.record.phase = phase
    state.save_and_mark(node)
    _reconcile_job_nodes(state, node)


def _reconcile_job_nodes(state: State, node: Node) -> None:
    for job_node in node.job_nodes.values():
        if job_node.record.owes_release:
            state.mark_dirty(job_node)


def _note_transit(state: State, node: Node) -> None:
    in_transit = node.is_leaving or (node.record.boot_time is None and not node.machine.record.lost)
    in_transit &= not node.record.is_replaced
    for members, belongs in ((node.pool.in_transit, in_transit), (node.pool.stranded, node.is_stranded)):
        if belongs != (node.id in members):
            if belongs:
                members[node.id] = node
            else:
                del members[node.id]
            state.mark_dirty(node.pool)


def _count(state: State, node: Node, sign: int) -> None:
    if node.record.dedicated:
        node.pool.record.dedicated_nodes += sign
    else:
        node.pool.record.low_priority_nodes += sign
    state.save_and_mark(node.pool)


def _record_usage(state: State, node: Node) -> None:
    record, pool = node.record, node.pool.spec
    cores = node.slots
    state.unit_of_work.add_usage_interval(
        UsageInterval(
            node_id=node.id, pool_id=pool.id, vm_size=pool.vm_size, cores=cores, start=record.allocated, end=state.now
        )
    )
    if record.dedicated:
        node.pool.record.past_core_time += cores * (state.now - record.allocated)


def stop_tasks(state: State, node: Node, option: DrainOption) -> None:
    if option in _STOP_REASONS:
        for order in [order for order in node.orders.values() if order.kind in orders.SLOT_KINDS]:
            task_lifecycle.stop(state, order, _STOP_REASONS[option])
