"""Routes management requests, checks who sends them, and gives refusals the management plane's shape."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from batchyard.api.http import access, identity
from batchyard.api.http.gateway import REQUEST
from batchyard.api.http.request import ApiRequest, Endpoints
from batchyard.api.http.rules import Rule
from batchyard.api.management import account, pools
from batchyard.model.errors import BatchError, shorten
from batchyard.model.identity import Audience

# Resource Manager ignores the case of an address.
_ADDRESS = re.compile(
    r"/subscriptions/(?P<subscription>[^/]+)/resourceGroups/(?P<group>[^/]+)"
    r"/providers/Microsoft\.Batch/batchAccounts/(?P<account>[^/]+)(?:/(?P<kind>[^/]+)(?:/(?P<pool>[^/]+))?)?",
    re.IGNORECASE,
)
# By the collection under the account, and by whether an item of it is named.
ROUTES: Mapping[tuple[str, bool], Endpoints] = {
    ("", False): {"GET": (Rule.ANY_USER, account.get_account)},
    ("pools", False): {"GET": (Rule.PER_ITEM, pools.list_pools)},
    ("pools", True): {
        "GET": (Rule.PER_ITEM, pools.get_pool),
        "PUT": (Rule.POOL_OWNER, pools.put_pool),
        "DELETE": (Rule.POOL_OWNER, pools.delete_pool),
    },
    (pools.DELETIONS.lower(), True): {"GET": (Rule.ANY_USER, pools.get_deletion)},
}
_RENAMED = {
    "AuthenticationFailed": (401, "AuthenticationFailed"),
    "Forbidden": (403, "AuthorizationFailed"),
}


@dataclass(frozen=True)
class Planes:
    """Hands each request to the management plane or to the rest of the server."""

    management: ASGIApp
    rest: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.management if _is_management(scope) else self.rest)(scope, receive, send)


def _is_management(scope: Scope) -> bool:
    if scope["type"] != "http":
        return False
    host = next((value for name, value in scope["headers"] if name == b"host"), b"")
    is_named = host.decode("latin-1").lower().partition(":")[0] == account.MANAGEMENT_HOST
    return is_named or scope["path"].lower().startswith("/subscriptions/")


async def router(scope: Scope, receive: Receive, send: Send) -> None:
    """It stands behind a Gateway."""
    request: ApiRequest = scope[REQUEST]
    if request.token_scope is not None:
        identity.require(request.token_scope, Audience.MANAGEMENT, request.service)
    address = _ADDRESS.fullmatch(scope["path"])
    if address is None:
        raise _not_served(request)
    scope["path_params"] = address.groupdict()
    if (name := request.segment("account")).lower() != request.account.lower():
        raise BatchError("ResourceNotFound", f"This server is the account {request.account!r}, not {shorten(name)!r}.")
    endpoint = ROUTES.get(((address["kind"] or "").lower(), bool(address["pool"])), {}).get(request.method)
    if endpoint is None:
        raise _not_served(request)
    rule, handler = endpoint
    request = access.admit(request, rule)
    _check_options(request.options)
    response = await handler(request)
    response.headers["x-ms-request-id"] = request.request_id
    await response(scope, receive, send)


def error_reply(error: BatchError, request_id: str, _base: str) -> Response:
    status, code = _RENAMED.get(error.code, (error.status, error.code))
    body = {
        "code": code,
        "message": error.message,
        "target": error.values.get("PropertyPath", "BatchAccount"),
        "details": [{"code": key, "message": value} for key, value in error.values.items()],
    }
    return JSONResponse({"error": body}, status, {"x-ms-request-id": request_id})


def _not_served(request: ApiRequest) -> BatchError:
    asked = f"{shorten(request.method)} {shorten(request.http.scope['path'])}"
    served = "Of the management plane, Batchyard serves GET of its account, and PUT, GET, list and DELETE of pools."
    return BatchError("UnsupportedOperation", f"{asked} is not served. {served}")


def _check_options(options: Mapping[str, str]) -> None:
    if "api-version" not in options:
        raise BatchError("MissingApiVersionParameter")
    for name in options:
        if name.startswith("$") and name != "$skiptoken":
            reason = f"The management routes take no {shorten(name)}. The Batch API has $filter and $select."
            raise BatchError("UnsupportedQueryParameter", reason, {"QueryParameterName": shorten(name)})
