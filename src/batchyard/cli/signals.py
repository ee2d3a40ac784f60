"""Signals: time limits, and interrupts.

The first Ctrl-C asks for an orderly end, the second for a quick one, and a hang-up for none at all.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupted(BaseException):
    """Raised, wherever the main thread is, by a signal that leaves nothing to wait for."""


@contextmanager
def unmasking_signals() -> Iterator[None]:
    """Around a wait for another thread, which lets go of a lock and takes it back.

    If a signal's exception comes between the two, the standard library raises "release unlocked lock" in its place.
    """
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__context__, Interrupted | KeyboardInterrupt | TimeLimitExceeded):
            raise error.__context__ from None
        raise


class Interrupts:
    """Every signal raises Interrupted, except where a block below defers it."""

    def __init__(self) -> None:
        # The first SIGINT or SIGTERM.
        self.stop: int | None = None
        # Whether a Ctrl-C has followed that.
        self.is_repeated = False
        self.has_hung_up = False
        self._defers_stop = self._defers_hangup = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            numbers.append(signal.SIGHUP)
        self._previous = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def status(self) -> int | None:
        """The exit status that a shell would give, once a signal has come."""
        number = self.stop or (signal.SIGHUP if self.has_hung_up else None)
        return number and 128 + number

    @contextmanager
    def deferring_stop(self) -> Iterator[None]:
        """The block looks at `stop` itself, and ends the job."""
        self._defers_stop = True
        try:
            yield
        finally:
            self._defers_stop = False

    @contextmanager
    def deferring_hangup(self) -> Iterator[None]:
        """The block is finished even if the terminal closes."""
        self._defers_hangup = True
        try:
            yield
        finally:
            self._defers_hangup = False

    def _receive(self, number: int, _frame: object) -> None:
        # A terminal that closes may send several hang-ups, and `timeout` sends its signal twice.
        if number == signal.SIGHUP:
            # A job that the user has asked to end is still seen to its end.
            is_urgent = not (self.has_hung_up or self._defers_hangup or self.stop)
            self.has_hung_up = True
        elif self.stop is None:
            self.stop, is_urgent = number, not self._defers_stop
        else:
            is_urgent = number == signal.SIGINT
            self.is_repeated |= is_urgent
        if is_urgent:
            raise Interrupted


class TimeLimitExceeded(BaseException):
    """Raised wherever the main thread is, so that it also ends a request or the wait for a lost server."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise TimeLimitExceeded

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
