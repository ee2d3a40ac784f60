"""Finds jobs that can never start, because tasks that wait for them hold the memory, GPUs or cap that they need."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from batchyard.core.placement import caps, nesting
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.work import Job
from batchyard.model.records import OrderRecord, TaskRecord
from batchyard.model.resources import Resources

# By key.
_Orders: TypeAlias = dict[int, OrderRecord]


def waiting_holders(
    state: State, job: Job, task: TaskRecord, fits: Callable[[list[Resources], TaskRecord], bool]
) -> list[OrderRecord]:
    """The orders of the parents that will never make room for the task. Empty if it may yet start.

    Every parent is first taken to wait for ever. One is struck out as soon as its jobs could go on without any that
    are left, since it may then end and make room for the others. For the same reason, not all that are left are stuck:
    first those that their own ancestors hold back, and if there is none, only the newest.
    """
    if not ((task.resources.shared or fair_share.caps_of(state, job.owner)) and _parent_orders(state, job)):
        return []
    waiting = {each: orders for each in state.open_jobs.values() if (orders := _parent_orders(state, each))}

    def may_start(child: Job, tasks: Iterable[TaskRecord], held: _Orders) -> bool:
        pool, rooms = state.pools.get(child.pool_name), _rooms(state, child, held)
        allowed = (each for each in tasks if not pool or caps.allow_beside(state, pool, child, each, held.values()))
        return any(rooms is None or fits(rooms, each) for each in allowed)

    def is_first_to_end() -> bool:
        if not may_start(job, [task], _ancestors(state, job)):
            return True
        idle = [each for each in waiting if not each.placed]
        is_newest = job is max(idle, key=lambda each: each.key, default=None)
        return is_newest and all(may_start(each, queues.next_tasks(each), _ancestors(state, each)) for each in idle)

    while job in waiting:
        held = {order.key: order for orders in waiting.values() for order in orders}
        if may_start(job, [task], held):
            break
        free = [
            child
            for child in waiting
            if not (child.placed or child.ready)
            or any(order.key not in held for order in child.placed.values())
            or may_start(child, queues.next_tasks(child), held)
        ]
        if not free:
            holders = [order for order in held.values() if order.resources.shared or order.owner == job.owner]
            return holders if is_first_to_end() else []
        for child in free:
            del waiting[child]
    return []


def _ancestors(state: State, job: Job) -> _Orders:
    """The orders that wait for it, directly or not. Clients name the parents, so those may form a circle."""
    found: _Orders = {}
    while (orders := _parent_orders(state, job)) and orders[0].key not in found:
        found |= {order.key: order for order in orders}
        job = state.jobs_by_key[orders[0].job]
    return found


def _parent_orders(state: State, job: Job) -> list[OrderRecord]:
    parent = job.spec.run and job.spec.run.parent
    return nesting.orders_of(state, parent, job.owner) if parent and parent.waits else []


def _rooms(state: State, job: Job, held: _Orders) -> list[Resources] | None:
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
