"""Fits a gang's members into the room that there is, or that there will be."""

import heapq
from collections.abc import Callable
from itertools import accumulate
from typing import TypeAlias

from batchyard.core.state.compute import Node
from batchyard.core.state.room import Room
from batchyard.model.records import GangRecord, Need

# Given a node and the slots left on it. A member goes where this is lowest. Among equals it goes, as a task does, to a
# machine without GPUs, and then to the lowest id.
Preference: TypeAlias = Callable[[Node, int], float]


def pack(node: Node, slots: int) -> int:
    return slots


def spread(node: Node, slots: int) -> int:
    return -slots


def together(room: Room) -> Preference:
    """The node with the most room is filled before the next is begun."""
    return lambda node, slots: -room.slots[node]


def fit(gang: GangRecord, room: Room, preference: Preference = pack) -> list[Node] | None:
    """The node of each rank. A preference can strand room among members of mixed sizes, so others are tried too."""
    if sum(need.count * need.slots for need in gang.needs) > sum(room.slots.values()):
        return None
    for choice in dict.fromkeys((preference, pack, spread) if len(gang.needs) > 1 else (preference,)):
        if nodes := _assign(gang, room.copy(), choice):
            return nodes
    return None


def room_taken(gang: GangRecord, nodes: list[Node]) -> Room:
    return Room.taken_by(zip(nodes, gang.resources_by_rank, strict=True))


def _assign(gang: GangRecord, room: Room, preference: Preference) -> list[Node] | None:
    first_ranks = accumulate((need.count for need in gang.needs), initial=0)
    roles = zip(first_ranks, gang.needs, strict=False)
    largest_first = sorted(roles, key=lambda role: role[1].resources.scarcest_first, reverse=True)
    chosen: dict[int, list[Node]] = {}
    for first_rank, need in largest_first:
        chosen[first_rank] = take(need, room, preference, one_per_node=gang.one_per_node)
        if len(chosen[first_rank]) < need.count:
            return None
        if gang.one_per_node:
            room.slots |= dict.fromkeys(chosen[first_rank], 0)
    return [node for first_rank in sorted(chosen) for node in chosen[first_rank]]


def take(need: Need, room: Room, preference: Preference, *, one_per_node: bool) -> list[Node]:
    """The nodes for as many of these as fit. What they take is deducted from the room."""

    def entry(node: Node) -> tuple[float, bool, str, Node]:
        return preference(node, room.slots[node]), bool(node.machine.record.gpus), node.id, node

    heap = [entry(node) for node, slots in room.slots.items() if slots >= need.slots]
    heapq.heapify(heap)
    taken: list[Node] = []
    shared = need.resources.shared
    while heap and len(taken) < need.count:
        node = heapq.heappop(heap)[-1]
        if shared:
            if not shared.fits(room.shared[node.machine]):
                continue
            room.shared[node.machine] -= shared
        taken.append(node)
        room.slots[node] -= need.slots
        if room.slots[node] >= need.slots and not one_per_node:
            heapq.heappush(heap, entry(node))
    return taken
