"""Puts the gateway, the router and the handlers together as an ASGI application."""

from collections.abc import Mapping
from dataclasses import dataclass

from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from batchyard.api import routes
from batchyard.api.http import access
from batchyard.api.http.authentication import Account
from batchyard.api.http.gateway import REQUEST, Gateway
from batchyard.api.http.request import ApiRequest, Endpoints, Routes
from batchyard.api.management import app as management
from batchyard.model.errors import BatchError, shorten
from batchyard.service.loop import Service
from batchyard.storage import Storage

_ODATA_OPTIONS = ("$filter", "$select", "$expand", "$skiptoken")


def create_app(service: Service, account: str, *, storage: Storage) -> ASGIApp:
    table = [
        *(Route(path, _Resource(path, endpoints, versioned=True)) for path, endpoints in routes.BATCH.items()),
        *(Route(path, _Resource(path, endpoints, versioned=False)) for path, endpoints in routes.OWN.items()),
    ]
    router = Router(table, redirect_slashes=False, default=_no_such_address)
    own = Account(account, service.users)
    managing = Gateway(management.router, service, storage, own, management.error_reply)
    return management.Planes(managing, Gateway(router, service, storage, own))


def own_router(table: Routes) -> Router:
    """For routes that take no api-version, behind a Gateway of the caller's."""
    own = [Route(path, _Resource(path, endpoints, versioned=False)) for path, endpoints in table.items()]
    return Router(own, redirect_slashes=False, default=_no_such_address)


@dataclass(frozen=True)
class _Resource:
    route: str
    endpoints: Endpoints
    versioned: bool

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: ApiRequest = scope[REQUEST]
        if scope["method"] not in self.endpoints:
            raise BatchError("UnsupportedHttpVerb", f"It takes {', '.join(self.endpoints)}.")
        if request.token_scope is not None:
            access.check_scope(request, self.route, is_batch=self.versioned)
        rule, handler = self.endpoints[scope["method"]]
        request = access.admit(request, rule)
        self._check_options(request.options)
        with access.while_valid(request, self.route, is_batch=self.versioned):
            response = await handler(request)
            await response(scope, receive, send)

    def _check_options(self, options: Mapping[str, str]) -> None:
        if self.versioned and "api-version" not in options:
            raise BatchError("MissingRequiredQueryParameter", "Add api-version.", {"QueryParameterName": "api-version"})
        for name in options:
            # Passing over $top or $orderby would answer another question than the one that was asked.
            if name.startswith("$") and name not in _ODATA_OPTIONS:
                reason = f"{shorten(name)} is not among {', '.join(_ODATA_OPTIONS)}."
                raise BatchError("UnsupportedQueryParameter", reason, {"QueryParameterName": shorten(name)})


async def _no_such_address(scope: Scope, _receive: Receive, _send: Send) -> None:
    raise BatchError("InvalidUri", values={"UriPath": shorten(scope["path"])})
