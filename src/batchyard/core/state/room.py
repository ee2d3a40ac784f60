"""Resources across many nodes: what is free, what will be, or what is claimed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from batchyard.core.state.compute import Machine, Node
from batchyard.core.state.work import Job
from batchyard.model.records import GangRecord, TaskRecord
from batchyard.model.resources import NOTHING, Resources
from batchyard.model.times import Instant


@dataclass(slots=True)
class Room:
    """Slots by node, and the rest by machine, so that what two nodes share counts once."""

    slots: dict[Node, int] = field(default_factory=dict)
    shared: dict[Machine, Resources] = field(default_factory=dict)

    @classmethod
    def of(cls, nodes: Iterable[Node], amount: Callable[[Node], Resources]) -> "Room":
        """Of a machine, it has what all its nodes can count on."""
        room = cls()
        for node in nodes:
            has, seen = amount(node), room.shared.get(node.machine)
            room.slots[node] = has.slots
            room.shared[node.machine] = has.shared if seen is None else seen.least(has.shared)
        return room

    @classmethod
    def of_empty(cls, nodes: Iterable[Node]) -> "Room":
        slots = {node: node.slots for node in nodes}
        return cls(slots, {machine: machine.capacity for machine in dict.fromkeys(node.machine for node in slots)})

    @classmethod
    def taken_by(cls, members: Iterable[tuple[Node, Resources]]) -> "Room":
        """It has a part only in the machines of which something is taken."""
        room = cls()
        for node, taken in members:
            room.slots[node] = room.slots.get(node, 0) + taken.slots
            if shared := taken.shared:
                room.shared[node.machine] = room.shared.get(node.machine, NOTHING) + shared
        return room

    def copy(self) -> "Room":
        return Room(dict(self.slots), dict(self.shared))

    def on(self, node: Node) -> Resources:
        return self.shared.get(node.machine, NOTHING).with_slots(self.slots.get(node, 0))

    def add(self, node: Node, held: Resources, sign: int) -> None:
        """Give a holding back or, with a negative sign, take it. Only where this room has a part."""
        if node in self.slots:
            self.slots[node] += sign * held.slots
        if (shared := held.shared) and (room := self.shared.get(node.machine)) is not None:
            self.shared[node.machine] = room + shared if sign > 0 else room - shared

    def deduct(self, other: "Room") -> None:
        """Only where this room has a part."""
        for node in other.slots.keys() & self.slots.keys():
            self.slots[node] -= other.slots[node]
        for machine in other.shared.keys() & self.shared.keys():
            self.shared[machine] -= other.shared[machine]

    def holds(self, other: "Room") -> bool:
        has_slots = all(slots <= self.slots.get(node, 0) for node, slots in other.slots.items())
        return has_slots and all(part.fits(self.shared.get(machine, NOTHING)) for machine, part in other.shared.items())


@dataclass(eq=False, slots=True)
class Reservation:
    """The room that a pool keeps for its first waiting gang or wide task."""

    job: Job
    task: TaskRecord
    # What the task asks of this pool, and the node of each part of that.
    request: GangRecord
    nodes: list[Node]
    claim: Room
    # When its wait began, as a key, for the claims and tasks of other pools to be compared with.
    since: int
    # In a cluster, the node through which it claims each machine's cores.
    cores: dict[Machine, Node]
    # By pool name: when it let that pool's older tasks go first, which it does once for each.
    yielded: dict[str, Instant] = field(default_factory=dict)
    times_reconciled: int = 0
    # For one that claims what pools share: the priority and the start that other pools last went by.
    terms: tuple[int, Instant] | None = None

    def lets_pass(self, pool_name: str, now: Instant) -> bool:
        return self.yielded.get(pool_name, now) == now

    def slots_on(self, node: Node) -> Fraction | int:
        """What it claims of a node's slots, even through another pool's node on that machine."""
        other = self.cores.get(node.machine, node)
        slots = self.claim.slots.get(other, 0)
        return slots if other is node else node.worth(slots, other)
