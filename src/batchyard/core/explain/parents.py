"""Finds jobs that can never start, because tasks that wait for them hold the memory, GPUs or cap that they need."""

from collections.abc import Callable

from batchyard.core.placement import caps, nesting
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.work import Job
from batchyard.model.records import OrderRecord, TaskRecord
from batchyard.model.resources import Resources


def waiting_holders(
    state: State, job: Job, task: TaskRecord, fits: Callable[[list[Resources], TaskRecord], bool]
) -> list[OrderRecord]:
    """The orders of the parents that will never make room for the task. Empty if it may yet start.

    Every parent is first taken to wait for ever. One is struck out as soon as its jobs could go on without any that
    are left, since it may then end and make room for the others.
    """
    if not ((task.resources.shared or fair_share.caps_of(state, job.owner)) and _parent_orders(state, job)):
        return []
    waiting = {each: orders for each in state.open_jobs.values() if (orders := _parent_orders(state, each))}
    while job in waiting:
        held = {order.key: order for orders in waiting.values() for order in orders}

        def may_start(child: Job, ready: TaskRecord, held: dict[int, OrderRecord] = held) -> bool:
            pool = state.pools.get(child.pool_name)
            if pool and not caps.allow_beside(state, pool, child, ready, held.values()):
                return False
            return (rooms := _rooms(state, child, held)) is None or fits(rooms, ready)

        if may_start(job, task):
            break
        free = [
            child
            for child in waiting
            if not (child.placed or child.ready)
            or any(order.key not in held for order in child.placed.values())
            or any(may_start(child, ready) for ready in queues.next_tasks(child))
        ]
        if not free:
            return [order for order in held.values() if order.resources.shared or order.owner == job.owner]
        for child in free:
            del waiting[child]
    return []


def _parent_orders(state: State, job: Job) -> list[OrderRecord]:
    parent = job.spec.run and job.spec.run.parent
    return nesting.orders_of(state, parent, job.owner) if parent and parent.waits else []


def _rooms(state: State, job: Job, held: dict[int, OrderRecord]) -> list[Resources] | None:
    """What its pool's machines would have free if only these orders were left. None if the pool may get more."""
    pool = state.pools.get(job.pool_name)
    if pool is None or not pool.nodes or pool.lacking or (state.settings.is_elastic and pool.record.is_default):
        return None
    rooms = []
    for machine in dict.fromkeys(node.machine for node in pool.nodes.values()):
        room = machine.capacity
        for order, holding in machine.holdings:
            if order.key in held:
                room -= holding
        rooms.append(room)
    return rooms
