"""What every dialect has."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

from batchyard.training.coordination.calls import Call, CallFailure
from batchyard.training.coordination.coordinator import Coordinator

P = ParamSpec("P")
T = TypeVar("T")

# A protobuf message. Its class is made at run time, so nothing is known of its fields.
Request: TypeAlias = Any
# Those of a response.
Fields: TypeAlias = dict[str, Any]


class Wait(Protocol):
    """Takes a step of the coordinator whose answer may come later."""

    def __call__(
        self, step: Callable[Concatenate[Call[T], P], None], /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]: ...


Handler: TypeAlias = Callable[[Request, Wait], Awaitable[Fields | None]]


class Dialect(ABC):
    service: ClassVar[str]

    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator = coordinator

    @abstractmethod
    def handlers(self) -> Mapping[str, Handler]:
        """By the name of the RPC."""

    def check(self, request: Request) -> None:  # noqa: B027
        """Refuse a request that is not for this service, whatever it asks."""

    @abstractmethod
    def trailers(self, failure: CallFailure) -> tuple[tuple[str, bytes], ...]:
        """A tuple, because gRPC turns an error whose trailers are a list into UNKNOWN."""
