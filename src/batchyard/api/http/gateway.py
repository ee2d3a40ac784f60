"""What every request passes through: authentication on the way in, Batch's headers and error body on the way out."""

import logging
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchyard.api.http.authentication import Authenticator
from batchyard.api.http.replies import error_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import BatchError
from batchyard.service.clock import wall_time
from batchyard.service.health import refusal_for
from batchyard.service.loop import Service
from batchyard.storage import Storage

REQUEST = "batchyard.request"

_HOST = re.compile(r"([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?")
# Takes the error, the request's id and the base of links.
_Refuse = Callable[[BatchError, str, str], Response]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    """The app behind it gets an ApiRequest in its scope, and a path with its escapes: `%2F` divides no segment."""

    app: ASGIApp
    service: Service
    storage: Storage
    account: Authenticator
    refuse: _Refuse = error_reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        responder = _Responder(send, headers, _base(scope, headers))
        caller = None
        try:
            admitted = self._admit(scope, receive, headers, responder.request_id)
            caller = admitted[REQUEST].caller
            async with self.service.users.serving(caller):
                await self.app(admitted, receive, responder.send)
        except ClientDisconnect:
            return None
        except BatchError as error:
            await responder.fail(self.refuse, error, scope, receive)
        except Exception as fault:
            if (refusal := refusal_for(fault)) is None:
                _log.exception("Request %s failed: %s %r", responder.request_id, scope["method"], scope["path"])
            await responder.fail(self.refuse, refusal or BatchError("InternalError"), scope, receive)
        finally:
            if caller is not None and responder.start is not None and self.service.users.is_team:
                self.service.audit.note(
                    caller, scope["method"], _subject(scope, responder.start), responder.start["status"]
                )

    def _admit(self, scope: Scope, receive: Receive, headers: Mapping[str, str], request_id: str) -> Scope:
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        caller, options = self.account.authenticate(scope["method"], path, query, headers, wall_time())
        base = _base(scope, headers)
        if not base:
            reason = "Host: expected a name or address and a port"
            raise BatchError("InvalidHeaderValue", reason, {"HeaderName": "Host"})
        scope = {**scope, "path": quote(scope["raw_path"], safe="/%:(=,)")}
        scope[REQUEST] = ApiRequest(
            http=Request(scope, receive),
            service=self.service,
            storage=self.storage,
            account=self.account.name,
            caller=caller,
            request_id=request_id,
            base=base,
            headers=headers,
            options={name.lower(): value for name, value in options.items() if value},
        )
        return scope


class _Responder:
    """Carries one reply."""

    def __init__(self, send: Send, request_headers: Mapping[str, str], base: str) -> None:
        self.request_id = str(uuid.uuid4())
        self._send = send
        self._base = base
        # The status and headers, once the reply has begun.
        self.start: Message | None = None
        self._headers = [(b"request-id", self.request_id.encode()), (b"dataserviceversion", b"3.0")]
        wants_echo = request_headers.get("return-client-request-id", "").lower() == "true"
        if wants_echo and "client-request-id" in request_headers:
            self._headers.append((b"client-request-id", quote(request_headers["client-request-id"]).encode()))

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.start = dict(message)
            message["headers"] = [*message["headers"], *self._headers]
        await self._send(message)

    async def fail(self, refuse: _Refuse, error: BatchError, scope: Scope, receive: Receive) -> None:
        if self.start is not None and error.code == "AuthenticationFailed" and _is_event_stream(self.start):
            # Its client connects again, and is then told why.
            await self._send({"type": "http.response.body"})
            return
        if self.start is not None:
            # Leaving the reply unfinished closes the connection, so the client cannot take it for complete.
            _log.warning("Request %s was cut short: %s", self.request_id, error.message)
            return
        await refuse(error, self.request_id, self._base)(scope, receive, self.send)


def _is_event_stream(start: Message) -> bool:
    return Headers(raw=start["headers"]).get("content-type", "").startswith("text/event-stream")


def _subject(scope: Scope, start: Message) -> str:
    """What a request acted on. The id of a new job, schedule or pool is not in its path, but in the reply."""
    path: str = scope["path"]
    location = Headers(raw=start["headers"]).get("location")
    return urlsplit(location).path if location and path.count("/") == 1 else path


def _base(scope: Scope, headers: Mapping[str, str]) -> str:
    """Every link in a reply starts with this, so it is empty unless the Host header is a host and nothing more."""
    return f"{scope['scheme']}://{headers['host']}" if _HOST.fullmatch(headers.get("host", "")) else ""
