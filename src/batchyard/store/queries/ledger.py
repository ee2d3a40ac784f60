"""Reads what each user's tasks have held in some periods."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from msgspec.json import decode

from batchyard.model.ledger import Charge, Entry, entries
from batchyard.model.records import OrderRecord
from batchyard.model.times import Instant
from batchyard.store.queries.view import View

_BY_USER = """
    SELECT user, :start, sum(core_seconds), sum(byte_seconds), sum(gpu_seconds)
    FROM ledger WHERE start >= :start AND start < :end GROUP BY user
"""


def by_period(view: View, bounds: Sequence[Instant], now: Instant) -> list[Entry]:
    """An entry for each user and each period between two bounds, in order of time. What still runs counts until now."""
    sums = {
        (start, row[0]): Entry(*row)
        for start, end in pairwise(bounds)
        for row in view.rows(_BY_USER, {"start": start, "end": end})
    }
    orders = (decode(record, type=OrderRecord) for (record,) in view.rows("SELECT record FROM orders", {}))
    held = (
        Charge.of(order, max(order.since, bounds[0]), min(now, bounds[-1]))
        for order in orders
        if order.since and not order.prefetch
    )
    for user, quarter, *amounts in entries(held):
        start = bounds[bisect_right(bounds, quarter) - 1]
        before = sums.get((start, user), Entry(user, start, 0, 0, 0))
        sums[start, user] = Entry(user, start, *map(sum, zip(before[2:], amounts, strict=True)))
    return [sums[key] for key in sorted(sums)]
