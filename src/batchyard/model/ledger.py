"""What users' tasks have held, summed by the quarter hour. Midnight falls on such a boundary in every time zone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from batchyard.model.records import OrderRecord
from batchyard.model.resources import WHOLE_GPU
from batchyard.model.times import MINUTE, SECOND, Instant

QUARTER = 15 * MINUTE
MOST_PERIODS = 1000


class Charge(NamedTuple):
    """What one order held, and when. Cores and GPUs are in thousandths."""

    user: int
    start: Instant
    end: Instant
    millicores: int
    memory: int
    gpus: int

    @classmethod
    def of(cls, order: OrderRecord, start: Instant, end: Instant) -> "Charge":
        gpus = order.gpu_share or WHOLE_GPU * len(order.gpus)
        return cls(order.owner, start, end, order.millicores, order.memory, gpus)


class Entry(NamedTuple):
    user: int
    start: Instant
    core_seconds: float
    byte_seconds: float
    gpu_seconds: float


def entries(charges: Iterable[Charge]) -> Iterator[Entry]:
    """One for each user and quarter. The cost is that of the charges plus the quarters, however long each charge is."""
    sums: defaultdict[tuple[int, int], list[int]] = defaultdict(_nothing)
    # By user and quarter: by how much more is held throughout it than throughout the one before.
    steps: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(_nothing))
    for charge in charges:
        user, start, end = charge[:3]
        if end <= start:
            continue
        first, last = start // QUARTER, (end - 1) // QUARTER
        _add(sums[user, first], charge[3:], min(end, (first + 1) * QUARTER) - start)
        if last > first:
            _add(sums[user, last], charge[3:], end - last * QUARTER)
            _add(steps[user][first + 1], charge[3:], +1)
            _add(steps[user][last], charge[3:], -1)
    for user, changes in steps.items():
        held = _nothing()
        for begin, stop in pairwise(sorted(changes)):
            _add(held, changes[begin], +1)
            for quarter in range(begin, stop) if any(held) else ():
                _add(sums[user, quarter], held, QUARTER)
    for (user, quarter), (cores, memory, gpus) in sums.items():
        yield Entry(user, quarter * QUARTER, cores / (1000 * SECOND), memory / SECOND, gpus / (WHOLE_GPU * SECOND))


def _nothing() -> list[int]:
    return [0, 0, 0]


def _add(total: list[int], amounts: Iterable[int], times: int) -> None:
    cores, memory, gpus = amounts
    total[0] += cores * times
    total[1] += memory * times
    total[2] += gpus * times
