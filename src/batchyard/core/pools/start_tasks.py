"""When a node's start task runs.

Start tasks are written for a machine of their own, and many take a lock on all of it, as apt does. So those on one
machine take turns. The wait is short, since one may never end or may wait for its peers. If they overlap after all, one
that fails runs again alone, which counts as no retry. One that its node does not wait for takes no part in this.
"""

from batchyard.core.orders import orders, outcomes
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.model import layout
from batchyard.model.records import Execution, OrderKind, OrderRecord, StartTurn
from batchyard.model.times import MINUTE, SECOND, Instant

LONGEST_WAIT = 10 * SECOND
# One that has run for longer is taken never to end. Nothing waits for it, and no failure is put down to it.
LONGEST_TURN = 10 * MINUTE


def is_still_in_effect(node: Node) -> bool:
    """Whether a new agent finds the node as its start task left it: no daemon has ended, nor the machine restarted."""
    record = node.record
    is_same = record.is_set_up and record.start_task == node.pool.spec.start_task
    return is_same and record.set_up_under != "" and record.set_up_under == node.machine.record.kernel


def begin(state: State, node: Node) -> None:
    assert node.record.start_task is not None
    node.record.start_task_info = Execution(start_time=state.now)
    if node.record.start_task.wait_for_success:
        _queue(state, node, alone=False)
    else:
        orders.issue(state, OrderKind.START_TASK, node, layout.STARTUP)


def reconcile(state: State, node: Node) -> None:
    """Launch the start task if it waits, and its turn has come."""
    record = node.record
    if record.start_turn is None or record.intent is not None or state.paused:
        return
    if (due := _due(node, record.start_turn)) > state.now:
        state.timers.set(node, due)
        return
    assert record.start_task_info is not None
    record.start_turn, record.start_task_info.start_time = None, state.now
    del node.machine.start_queue[node.id]
    state.timers.cancel(node)
    state.unit_of_work.save(record)
    orders.issue(state, OrderKind.START_TASK, node, layout.STARTUP)


def finish(state: State, order: OrderRecord, outcome: Outcome) -> bool:
    """Returns whether that was its last run."""
    node = state.nodes[order.node_id]
    record, spec, execution = node.record, node.record.start_task, node.record.start_task_info
    assert spec is not None
    assert execution is not None
    has_collided = spec.wait_for_success and _end_turn(state, node, order)
    has_failed = order.stop is None and outcome.stopped is None and bool(outcome.report.exit_code)
    if has_failed and has_collided:
        _queue(state, node, alone=True)
    elif order.stop is None and outcome.earns_retry(execution.retry_count, spec.max_task_retry_count):
        outcomes.count_retry(execution, state.now)
        orders.send(state, orders.create(state, OrderKind.START_TASK, node, layout.STARTUP, retry=True))
    elif has_failed and record.is_set_up and spec.wait_for_success and not record.hides_shared:
        # It worked once, and nobody asked for this run, so it has likely stumbled over what it made then.
        record.hides_shared = True
        _queue(state, node, alone=False)
    else:
        outcome.close(execution)
        record.hides_shared, record.set_up_under = False, ""
        if outcome.stopped is None:
            record.is_set_up = outcome.failure is None and order.stop is None
        if outcome.failure is None and not outcome.report.lingers:
            record.set_up_under = node.machine.record.kernel
        return True
    return False


def withdraw(state: State, node: Node) -> None:
    """It no longer waits, as its node is stopping or booting anew."""
    node.record.start_turn, node.record.hides_shared = None, False
    if node.machine.start_queue.pop(node.id, None):
        _call_next(state, node)


def _queue(state: State, node: Node, *, alone: bool) -> None:
    node.record.start_turn = StartTurn(since=state.now, alone=alone)
    node.machine.start_queue[node.id] = node
    state.save_and_mark(node)


def _due(node: Node, turn: StartTurn) -> Instant:
    latest = _latest_start(node)
    if latest is None:
        return 0
    return latest + LONGEST_TURN if turn.alone else min(turn.since, latest) + LONGEST_WAIT


def _latest_start(node: Node) -> Instant | None:
    return next((order.sent for order in reversed(node.machine.start_tasks.values())), None)


def _end_turn(state: State, node: Node, order: OrderRecord) -> bool:
    """Returns whether another ran at the same time."""
    assert order.sent is not None
    _call_next(state, node)
    if state.now - order.sent >= LONGEST_TURN:
        return False
    earlier_end, node.machine.start_task_end = node.machine.start_task_end, state.now
    latest = _latest_start(node)
    return earlier_end > order.sent or (latest is not None and state.now - latest < LONGEST_TURN)


def _call_next(state: State, node: Node) -> None:
    if waiting := next((each for each in node.machine.start_queue.values() if each.record.intent is None), None):
        state.mark_dirty(waiting)
