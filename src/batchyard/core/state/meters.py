"""What each user holds and has lately used, and the order of users that follows from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import exp, expm1, log
from typing import NamedTuple, TypeAlias

from sortedcontainers import SortedList

from batchyard.model.records import OrderRecord, UserRecord
from batchyard.model.resources import WHOLE_GPU
from batchyard.model.times import HOUR, Instant

HALF_LIFE = 4 * HOUR
_MEAN_LIFE = HALF_LIFE / log(2)

# Lower goes first: load over weight, recent use over weight, when last served, the user's id.
OwnerRank: TypeAlias = tuple[float, float, int, int]


class Amounts(NamedTuple):
    """Unlike `Resources`, these add up across machines and pools."""

    millicores: float = 0
    memory: float = 0
    milligpus: float = 0

    @classmethod
    def held_by(cls, order: OrderRecord) -> "Amounts":
        return cls(order.millicores, order.memory, order.gpu_share or WHOLE_GPU * len(order.gpus))

    def plus(self, other: "Amounts", times: float = 1) -> "Amounts":
        return Amounts(self[0] + times * other[0], self[1] + times * other[1], self[2] + times * other[2])


_NONE = Amounts()


def decayed_time(start: Instant, end: Instant, now: Instant) -> float:
    """What the time from start to end still counts for."""
    return -_MEAN_LIFE * expm1((start - end) / _MEAN_LIFE) * exp((end - now) / _MEAN_LIFE)


@dataclass(eq=False, slots=True)
class Meter:
    held: Amounts = _NONE
    # The sum over time of what was held, with decay, up to `time`.
    used: Amounts = _NONE
    time: Instant = 0
    last_served: int = 0
    rank: OwnerRank = (0, 0, 0, 0)
    # By pool name, how many of the user's jobs are in its queue.
    queued: dict[str, int] = field(default_factory=dict)

    def advance(self, now: Instant) -> None:
        if now != self.time:
            faded = -expm1((self.time - now) / _MEAN_LIFE)
            self.used = self.used.plus(self.used, -faded).plus(self.held, _MEAN_LIFE * faded)
            self.time = now


@dataclass(eq=False, slots=True)
class Meters:
    """None of this is stored. After a restart it follows from the orders and the record of usage."""

    by_user: dict[int, Meter] = field(default_factory=dict)
    # Those of the users who have a job in any queue, and by pool name their order there.
    waiting: dict[int, Meter] = field(default_factory=dict)
    ranks: dict[str, "SortedList[OwnerRank]"] = field(default_factory=dict)
    # How many orders hold anything, and the time during which any did, with decay, up to `time`.
    holdings: int = 0
    busy_time: float = 0
    time: Instant = 0
    # What all machines have, and when and among how many that was added up.
    capacity: Amounts = _NONE
    measured: tuple[Instant, int] = (0, -1)
    # When all who wait are next ranked afresh, and with which weights they last were.
    next_ranking: Instant = 0
    users: Mapping[int, UserRecord] | None = None

    @property
    def is_contended(self) -> bool:
        """Only while it is are ranks kept up to date."""
        return len(self.waiting) > 1

    def of(self, user: int) -> Meter:
        return self.by_user.get(user) or self.by_user.setdefault(user, Meter(rank=(0, 0, 0, user)))

    def advance(self, now: Instant) -> None:
        if now != self.time:
            faded = -expm1((self.time - now) / _MEAN_LIFE)
            self.busy_time += faded * (_MEAN_LIFE * bool(self.holdings) - self.busy_time)
            self.time = now
