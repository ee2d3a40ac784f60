"""Amounts of what tasks take and nodes have. The arithmetic names no resource, so a new one is a new field."""

import operator
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import astuple


class Resources(Struct, frozen=True, gc=False):
    """An amount may be negative: a node that was shrunk under its tasks has less than nothing free."""

    slots: int = 0
    gpus: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(*map(operator.sub, astuple(self), astuple(other)))

    def __mul__(self, times: int) -> "Resources":
        return Resources(*(amount * times for amount in astuple(self)))

    def __bool__(self) -> bool:
        return any(astuple(self))

    def fits(self, room: "Resources") -> bool:
        """Whether the room has enough of everything that this asks for."""
        return not self.beyond(room)

    def beyond(self, room: "Resources") -> "Resources":
        """How much of this the room lacks. What is not asked for is never lacking."""
        return Resources(
            *(asked and max(asked - has, 0) for asked, has in zip(astuple(self), astuple(room), strict=True))
        )


def total(amounts: Iterable[Resources]) -> Resources:
    return sum(amounts, Resources())
