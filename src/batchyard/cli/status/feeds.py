"""Lets a command that follows the server also keep an eye on the clock."""

import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

T = TypeVar("T")

_BACKLOG = 10_000


class OutOfTime(BaseException):
    """Raised wherever the main thread is, so that it also ends a request or the wait for a lost server."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise OutOfTime

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class Feed(Generic[T]):
    """Reads a stream that blocks, in a thread that ends with the program."""

    def __init__(self, stream: Iterator[T]) -> None:
        self._arrivals: queue.Queue[T | Exception] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._read, args=(stream,), daemon=True).start()

    def take(self, seconds: float | None) -> list[T]:
        """All that has arrived, after waiting so long for the first. Raises what the stream raised."""
        items: list[T] = []
        with suppress(queue.Empty):
            while len(items) < _BACKLOG:
                item = self._arrivals.get(block=not items, timeout=seconds)
                if isinstance(item, Exception):
                    raise item
                items.append(item)
        return items

    def _read(self, stream: Iterator[T]) -> None:
        try:
            for item in stream:
                self._arrivals.put(item)
        except Exception as error:
            self._arrivals.put(error)
