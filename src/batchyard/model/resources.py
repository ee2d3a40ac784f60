"""Amounts of what tasks take and nodes have.

Slots belong to a node. Every other resource belongs to the machine, and is shared by its nodes, whatever their pools.
The arithmetic names no resource, so a new one is a new field here, and in the records that store an amount of it.
"""

import operator
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple, replace


class Resources(Struct, frozen=True, gc=False):
    """From the most plentiful to the scarcest. What is free is negative on a node that was shrunk under its tasks."""

    slots: int = 0
    # In bytes. A task that asks for none has none reserved, and no limit.
    memory: int = 0
    gpus: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(*map(operator.sub, astuple(self), astuple(other)))

    def __mul__(self, times: int) -> "Resources":
        return Resources(*[amount * times for amount in astuple(self)])

    def __bool__(self) -> bool:
        return self != NOTHING

    def fits(self, room: "Resources") -> bool:
        """Whether the room has enough of everything that this asks for."""
        return all(map(operator.le, astuple(self), astuple(room))) or not self.beyond(room)

    def beyond(self, room: "Resources") -> "Resources":
        """How much of this the room lacks. What is not asked for is never lacking."""
        return Resources(*map(_lack, astuple(self), astuple(room)))

    def least(self, other: "Resources") -> "Resources":
        return Resources(*map(min, astuple(self), astuple(other)))

    def with_slots(self, slots: int) -> "Resources":
        return replace(self, slots=slots)

    @property
    def shared(self) -> "Resources":
        """The part that comes from the machine."""
        return replace(self, slots=0)

    @property
    def scarcest_first(self) -> tuple[int, ...]:
        """A key by which to sort amounts."""
        return astuple(self)[::-1]


NOTHING = Resources()
ONE_SLOT = Resources(slots=1)
ONE_GPU = Resources(gpus=1)


def total(amounts: Iterable[Resources]) -> Resources:
    return Resources(*map(sum, zip(*map(astuple, amounts), strict=True)))


def _lack(asked: int, has: int) -> int:
    return asked - has if asked and asked > has else 0
