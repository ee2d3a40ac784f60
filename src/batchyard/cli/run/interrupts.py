"""Ctrl-C and its relatives: the first asks for an orderly end, and the second stops the waiting."""

import signal
from typing import Any, Self


class Impatience(BaseException):
    """Raised, wherever the main thread is, by the second signal."""


class Interrupts:
    def __init__(self) -> None:
        self._received: list[int] = []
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
        """The exit status that a shell would give for the first signal, once one has come."""
        return 128 + self._received[0] if self._received else None

    def _receive(self, number: int, _frame: object) -> None:
        # A terminal that closes may send several hang-ups, and `timeout` sends its signal twice.
        if self._received and number != signal.SIGINT:
            return
        self._received.append(number)
        # Later ones must not cut short the stopping of an embedded server.
        if len(self._received) == 2:
            raise Impatience
