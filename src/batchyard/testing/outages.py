"""Answers chosen calls with 503, as a Batch account does when it is throttled."""

import uuid
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from batchyard.api.http.replies import error_reply
from batchyard.model.errors import BatchError

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_OWN_ROUTES = "/batchyard/"


@dataclass
class Outage:
    calls: int
    method: str | None
    path: str | None
    retry_after: int
    # Such as "POST /jobs", oldest first.
    refused: list[str] = field(default_factory=list)

    def end(self) -> None:
        """Refuse no more calls."""
        self.calls = 0

    def covers(self, method: str, path: str) -> bool:
        if len(self.refused) >= self.calls or self.method not in (None, method):
            return False
        # Tasks move their files through our own routes, and would use up refusals that are meant for the program.
        if path.startswith(_OWN_ROUTES) and not (self.path or "").startswith(_OWN_ROUTES):
            return False
        return self.path is None or fnmatchcase(path.lower(), self.path.lower())


class Outages:
    def __init__(self) -> None:
        self._outages: list[Outage] = []

    def add(self, calls: int, method: str | None, path: str | None, retry_after: int) -> Outage:
        for name, number in (("calls", calls), ("retry_after", retry_after)):
            if type(number) is not int or number < 0:
                raise ValueError(f"`{name}` must be a whole number, 0 or more, not {number!r}.")
        if method is not None and method.upper() not in _METHODS:
            raise ValueError(f"`method` must be one of {', '.join(_METHODS)}, not {method!r}.")
        if path is not None and not path.startswith(("/", "*")):
            raise ValueError(f"`path` must begin with / or *, as in '/jobs/*/tasks', not {path!r}.")
        self._outages.append(outage := Outage(calls, method and method.upper(), path, retry_after))
        return outage

    def around(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            await (self._refusal(Request(scope)) or app)(scope, receive, send)

        return guarded

    def _refusal(self, request: Request) -> ASGIApp | None:
        method, path = request.method, request.scope["path"]
        outage = next((outage for outage in self._outages if outage.covers(method, path)), None)
        if outage is None:
            return None
        outage.refused.append(f"{method} {path}")
        request_id, error = str(uuid.uuid4()), BatchError("ServerBusy", "A test asked for this refusal.")
        reply = error_reply(error, request_id, str(request.base_url).rstrip("/"))
        reply.headers.update({"Retry-After": str(outage.retry_after), "request-id": request_id})
        return reply
