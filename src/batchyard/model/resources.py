"""Amounts of what tasks take and nodes have.

Slots belong to a node. Memory and GPUs belong to the machine, and are shared by its nodes, whatever their pools.

GPUs do not add up like the rest: halves of two devices are no whole one, and two gaps of 0.4 do not take a share of
0.5. So an amount has whole GPUs and, apart from them, shares, each of which lies within one device. In a request a
share names no device, and in a holding it names the one that it is on. In a room the shares are the gaps on the devices
that are in use in part. Taking a share may break into a whole GPU, and giving one back may make a GPU whole again.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

# Shares are counted in thousandths, so that they add up exactly.
WHOLE_GPU = 1000


class Share(NamedTuple):
    size: int
    device: str = ""


class Resources(Struct, frozen=True, omit_defaults=True, gc=False):
    """What is free is negative on a node that was shrunk under its tasks, and where more is claimed than is free."""

    slots: int = 0
    # In bytes. A task that asks for none has none reserved, and no limit.
    memory: int = 0
    gpus: int = 0
    shares: tuple[Share, ...] = ()

    @classmethod
    def of(cls, slots: int, memory: int, gpus: float) -> "Resources":
        """The request of one process, whose GPUs are a whole number or else a share of one."""
        if 0 < gpus < 1:
            return cls(slots, memory, 0, (Share(round(gpus * WHOLE_GPU)),))
        return cls(slots, memory, int(gpus))

    def __add__(self, other: "Resources") -> "Resources":
        """Two requests or holdings together, or a room with a holding given back."""
        gpus, shares = self.gpus + other.gpus, self.shares
        if other.shares:
            gpus, shares = _give(gpus, shares, other.shares)
        return Resources(self.slots + other.slots, self.memory + other.memory, gpus, shares)

    def __sub__(self, other: "Resources") -> "Resources":
        """What a request or a holding leaves of a room."""
        gpus, gaps = self.gpus - other.gpus, self.shares
        if other.shares:
            gpus, gaps = _take(gpus, gaps, other.shares)
        return Resources(self.slots - other.slots, self.memory - other.memory, gpus, gaps)

    def __mul__(self, times: int) -> "Resources":
        """So many of a request."""
        return Resources(self.slots * times, self.memory * times, self.gpus * times, self.shares * times)

    def __bool__(self) -> bool:
        return bool(self.slots or self.memory or self.gpus or self.shares)

    def fits(self, room: "Resources") -> bool:
        """Whether the room has enough of everything that this asks for."""
        if (self.slots and self.slots > room.slots) or (self.memory and self.memory > room.memory):
            return False
        return not (self.gpus or self.shares) or (room - self).gpus >= 0

    def beyond(self, room: "Resources") -> "Resources":
        """How much of this the room lacks. What is not asked for is never lacking, and GPUs are lacking whole.

        Where whole GPUs are claimed and not yet free, no share fits, for it would keep its device from coming free.
        """
        left = room - self
        return Resources(
            max(-left.slots, 0) if self.slots else 0,
            max(-left.memory, 0) if self.memory else 0,
            max(-left.gpus, 0) if self.has_gpus else 0,
        )

    def least(self, other: "Resources") -> "Resources":
        """Of two rooms."""
        poorer = min(self, other, key=lambda room: room.gpu_count)
        return Resources(min(self.slots, other.slots), min(self.memory, other.memory), poorer.gpus, poorer.shares)

    def with_slots(self, slots: int) -> "Resources":
        return Resources(slots, self.memory, self.gpus, self.shares)

    @property
    def shared(self) -> "Resources":
        """The part that comes from the machine."""
        return Resources(0, self.memory, self.gpus, self.shares)

    @property
    def has_shared(self) -> bool:
        return bool(self.memory or self.gpus or self.shares)

    @property
    def has_gpus(self) -> bool:
        return bool(self.gpus or self.shares)

    @property
    def gpu_count(self) -> float:
        """For people to read, and to sort by. It cannot tell what fits."""
        if not self.shares:
            return self.gpus
        return (self.gpus * WHOLE_GPU + sum(share.size for share in self.shares)) / WHOLE_GPU

    @property
    def scarcest_first(self) -> tuple[float, ...]:
        """A key by which to sort amounts."""
        return self.gpu_count, self.memory, self.slots


NOTHING = Resources()
ONE_SLOT = Resources(slots=1)
ONE_GPU = Resources(gpus=1)


def total(amounts: Iterable[Resources]) -> Resources:
    return sum(amounts, NOTHING)


def tightest(gaps: Iterable[Share], size: int) -> Share | None:
    """The gap that a share goes into, so that larger gaps and whole GPUs stay free."""
    return min((gap for gap in gaps if gap.size >= size), default=None)


def _take(gpus: int, gaps: tuple[Share, ...], shares: tuple[Share, ...]) -> tuple[int, tuple[Share, ...]]:
    left = list(gaps)
    for size, device in shares:
        gap = _on(device, left) if device else tightest(left, size)
        if gap is None:
            gpus, gap = gpus - 1, Share(WHOLE_GPU, device)
        else:
            left.remove(gap)
        left.append(Share(gap.size - size, gap.device))
    return gpus, tuple(sorted(left))


def _give(gpus: int, present: tuple[Share, ...], shares: tuple[Share, ...]) -> tuple[int, tuple[Share, ...]]:
    joined = list(present)
    for share in shares:
        if share.device and (rest := _on(share.device, joined)):
            joined.remove(rest)
            joined.append(Share(rest.size + share.size, share.device))
        else:
            joined.append(share)
    parts = sorted(share for share in joined if share.size < WHOLE_GPU)
    return gpus + len(joined) - len(parts), tuple(parts)


def _on(device: str, shares: list[Share]) -> Share | None:
    return next((share for share in shares if share.device == device), None)
