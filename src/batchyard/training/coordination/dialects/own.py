"""Our own service, which `batchyard.member` calls."""

from collections.abc import Mapping

from batchyard.training.coordination.calls import CallFailure, Code, refusal
from batchyard.training.coordination.dialects.base import Dialect, Fields, Handler, Request, Wait


class OwnDialect(Dialect):
    service = "batchyard.Member"

    def handlers(self) -> Mapping[str, Handler]:
        return {"Ping": self._ping, "Barrier": self._barrier, "GetKey": self._get, "SetKey": self._set}

    def trailers(self, failure: CallFailure) -> tuple[tuple[str, bytes], ...]:
        """Lets a client tell our errors from those of the connection, which have the same codes."""
        return (("batchyard-error-bin", b""),)

    async def _ping(self, _request: Request, _wait: Wait) -> None:
        """A client waits for this to be answered, so that its timeout need not cover the service's start."""

    async def _barrier(self, request: Request, wait: Wait) -> None:
        await wait(self.coordinator.member_barriers.wait, request.rank, request.name, request.roles, _timeout(request))

    async def _get(self, request: Request, wait: Wait) -> Fields:
        return {"value": await wait(self.coordinator.member_keys.get, request.key, _timeout(request))}

    async def _set(self, request: Request, _wait: Wait) -> None:
        self.coordinator.member_keys.insert(request.key, request.value, overwrite=True)


def _timeout(request: Request) -> float | None:
    # Written so that NaN fails too.
    if not request.timeout >= 0:
        raise refusal(Code.INVALID_ARGUMENT, f"A timeout is 0 or more seconds, not {request.timeout}.")
    return request.timeout if request.HasField("timeout") else None
