"""What every Blob request passes through: authentication on the way in, Storage's headers and errors on the way out."""

import logging
import uuid

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchyard.api.blob import containers, operations
from batchyard.api.blob.access import Authenticator
from batchyard.api.blob.addresses import is_blob_request, parse_address, parse_query
from batchyard.api.blob.errors import BlobError, bad_header, translated
from batchyard.api.blob.replies import error_reply
from batchyard.api.blob.request import BlobRequest
from batchyard.api.blob.sas import OLDEST_VERSION, is_version
from batchyard.api.http.authentication import Account
from batchyard.model.errors import BatchError
from batchyard.service.health import refusal_for
from batchyard.service.loop import Service
from batchyard.storage import Storage

NEWEST_VERSION = "2026-10-06"

# The dashboard has the same origin. So a browser must give a stored page an origin of its own and run none of its
# scripts, and must not pass on the page's address, which holds a SAS.
_BROWSER_HEADERS = [
    (b"content-security-policy", b"sandbox"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
]
_log = logging.getLogger(__name__)


class BlobApi:
    """Answers the requests that are for Blob Storage, and hands the others to `app`."""

    def __init__(self, app: ASGIApp, service: Service, storage: Storage, account: Account) -> None:
        self._app, self._service, self._storage = app, service, storage
        self._authenticator = Authenticator(account, service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not is_blob_request(scope):
            return await self._app(scope, receive, send)
        headers = _headers(scope)
        responder = _Responder(send, headers)
        request = None
        try:
            request = self._admit(scope, receive, headers)
            operation = operations.find(request)
            request.grant.require(operation.right)
            async with self._service.users.serving(request.grant.caller):
                response = await operation.handler(request)
                await response(scope, receive, responder.send)
        except ClientDisconnect:
            return None
        except BlobError as error:
            await responder.fail(error, scope, receive)
        except BatchError as error:
            await responder.fail(translated(error), scope, receive)
        except Exception as fault:
            if (refusal := refusal_for(fault)) is None:
                # Not the query, which may hold a SAS.
                _log.exception("Request %s failed: %s %r", responder.request_id, scope["method"], scope["path"])
            await responder.fail(translated(refusal) if refusal else BlobError("InternalError"), scope, receive)
        finally:
            if request is not None and responder.status is not None:
                # With its escapes, so that a name cannot start a line of the log.
                path = scope["raw_path"].decode("latin-1")
                self._service.audit.note(request.grant.caller, scope["method"], path, responder.status)

    def _admit(self, scope: Scope, receive: Receive, headers: dict[str, str]) -> BlobRequest:
        if not is_version(headers.get("x-ms-version", NEWEST_VERSION)):
            raise bad_header("x-ms-version", f"expected a version from {OLDEST_VERSION} on")
        account = self._authenticator.account.name
        address = parse_address(account, headers.get("host", ""), scope["raw_path"].decode())
        query = parse_query(scope["query_string"].decode("latin-1"))
        grant = self._authenticator.grant(scope, address, query, headers)
        if address.container:
            containers.check_name(address.container)
        return BlobRequest(
            http=Request(scope, receive),
            storage=self._storage,
            authenticator=self._authenticator,
            grant=grant,
            address=address,
            headers={name: value for name, value in headers.items() if value},
            options={name: value for name, value in query.items() if value},
        )


class _Responder:
    """Carries one reply."""

    def __init__(self, send: Send, request_headers: dict[str, str]) -> None:
        self.request_id = str(uuid.uuid4())
        self._send = send
        # None until the reply has begun.
        self.status: int | None = None
        version = request_headers.get("x-ms-version", "")
        self._headers = [
            (b"x-ms-request-id", self.request_id.encode()),
            (b"x-ms-version", (version if is_version(version) else NEWEST_VERSION).encode()),
            *_BROWSER_HEADERS,
        ]
        if client_id := request_headers.get("x-ms-client-request-id"):
            self._headers.append((b"x-ms-client-request-id", client_id.encode("latin-1")))

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self._headers]
        await self._send(message)

    async def fail(self, error: BlobError, scope: Scope, receive: Receive) -> None:
        if self.status is not None:
            # Leaving the reply unfinished closes the connection, so the client cannot take it for complete.
            _log.warning("Request %s was cut short: %s", self.request_id, error.message)
            return
        await error_reply(error, self.request_id)(scope, receive, self.send)


def _headers(scope: Scope) -> dict[str, str]:
    """The values of a repeated name are joined, so that what is signed is what is acted on."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers
