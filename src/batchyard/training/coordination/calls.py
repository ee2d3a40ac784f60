"""A request that may have to wait for its answer, and the ways in which one fails."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Generic, TypeVar

T = TypeVar("T")

# What the stock server allows. gRPC drops a reply whose trailers are much larger.
LONGEST_MESSAGE = 3072
_ELLIPSIS = "..."


class Code(IntEnum):
    """gRPC's status codes, less OK."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


@dataclass(frozen=True)
class CallFailure:
    code: Code
    message: str
    # The rank at fault, and whether it said so itself.
    source: int | None = None
    reported: bool = False
    # A barrier's name and counter. A client counts on from this.
    barrier: tuple[str, int] | None = None
    # Whether clients are told that the service itself has spoken. They retry a registration that fails otherwise.
    marked: bool = True
    # The service's incarnation, for a client that expected another.
    mismatch: int | None = None


class CallError(Exception):
    """Ends the call at hand."""

    def __init__(self, failure: CallFailure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def refusal(code: Code, message: str) -> CallError:
    return CallError(CallFailure(code, message))


class Call(Generic[T]):
    """Only the first answer counts, so nobody need check whether a call is still open."""

    def __init__(self, deliver: Callable[[T | CallFailure], None], deadline: float | None = None) -> None:
        self.deadline = deadline
        self.is_open = True
        self._deliver = deliver
        self._clean_ups: list[Callable[[], object]] = []

    def answer(self, outcome: T | CallFailure) -> None:
        if self.is_open:
            self.close()
            self._deliver(outcome)

    def close(self) -> None:
        """The call has been answered, or its caller has gone."""
        self.is_open = False
        while self._clean_ups:
            self._clean_ups.pop()()

    def when_closed(self, clean_up: Callable[[], object]) -> None:
        self._clean_ups.append(clean_up)


def clip(message: str) -> str:
    """Cut a message to the limit. gRPC spends three bytes on each byte that is not plain ASCII."""
    size = 0
    for position, char in enumerate(message):
        size += 1 if " " <= char <= "~" and char != "%" else 3 * len(char.encode())
        if size > LONGEST_MESSAGE - len(_ELLIPSIS):
            return message[:position] + _ELLIPSIS
    return message
