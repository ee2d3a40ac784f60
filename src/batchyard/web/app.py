"""Serves the dashboard under /ui/, in front of the API."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from batchyard.api.app import own_router
from batchyard.api.http.authentication import Account
from batchyard.api.http.gateway import Gateway
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.http.rules import Rule
from batchyard.core.account import users
from batchyard.model.errors import BatchError
from batchyard.service.clock import wall_time
from batchyard.service.loop import Service
from batchyard.storage import Storage
from batchyard.web import guard, routes
from batchyard.web.logins import SESSION_SECONDS, SIGNATURE, TICKET_SECONDS, Sessions, Tickets

_TICKETS = "/batchyard/v1/dashboard/tickets"
_HOME, _LOGIN, _SESSION = "/ui/", "/ui/login", "/ui/session"
_TICKET_HEADER = "batchyard-ticket"
_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
# What the page that says how to log in is made of.
_PUBLIC = frozenset({_LOGIN, *(_HOME + name for name in ("login.js", "api.js", "theme.js", "style.css", "icon.svg"))})
# These hold no data and do nothing, so a link from any site may lead to them.
_LINKABLE = _PUBLIC | {"/", "/ui", _HOME}


class Dashboard:
    def __init__(self, api: ASGIApp, service: Service, storage: Storage, account: Account) -> None:
        self._api, self._service = api, service
        self._hosts, self._tickets = guard.OwnHosts(), Tickets()
        self._sessions = Sessions(account.name, account.users)
        self._ticket_api = Gateway(
            own_router({_TICKETS: {"POST": (Rule.ANY_USER, self._issue_ticket)}}), service, storage, account
        )
        self._data = Gateway(own_router(routes.ROUTES), service, storage, self._sessions)
        files = {_HOME + file.relative_to(_STATIC).as_posix(): file for file in _STATIC.rglob("*.*")}
        self._files = files | {_HOME: _STATIC / "index.html", _LOGIN: _STATIC / "login.html"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path == _TICKETS:
            await self._ticket_api(scope, receive, send)
        elif path.startswith(_HOME) or path == "/ui" or (path == "/" and _is_a_person(Request(scope))):
            is_download = path.startswith(routes.PREFIX) and SIGNATURE.encode() in scope["query_string"]
            # A browser asks for the icon again whenever the address changes, unless it may keep it.
            send = guard.hardened(send, is_download=is_download, may_be_kept=path == _HOME + "icon.svg")
            await self._answer(Request(scope))(scope, receive, send)
        else:
            await self._api(scope, receive, send)

    def _answer(self, request: Request) -> ASGIApp:
        path, method, headers = request.scope["path"], request.method, request.headers
        is_logged_in = self._sessions.holder_of(headers, wall_time()) is not None
        # A cookie is good for one Host, so it vouches for a name that a restart has forgotten.
        if not (is_logged_in or self._hosts.include(headers.get("host", ""), request.scope)):
            return _refusal(403, "The dashboard is not served under this host name. Run `batchyard ui` for a link.")
        if path not in _LINKABLE and guard.is_cross_site(method, headers):
            return _refusal(403, "The dashboard takes no requests from other sites. Run `batchyard ui` for a link.")
        if path.startswith(routes.PREFIX):
            return self._data
        if path == _SESSION and method in ("POST", "DELETE"):
            return self._log_in(request) if method == "POST" else self._log_out
        return self._file(path, is_logged_in) if method in ("GET", "HEAD") else _refusal(405, "This takes only GET.")

    def _file(self, path: str, is_logged_in: bool) -> Response:
        if not path.startswith(_HOME):
            return RedirectResponse(_HOME, 303)
        if not (is_logged_in or path in _PUBLIC):
            return RedirectResponse(_LOGIN, 303)
        if (file := self._files.get(path)) is None:
            return _refusal(404, "The dashboard has no such page.")
        return Response(file.read_bytes(), media_type=_TYPES.get(file.suffix))

    async def _issue_ticket(self, request: ApiRequest) -> Response:
        """The ticket goes in the link's fragment, which reaches no log and no Referer."""
        self._hosts.learn(request.headers["host"])
        ticket = self._tickets.issue(request.caller, wall_time())
        return json_reply({"path": f"{_LOGIN}#ticket={ticket}", "seconds": TICKET_SECONDS})

    def _log_in(self, request: Request) -> Response:
        caller = self._tickets.redeem(request.headers.get(_TICKET_HEADER, ""), wall_time())
        if caller is None or not caller.holds_for(self._service.users[caller.user.id]):
            return _refusal(403, "This link has been used or has expired.")
        self._service.audit.note(caller, request.method, _SESSION, 200)
        session = self._sessions.open(caller.user, request.headers["host"], wall_time())
        return self._with_cookie(json_reply({"proof": session.proof}), request, session.cookie, SESSION_SECONDS)

    async def _log_out(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The session ends on the server too, so that a copy of it is worth nothing."""
        request, reply = Request(scope), Response(status_code=204)
        caller = self._sessions.holder_of(request.headers, wall_time())
        if caller is not None and caller.session is not None:
            try:
                await self._service.apply(users.log_out, caller.user.id, caller.session)
            except BatchError as error:
                reply = _refusal(error.status, error.message)
        await self._with_cookie(reply, request, "", 0)(scope, receive, send)

    def _with_cookie(self, reply: Response, request: Request, value: str, seconds: int) -> Response:
        name = self._sessions.cookie_name(request.headers["host"])
        # The page's own scheme, which is not ours behind a proxy that ends TLS.
        secure = request.scope["scheme"] == "https" or request.headers["origin"].startswith("https:")
        # A link from another site must bring the cookie, or it would lead to the login.
        reply.set_cookie(name, value, seconds, path=_HOME, secure=secure, httponly=True, samesite="lax")
        return reply


def _is_a_person(request: Request) -> bool:
    return "authorization" not in request.headers and "text/html" in request.headers.get("accept", "")


def _refusal(status: int, reason: str) -> Response:
    return PlainTextResponse(reason, status)
