"""The time of day, as reports give it."""

import time

from batchyard.model.protocol.messages import ResultT
from batchyard.model.records import Failure
from batchyard.model.times import Instant


def now() -> Instant:
    return time.time_ns() // 100


def ended(
    kind: type[ResultT], order: int, start_time: Instant, failure: Failure | None = None, *, stopped: bool = False
) -> ResultT:
    """The result of an order that ends now."""
    end_time = max(now(), start_time)
    return kind(order=order, start_time=start_time, end_time=end_time, failure=failure, stopped=stopped)
