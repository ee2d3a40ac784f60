"""Fits a gang's members into the room that there is, or that there will be."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeAlias

from batchyard.core.state.entities import Machine, Node
from batchyard.model.records import GangRecord, Need

# Given a node and the slots left on it. A member goes where this is lowest, and among equals to the lowest id.
Preference: TypeAlias = Callable[[Node, int], int]


@dataclass
class Space:
    slots: dict[Node, int]
    gpus: dict[Machine, int]

    @classmethod
    def of_empty(cls, nodes: list[Node]) -> "Space":
        slots = {node: node.pool.spec.task_slots_per_node for node in nodes}
        return cls(slots, {node.machine: len(node.machine.record.gpus) for node in nodes})

    def deduct(self, other: "Space") -> None:
        """Only where this space has a part."""
        for node in other.slots.keys() & self.slots.keys():
            self.slots[node] -= other.slots[node]
        for machine in other.gpus.keys() & self.gpus.keys():
            self.gpus[machine] -= other.gpus[machine]

    def holds(self, other: "Space") -> bool:
        has_slots = all(slots <= self.slots.get(node, 0) for node, slots in other.slots.items())
        return has_slots and all(gpus <= self.gpus.get(machine, 0) for machine, gpus in other.gpus.items())


def pack(node: Node, slots: int) -> int:
    return slots


def spread(node: Node, slots: int) -> int:
    return -slots


def fit(gang: GangRecord, space: Space, preference: Preference = pack) -> list[Node] | None:
    """The node of each rank. A preference can strand room among members of mixed sizes, so others are tried too."""
    if sum(need.count * need.slots for need in gang.needs) > sum(space.slots.values()):
        return None
    for choice in dict.fromkeys((preference, pack, spread) if len(gang.needs) > 1 else (preference,)):
        if nodes := _assign(gang, Space(dict(space.slots), dict(space.gpus)), choice):
            return nodes
    return None


def needs_by_rank(gang: GangRecord) -> list[Need]:
    return [need for need in gang.needs for _ in range(need.count)]


def space_taken(gang: GangRecord, nodes: list[Node]) -> Space:
    taken = Space({}, {})
    for need, node in zip(needs_by_rank(gang), nodes, strict=True):
        taken.slots[node] = taken.slots.get(node, 0) + need.slots
        if need.gpus:
            taken.gpus[node.machine] = taken.gpus.get(node.machine, 0) + need.gpus
    return taken


def _assign(gang: GangRecord, space: Space, preference: Preference) -> list[Node] | None:
    first_ranks = accumulate((need.count for need in gang.needs), initial=0)
    largest_first = sorted(zip(first_ranks, gang.needs, strict=False), key=lambda role: (-role[1].gpus, -role[1].slots))
    chosen: dict[int, list[Node]] = {}
    for first_rank, need in largest_first:
        chosen[first_rank] = take(need, space, preference, one_per_node=gang.one_per_node)
        if len(chosen[first_rank]) < need.count:
            return None
    return [node for first_rank in sorted(chosen) for node in chosen[first_rank]]


def take(need: Need, space: Space, preference: Preference, *, one_per_node: bool) -> list[Node]:
    """The nodes for as many of these as fit. Their room is taken out of the space."""
    heap = [(preference(node, slots), node.id, node) for node, slots in space.slots.items() if slots >= need.slots]
    heapq.heapify(heap)
    taken: list[Node] = []
    while heap and len(taken) < need.count:
        node = heapq.heappop(heap)[2]
        if need.gpus and space.gpus[node.machine] < need.gpus:
            continue
        taken.append(node)
        space.slots[node] -= need.slots
        space.gpus[node.machine] -= need.gpus
        if space.slots[node] >= need.slots and not one_per_node:
            heapq.heappush(heap, (preference(node, space.slots[node]), node.id, node))
    return taken
