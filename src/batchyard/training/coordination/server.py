"""Gives the coordinator a socket and a clock."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from batchyard.model.addresses import split_host_port
from batchyard.model.protocol.coordinator import GangStatus
from batchyard.model.records import ErrorReport
from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code, clip, refusal
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.dialects.base import Dialect, Handler
from batchyard.training.coordination.dialects.own import OwnDialect
from batchyard.training.coordination.dialects.tf import TfDialect
from batchyard.training.coordination.dialects.xla import XlaDialect
from batchyard.training.coordination.roster import ErrorPush, PortProbe
from batchyard.training.protos import method_classes

log = logging.getLogger(__name__)

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Otherwise two services could share a port, and each get half of the members.
    ("grpc.so_reuseport", 0),
    # Clients ping while their calls wait, and must not be sent away for it.
    ("grpc.http2.max_ping_strikes", 0),
    # All members of a large gang call at once. gRPC starts to cancel calls when 1000 are queued.
    ("grpc.server.max_pending_requests", 1 << 20),
    ("grpc.server.max_pending_requests_hard_limit", 1 << 20),
)
_ADVICE = "The framework may be newer than Batchyard: set `coordination: framework` in the gang."
_CONNECT_TIMEOUT = 5
# For the last replies to leave.
_STOP_GRACE = 1

_Context = grpc.aio.ServicerContext[bytes, bytes]


class ListenError(Exception):
    pass


class CoordinationServer(grpc.GenericRpcHandler):
    def __init__(self, coordinator: Coordinator, on_error_report: Callable[[ErrorReport], None]) -> None:
        self._coordinator = coordinator
        self._on_error_report = on_error_report
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: float | None = None
        self._background: set[asyncio.Task[None]] = set()
        self._unknown: set[str] = set()
        self._tf = TfDialect(coordinator)
        self._routes = {
            f"/{dialect.service}/{name}": _unary(partial(self._serve, dialect, name, handler))
            for dialect in (self._tf, XlaDialect(coordinator), OwnDialect(coordinator))
            for name, handler in dialect.handlers().items()
        }
        self._server = grpc.aio.server(handlers=[self], options=_OPTIONS)

    async def start(self, address: str) -> int:
        """Returns the port."""
        try:
            port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise ListenError(f"cannot listen at {address}: the port is taken, or the host is not this one") from None
        await self._server.start()
        return port

    async def stop(self) -> None:
        self._coordinator.close(CallFailure(Code.UNAVAILABLE, "Batchyard's coordination service has been stopped."))
        self._run_effects()
        await self._server.stop(_STOP_GRACE)

    def update(self, status: GangStatus) -> None:
        self._coordinator.update(status, datetime.now(UTC).isoformat())
        self._tick()

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        method = handler_call_details.method
        return self._routes.get(method) or _unary(partial(self._refuse_unknown, method))

    async def _serve(self, dialect: Dialect, name: str, handler: Handler, body: bytes, context: _Context) -> bytes:
        request_class, response_class = method_classes(dialect.service, name)
        self._coordinator.advance(self._loop.time())
        try:
            self._coordinator.check_open()
            request = _parse(request_class, name, body)
            dialect.check(request)
            fields = await handler(request, partial(self._wait, context))
        except CallError as error:
            self._run_effects()
            await _abort(context, dialect, error.failure)
        self._run_effects()
        return bytes(response_class(**fields or {}).SerializeToString())

    async def _wait(self, context: _Context, step: Callable[..., None], /, *args: Any, **kwargs: Any) -> Any:
        outcome: asyncio.Future[Any] = self._loop.create_future()

        def deliver(value: Any) -> None:
            if not outcome.cancelled():
                outcome.set_result(value)

        left = context.time_remaining()
        call = Call[Any](deliver, None if left is None else self._loop.time() + left)
        self._coordinator.track(call)
        try:
            step(call, *args, **kwargs)
            self._run_effects()
            if isinstance(value := await outcome, CallFailure):
                raise CallError(value)
            return value
        finally:
            call.close()

    async def _refuse_unknown(self, method: str, _body: bytes, context: _Context) -> NoReturn:
        message = clip(f"Batchyard's coordination service does not know {method}. {_ADVICE}")
        if method not in self._unknown:
            self._unknown.add(method)
            log.warning("%s", message)
        # Marked as the service's own word, or a client would try again until its deadline.
        await _abort(context, self._tf, CallFailure(Code.UNIMPLEMENTED, message))

    def _tick(self) -> None:
        self._timer_due = None
        self._coordinator.advance(self._loop.time())
        self._run_effects()

    def _run_effects(self) -> None:
        """Replies wait for the next turn of the loop, so these effects come before them."""
        for effect in self._coordinator.take_effects():
            if isinstance(effect, ErrorReport):
                self._on_error_report(effect)
            else:
                task = self._loop.create_task(
                    self._push(effect) if isinstance(effect, ErrorPush) else self._probe(effect)
                )
                self._background.add(task)
                task.add_done_callback(self._background.discard)
        if (due := self._coordinator.next_due) != self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = None if due is None else self._loop.call_at(due, self._tick)

    async def _probe(self, probe: PortProbe) -> None:
        self._coordinator.health.judge_silence(probe.task, has_exited=await _is_closed(probe.task.peer.address))
        self._run_effects()

    async def _push(self, push: ErrorPush) -> None:
        notice = self._tf.error_notice(push.failure).SerializeToString()
        async with grpc.aio.insecure_channel(push.address, options=[("grpc.enable_http_proxy", 0)]) as channel:
            try:
                await channel.unary_unary(f"/{self._tf.service}/ReportErrorToTask")(notice, timeout=_CONNECT_TIMEOUT)
            except grpc.aio.AioRpcError as error:
                # If it is still alive, its next heartbeat tells it.
                log.info("Could not tell %s of the failure: %s", push.address, error.code().name)


async def _is_closed(address: str) -> bool:
    """A frozen process still has its port open, and a host that is cut off says nothing."""
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(*split_host_port(address)), _CONNECT_TIMEOUT)
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    writer.close()
    return False


def _unary(behaviour: Callable[[bytes, _Context], Any]) -> "grpc.RpcMethodHandler[Any, Any]":
    return grpc.unary_unary_rpc_method_handler(behaviour)


async def _abort(context: _Context, dialect: Dialect, failure: CallFailure) -> NoReturn:
    await context.abort(grpc.StatusCode[failure.code.name], clip(failure.message), dialect.trailers(failure))


def _parse(request_class: Any, name: str, body: bytes) -> Any:
    try:
        return request_class.FromString(body)
    except DecodeError:
        raise refusal(Code.INVALID_ARGUMENT, f"Batchyard cannot read this {name} request. {_ADVICE}") from None
