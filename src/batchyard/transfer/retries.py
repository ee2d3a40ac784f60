"""Trying again, and doing several things at a time."""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from batchyard.transfer.faults import Cause, RemoteError

# The pauses between them add up to about half a minute.
TRIES = 10
FIRST_PAUSE = 0.1

_LONGEST_PAUSE = 10.0
_LONGEST_PAUSE_FOR_OUR_SERVER = 1.0
_LONGEST_RETRY_AFTER = 60.0
_THREADS = 4
_BATCH = 256

T = TypeVar("T")
R = TypeVar("R")


def persist(action: Callable[[], T], *, progress: Callable[[], int] = lambda: 0, once: bool = False) -> T:
    """A try that gets further than any before it does not count, nor does one that finds our own server away."""
    furthest, failures = progress(), 0
    usual, for_our_server = _delays(_LONGEST_PAUSE), _delays(_LONGEST_PAUSE_FOR_OUR_SERVER)
    while True:
        try:
            return action()
        except RemoteError as error:
            if progress() > furthest:
                furthest, failures = progress(), 0
                usual, for_our_server = _delays(_LONGEST_PAUSE), _delays(_LONGEST_PAUSE_FOR_OUR_SERVER)
            is_away = error.cause is Cause.SERVER_AWAY
            failures += not is_away
            if not is_away and (not error.is_transient or once or failures >= TRIES):
                raise
            # The spread keeps many tasks from coming back at the same moment.
            pause = next(for_our_server if is_away else usual) * random.uniform(0.5, 1)
            time.sleep(max(pause, min(error.retry_after, _LONGEST_RETRY_AFTER)))


def _delays(longest: float) -> Iterator[float]:
    # Tenacity brings asyncio along, which a transfer that never fails need not wait for.
    from batchyard.backoff import delays

    yield from delays(FIRST_PAUSE, longest)


def in_parallel(action: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """The results come in order. An exception cancels what has not begun."""
    remaining = iter(items)
    with ThreadPoolExecutor(_THREADS) as pool:
        while batch := list(islice(remaining, _BATCH)):
            yield from pool.map(action, batch)
