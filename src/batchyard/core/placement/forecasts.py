"""When time limits will have freed room, and on which nodes that is soonest."""

from fractions import Fraction
from functools import partial
from itertools import islice
from math import floor
from operator import itemgetter

from batchyard.core.placement import feasibility
from batchyard.core.state import State, queues
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.core.state.indexes import LazyIndex
from batchyard.core.state.room import Room
from batchyard.core.state.work import Job
from batchyard.model.records import GangRecord, OrderKind, OrderRecord, StopReason, TaskRecord
from batchyard.model.resources import Resources
from batchyard.model.times import UNLIMITED, Instant

# Each forecast costs a little at every change of a node, so only those of the sizes that were last asked for are kept.
_MOST_FORECASTS = 64
# In so many steps, a machine's free memory counts towards what is asked for.
_MEMORY_STEPS = 16
# Less than any task frees. Among equals, a claim goes where it takes from another pool and not from its own.
_TIE_BREAK = 1e-6


def shortlist(state: State, pool: Pool, job: Job, task: TaskRecord, request: GangRecord) -> list[Node]:
    """The nodes that can matter to a plan. With members of mixed sizes, or resources that nodes share, any can.

    Otherwise the gang starts no later than when as many nodes as it has members have room for one. So it needs
    only the nodes that have room before then, and as many again of those that have it just then.
    """
    each = request.needs[0].resources
    if queues.is_exclusive(job, task):
        alike = (node for node in pool.nodes.values() if node.slots == each.slots)
        return list(feasibility.eligible_nodes(state, job, task, alike))
    if any(need.resources != each for need in request.needs) or (each.shared and not state.settings.is_cluster):
        return list(feasibility.eligible_nodes(state, job, task, pool.nodes.values()))
    latest = pool.forecasts.pop(each, None) or LazyIndex(pool.nodes.values(), partial(_entries, state, each))
    pool.forecasts[each] = latest
    if len(pool.forecasts) > _MOST_FORECASTS:
        del pool.forecasts[next(iter(pool.forecasts))]
    soonest = (pool.nodes[node_id] for _, _, node_id in latest.lines().get(None, ()))
    enough = 2 * request.size
    return list(islice(feasibility.eligible_nodes(state, job, task, soonest), enough))


def head_start(node: Node, asked: Resources) -> float:
    """How near a node is to having the room: by its free GPUs if those are asked for, then memory, then slots."""
    machine, nearness = node.machine, 0
    if asked.has_gpus:
        nearness = len(machine.free_gpus)
    if asked.memory:
        steps = _MEMORY_STEPS * max(machine.record.memory - machine.used_memory, 0) // asked.memory
        nearness = nearness * (_MEMORY_STEPS + 1) + min(steps, _MEMORY_STEPS)
    return nearness * (node.pool.slots + 1) + float(node.spare) + _TIE_BREAK * node.is_crowded


def when_free(state: State, claim: Room) -> Instant:
    """When time limits will have freed all of it."""
    times = [_when_slots_are_free(state, node, slots) for node, slots in claim.slots.items()]
    times += [_when_shared_is_free(state, machine, shared) for machine, shared in claim.shared.items()]
    return max(times)


class Forecast:
    """The room on some nodes at any time to come, if nothing more is placed there."""

    def __init__(self, state: State, nodes: list[Node]) -> None:
        self._empty = Room.of_empty(nodes)
        self._slots = [(end_of(state, order), node, held) for node in nodes for order, held in node.slot_holdings]
        self._shared = [
            (end_of(state, order), machine, held) for machine in self._empty.shared for order, held in machine.holdings
        ]
        # Between these, nothing changes.
        self.times = sorted({0, UNLIMITED, *(end for end, _, _ in (*self._slots, *self._shared))})

    def at(self, time: Instant) -> Room:
        spare: dict[Node, Fraction | int] = dict(self._empty.slots)
        for end, node, slots in self._slots:
            if end > time:
                spare[node] -= slots
        room = Room({node: floor(slots) for node, slots in spare.items()}, dict(self._empty.shared))
        for end, machine, held in self._shared:
            if end > time:
                room.shared[machine] -= held
        return room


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


def _when_slots_are_free(state: State, node: Node, slots: int) -> Instant:
    if (missing := slots - node.spare) <= 0:
        return 0
    for end, held in sorted((end_of(state, order), held) for order, held in node.slot_holdings):
        if (missing := missing - held) <= 0:
            return end
    return UNLIMITED


def _when_shared_is_free(state: State, machine: Machine, shared: Resources) -> Instant:
    if shared.fits(room := machine.free):
        return 0
    for end, held in sorted(((end_of(state, order), held) for order, held in machine.holdings), key=itemgetter(0)):
        if shared.fits(room := room + held):
            return end
    return UNLIMITED


def _entries(state: State, asked: Resources, node: Node) -> list[tuple[None, tuple[Instant, float, str]]]:
    if not node.is_schedulable or asked.slots > node.slots:
        return []
    when = _when_slots_are_free(state, node, asked.slots)
    if shared := asked.shared:
        if not shared.fits(node.machine.capacity):
            return []
        when = max(when, _when_shared_is_free(state, node.machine, shared))
    return [(None, (when, -head_start(node, asked), node.id))]
