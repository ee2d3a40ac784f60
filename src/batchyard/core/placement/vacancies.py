"""The nodes that have room for a request, best first, found without looking at those that have none."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from heapq import merge

from sortedcontainers import SortedList

from batchyard.core.state import State, queues
from batchyard.core.state.compute import Node, Pool, Vacancy
from batchyard.core.state.indexes import LazyIndex
from batchyard.model.resources import WHOLE_GPU, Resources


def nodes_for(state: State, pool: Pool, asked: Resources) -> Iterator[Node]:
    """In the order of the pool's fill type. Some may still lack the room, which is for feasibility to say.

    In a cluster, where a pool's nodes lie on different machines, a share of a GPU goes to the tightest gap before all
    else, and among equals a request for memory goes where it leaves the least. Both keep large spaces free.
    """
    if not asked.has_shared:
        return queues.nodes_with_room(pool, asked.slots)
    if state.settings.is_cluster:
        return _from_index(pool, asked)
    if any(asked.shared.fits(machine.free) for machine in state.machines.values()):
        return queues.nodes_with_room(pool, asked.slots)
    return iter(())


def _from_index(pool: Pool, asked: Resources) -> Iterator[Node]:
    if (index := pool.vacancies_by_room.get(by_memory := asked.memory > 0)) is None:
        index = pool.vacancies_by_room[by_memory] = LazyIndex(pool.nodes.values(), partial(_entries, by_memory))
    lines = index.lines()
    # Each job that is passed over asks again.
    if (groups := index.memo.get(asked)) is None:
        groups = index.memo[asked] = _lines_with_room(lines, asked)
    for equals in groups:
        for _, node_id in merge(*(lines[line].irange((asked.memory, "")) for line in equals)):
            yield pool.nodes[node_id]


def _lines_with_room(lines: "dict[Vacancy, SortedList[tuple[int, str]]]", asked: Resources) -> list[list[Vacancy]]:
    """In groups that are equally good, best first. A node's tier matters only to work without GPUs."""
    slots, memory, gpus = asked.slots, asked.memory, asked.gpus
    share = asked.shares[0].size if asked.shares else 0
    groups = defaultdict(list)
    for line, nodes in lines.items():
        rank, free_gpus, gap = line
        if free_gpus >= gpus and (free_gpus or gap >= share) and abs(rank[1]) >= slots and nodes[-1][0] >= memory:
            tightness = 0 if not share else gap if gap >= share else WHOLE_GPU
            groups[tightness, rank[1:] if gpus or share else rank].append(line)
    return [groups[key] for key in sorted(groups)]


def _entries(by_memory: bool, node: Node) -> list[tuple[Vacancy, tuple[int, str]]]:
    if node.rank is None:
        return []
    free = node.machine.free
    gap = max((gap.size for gap in free.shares), default=0)
    return [((node.rank[:-1], free.gpus, gap), (free.memory if by_memory else 0, node.id))]
