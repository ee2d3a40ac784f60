"""What a task asks of a particular pool, in one form for tasks and gangs."""

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from batchyard.core.state import State, queues
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.work import Job
from batchyard.core.tasks import capacity, eligibility
from batchyard.model.records import GangRecord, Need, NodePhase, Readiness, TaskRecord
from batchyard.model.resources import Resources
from batchyard.model.specs.gangs import Framework

_COMING_OR_UP = frozenset({NodePhase.BOOTING, NodePhase.START_TASK, NodePhase.UP})


class _Bundle(NamedTuple):
    """Members of consecutive ranks that lie on one node."""

    members: int
    # None if each has the slots that it asks for.
    slots: int | None = None


def request_of(state: State, pool: Pool, job: Job, task: TaskRecord) -> GangRecord:
    """Where members must lie together, each part of the request is for all those on one node."""
    if task.gang is None:
        return GangRecord(needs=(Need.of(1, resources_of(state, pool, job, task)),))
    bundles = _bundles(state, pool, job, task.gang)
    return task.gang.bundled(bundles) if bundles else task.gang


def resources_of(state: State, pool: Pool, job: Job, task: TaskRecord) -> Resources:
    """Of an ordinary task. Of unequal nodes an exclusive job manager takes the smallest, of the empty ones if any."""
    if not (pool.record.is_default and queues.is_exclusive(job, task)):
        return queues.resources_on(pool, job, task)
    nodes = [node for node in _usable_nodes(state, pool, job) if node.slots >= task.slots]
    empty = [node for node in nodes if node.machine.connected and node.free_slots == node.slots]
    return task.resources.with_slots(min((node.slots for node in empty or nodes), default=max(task.slots, pool.slots)))


def nodes_by_rank(state: State, pool: Pool, job: Job, task: TaskRecord, chosen: list[Node]) -> list[Node]:
    """Where each member goes, given the nodes that were chosen for a gang's request."""
    assert task.gang is not None
    if bundles := _bundles(state, pool, job, task.gang):
        return [node for node, bundle in zip(chosen, bundles, strict=True) for _ in range(bundle.members)]
    spec = state.unit_of_work.task_spec(task.key).gang
    return _consecutive(task.gang, chosen) if spec and spec.framework is Framework.PYTORCH else chosen


def is_wide(state: State, request: GangRecord) -> bool:
    return request.size > 1 or queues.is_wide(state, request.needs[0].resources)


def _consecutive(gang: GangRecord, chosen: list[Node]) -> list[Node]:
    """PyTorch's device meshes take a host's ranks to follow each other. Only members of one size can change places."""
    first = {node: rank for rank, node in reversed(list(enumerate(chosen)))}
    ordered: list[Node] = []
    for _, alike in groupby(gang.resources_by_rank):
        end = len(ordered) + len(list(alike))
        before, these, after = ordered[-1:], chosen[len(ordered) : end], set(chosen[end:])
        keys = {node: (node not in before, node in after, first[node]) for node in these}
        ordered += sorted(these, key=keys.__getitem__)
    return ordered


def _bundles(state: State, pool: Pool, job: Job, gang: GangRecord) -> list[_Bundle]:
    """Empty if each member may go anywhere."""
    if gang.nodes:
        return _over_named_nodes(state, pool, job, gang)
    if not gang.oversubscribes:
        return []
    # By node: its slots, and for how many members it has memory and GPUs.
    sizes: list[tuple[int, int]] = []
    room = 0
    for slots, places in _node_sizes(state, pool, job, gang):
        if (room := room + min(slots, places)) >= gang.size:
            return []
        sizes += [(slots, places)] if places else []
    if sum(places for _, places in sizes) < gang.size:
        return []
    return _over_all_nodes(gang.size, sorted(sizes, reverse=True))


def _over_named_nodes(state: State, pool: Pool, job: Job, gang: GangRecord) -> list[_Bundle]:
    shares, most = gang.even_shares, 0
    if gang.oversubscribes:
        largest: list[int] = []
        for slots, places in _node_sizes(state, pool, job, gang):
            if places >= shares[-1]:
                (heapq.heappush if len(largest) < gang.nodes else heapq.heappushpop)(largest, slots)
            if len(largest) == gang.nodes and largest[0] >= shares[0]:
                break
        most = min(largest, default=0)
    return [_Bundle(share, most if 0 < most < share else None) for share in shares]


def _over_all_nodes(members: int, sizes: list[tuple[int, int]]) -> list[_Bundle]:
    """Each member goes where the fewest would share a slot."""
    shares = [0] * len(sizes)
    heap = [(1 / slots, position) for position, (slots, _) in enumerate(sizes)]
    heapq.heapify(heap)
    for _ in range(members):
        position = heapq.heappop(heap)[1]
        shares[position] += 1
        slots, places = sizes[position]
        if shares[position] < places:
            heapq.heappush(heap, ((shares[position] + 1) / slots, position))
    return [_Bundle(share, slots) for share, (slots, _) in zip(shares, sizes, strict=True) if share]


def _node_sizes(state: State, pool: Pool, job: Job, gang: GangRecord) -> Iterator[tuple[int, int]]:
    """In other pools than the default one the target counts, so a pool that is growing is waited for."""
    if not pool.record.is_default:
        return ((pool.slots, gang.size) for _ in range(pool.target_nodes))
    # The least that any member takes, as roles that differ are not sorted by machine.
    least = min((need.resources.shared for need in gang.needs), key=lambda each: each.scarcest_first)
    need = Need.of(gang.size, least)
    return ((node.slots, capacity.times_in(node.capacity, need)) for node in _usable_nodes(state, pool, job))


def _usable_nodes(state: State, pool: Pool, job: Job) -> Iterator[Node]:
    """One that is starting or out of reach counts, as it will soon be back or else lost.

    If there is none they all count, so that the request is of a size that could run once they are mended.
    """
    found = False
    for node in pool.nodes.values():
        record = node.record
        is_open = record.phase in _COMING_OR_UP and record.scheduling_enabled and not node.is_leaving
        job_node = job.job_nodes.get(node.id)
        is_open = is_open and not (job_node and job_node.record.readiness is Readiness.FAILED)
        if is_open and not node.machine.record.lost and not eligibility.is_foreign(state, job, node):
            found = True
            yield node
    if not found:
        yield from (node for node in pool.nodes.values() if not node.is_leaving)
