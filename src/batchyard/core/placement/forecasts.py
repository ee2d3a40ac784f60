"""When time limits will have freed room, and on which nodes that is soonest."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

from batchyard.core.state import State
from batchyard.core.state.entities import Job, Machine, Node, Pool
from batchyard.core.state.indexes import LazyIndex
from batchyard.core.tasks import eligibility
from batchyard.model.records import GangRecord, OrderKind, OrderRecord, StopReason
from batchyard.model.times import UNLIMITED, Instant


def shortlist(state: State, pool: Pool, job: Job, gang: GangRecord) -> list[Node]:
    """The nodes that can matter to a plan. With members of mixed sizes, or GPUs that nodes share, any can.

    Otherwise the gang starts no later than when as many nodes as it has members have room for one. So it needs
    only the nodes that have room before then, and as many again of those that have it just then.
    """
    slots, gpus = size = gang.needs[0].slots, gang.needs[0].gpus
    if any((need.slots, need.gpus) != size for need in gang.needs) or (gpus and not state.settings.machine_per_node):
        return serving_nodes(state, job, pool.nodes.values())
    if size not in pool.outlooks:
        pool.outlooks[size] = LazyIndex(pool.nodes.values(), partial(_entries, state, slots, gpus))
    soonest = (pool.nodes[node_id] for _, _, node_id in pool.outlooks[size].lines().get(None, ()))
    usable = (node for node in soonest if not eligibility.is_barred(state, job, node))
    return list(islice(usable, 2 * sum(need.count for need in gang.needs)))


def serving_nodes(state: State, job: Job, nodes: Iterable[Node]) -> list[Node]:
    serving = (node for node in nodes if node.in_service and node.machine.connected)
    return [node for node in serving if not eligibility.is_barred(state, job, node)]


def gpu_bonus(node: Node, gpus: int) -> int:
    """For a gang that wants GPUs, a machine with some to spare goes before any that has only slots to spare."""
    return (node.pool.spec.task_slots_per_node + 1) * len(node.machine.free_gpus) if gpus else 0


def when_slots_are_free(state: State, node: Node, slots: int) -> Instant:
    ends = ((end_of(state, order), order.slots) for order in node.orders.values() if not order.prefetch)
    return _when_freed(slots - node.free_slots, ends)


def when_gpus_are_free(state: State, machine: Machine, gpus: int) -> Instant:
    return _when_freed(gpus - len(machine.free_gpus), ((end_of(state, order), 1) for order in gpu_holders(machine)))


def gpu_holders(machine: Machine) -> list[OrderRecord]:
    """An order comes once for each GPU that it holds."""
    return [machine.gpu_holders[gpu] for gpu in machine.record.gpus if gpu in machine.gpu_holders]


def end_of(state: State, order: OrderRecord) -> Instant:
    """A retry keeps its room, so the tries that are left count too."""
    timed = state.gangs[order.task].first_allocation if order.kind is OrderKind.ALLOCATION else order
    job = state.jobs_by_key.get(order.job)
    task = job.tasks.get(order.task) if job else None
    if timed.sent is None or timed.kind is OrderKind.UPLOAD:
        return UNLIMITED
    if task is None or timed.stop is StopReason.TIMED_OUT:
        return timed.sent
    if task.longest is None:
        return UNLIMITED
    one_try = timed.deadline - timed.sent if timed.deadline else 0
    return min(timed.sent + max(task.longest - task.retry_count * one_try, one_try), UNLIMITED)


def _when_freed(missing: int, ends: Iterable[tuple[Instant, int]]) -> Instant:
    freed = 0
    for end, amount in sorted(ends) if missing > 0 else ():
        if missing > 0 and amount:
            freed, missing = end, missing - amount
    return UNLIMITED if missing > 0 else freed


def _entries(state: State, slots: int, gpus: int, node: Node) -> list[tuple[None, tuple[Instant, int, str]]]:
    if not (node.in_service and node.machine.connected) or len(node.machine.record.gpus) < gpus:
        return []
    when = max(when_slots_are_free(state, node, slots), when_gpus_are_free(state, node.machine, gpus) if gpus else 0)
    return [(None, (when, -node.free_slots - gpu_bonus(node, gpus), node.id))]
