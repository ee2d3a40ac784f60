"""An authenticated request, and the ways in which handlers read it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeAlias, TypeVar
from urllib.parse import unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from batchyard.api.http import identity_references, interception, own_files, passwords
from batchyard.api.http.rules import OwnerCheck, Rule
from batchyard.core.state import State
from batchyard.model import confinement
from batchyard.model.callers import Caller
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError, shorten
from batchyard.model.specs.wire import Spec, SpecT, decode, encode
from batchyard.model.times import Instant, parse_instant
from batchyard.service.loop import Service
from batchyard.storage import Storage
from batchyard.store.queries.view import View

LARGEST_BODY = 1024 * 1024
# The SDK's pollers sleep for five seconds if their first look finds a transitional state.
_POLLER_GRACE = 0.5

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class ApiRequest:
    # Its stream has no limit of size; `body` has one.
    http: Request
    service: Service
    storage: Storage
    account: str
    caller: Caller
    request_id: str
    # The scheme, host and port by which the client reached the server.
    base: str
    # The names in both are in lower case. An option with an empty value is left out.
    headers: Mapping[str, str]
    options: Mapping[str, str]
    # Set if the route is for an owner, and the caller is no administrator.
    owner_check: OwnerCheck | None = None

    @property
    def token_scope(self) -> str | None:
        return self.caller.scope

    @property
    def method(self) -> str:
        return self.http.method

    @property
    def url(self) -> str:
        """The address that was asked for, without its query, and safe to put in a header."""
        return f"{self.base}{self.http.scope['path']}"

    def segment(self, name: str) -> str:
        return unquote(self.http.path_params[name])

    def flag(self, name: str) -> bool:
        value = self.options.get(name, "false").lower()
        if value not in ("true", "false"):
            raise self.bad_option(name, "expected true or false")
        return value == "true"

    def bad_option(self, name: str, problem: str) -> BatchError:
        values = {"QueryParameterName": name, "QueryParameterValue": shorten(self.options[name])}
        return BatchError("InvalidQueryParameterValue", f"{name}: {problem}", values)

    def bad_header(self, name: str, problem: str) -> BatchError:
        values = {"HeaderName": name, "HeaderValue": shorten(self.headers[name])}
        return BatchError("InvalidHeaderValue", f"{name}: {problem}", values)

    def conditions(self, *, tags: bool = True) -> Conditions:
        match, none_match = (self.headers.get(name) if tags else None for name in ("if-match", "if-none-match"))
        modified, unmodified = self._time("if-modified-since"), self._time("if-unmodified-since")
        if (match, unmodified) != (None, None) and (none_match, modified) != (None, None):
            reason = "If-Match goes only with If-Unmodified-Since, and If-None-Match only with If-Modified-Since."
            raise BatchError("MultipleConditionHeadersNotSupported", reason)
        return Conditions(match, none_match, modified, unmodified)

    async def body(self, kind: type[SpecT]) -> SpecT:
        return self.decode(kind, await self._document())

    async def update(self, kind: type[SpecT], stored: Callable[[View], Spec]) -> SpecT:
        """A body that changes a stored spec, whose passwords the client could not read."""
        document = await self._document()
        passwords.restore(document, encode(self.read(stored)))
        return self.decode(kind, document)

    def decode(self, kind: type[SpecT], document: object) -> SpecT:
        spec = decode(kind, document)
        if self.caller.user.is_confined:
            confinement.require_allowed(spec)
        own_files.check(spec, self.token_scope)
        return interception.inherit(self.http.scope, spec)

    async def apply(
        self, operation: Callable[Concatenate[State, P], T], /, *arguments: P.args, **keywords: P.kwargs
    ) -> T:
        """Run an operation of the core, and wait for its commit."""

        def checked(state: State) -> T:
            # A rotation or removal may be ahead of it in the queue.
            self.caller.require_valid(state.users)
            if self.owner_check is not None:
                self.owner_check.in_state(state)
            return operation(state, *arguments, **keywords)

        return await self.service.apply(checked)

    def read(self, look: Callable[[View], T]) -> T:
        """For lookups by id, which take less time than handing them to a thread would."""
        with self.service.reader.view() as view:
            if self.owner_check is not None:
                self.owner_check.in_view(view)
            return look(view)

    async def scan(self, look: Callable[[View], T]) -> T:
        """For reads that grow with the data, and must not hold up scheduling."""
        return await asyncio.to_thread(self.read, look)

    async def wait_while(self, in_transition: Callable[[View], bool], seconds: float = _POLLER_GRACE) -> None:
        """Hold the reply briefly, in the hope that the change is over, or the resource gone, when the client looks."""

        def settled() -> bool:
            with suppress(BatchError):
                return not self.read(in_transition)
            return True

        await self.service.until(settled, seconds)

    def _time(self, name: str) -> Instant | None:
        try:
            return parse_instant(self.headers[name]) if name in self.headers else None
        except ValueError as fault:
            raise self.bad_header(name, str(fault)) from None

    async def _document(self) -> object:
        """No body at all reads as an empty object, which is how clients leave out optional settings."""
        try:
            document = msgspec.json.decode((await self._content()).strip() or b"{}")
            identity_references.check(document, self.account, self.base)
        except (msgspec.DecodeError, UnicodeDecodeError) as fault:
            raise BatchError("InvalidRequestBody", str(fault)) from None
        except RecursionError:
            raise BatchError("InvalidRequestBody", "The JSON is nested too deeply.") from None
        return document

    async def _content(self) -> bytearray:
        _check_size(int(self.headers.get("content-length", 0)))
        content = bytearray()
        async for chunk in self.http.stream():
            content += chunk
            _check_size(len(content))
        return content


Handler: TypeAlias = Callable[[ApiRequest], Awaitable[Response]]
# By method.
Endpoints: TypeAlias = Mapping[str, tuple[Rule, Handler]]
# By address.
Routes: TypeAlias = Mapping[str, Endpoints]


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise BatchError("RequestBodyTooLarge", f"The limit is {LARGEST_BODY} bytes.")
