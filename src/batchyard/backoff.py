"""Tenacity's exponential backoff, for loops that never end or that may not sleep.

To repeat one call until it succeeds, use `tenacity.Retrying` itself.
"""

from collections.abc import Iterator

from tenacity import RetryCallState, Retrying, wait_exponential


def delays(first: float, longest: float) -> Iterator[float]:
    """Seconds to wait after each failure in a row. To start over, take a new iterator."""
    wait = wait_exponential(multiplier=first, max=longest)
    state = RetryCallState(Retrying(), fn=None, args=(), kwargs={})
    while True:
        yield wait(state)
        state.prepare_for_next_attempt()
