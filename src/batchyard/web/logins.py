"""Tickets, and the sessions that they are exchanged for.

A browser sends a cookie to every port of a host, where another user's program may be listening. So a session has a
second half, the proof, which the page keeps in storage that only its own port can read, and sends in a header.
"""

import hashlib
import hmac
import secrets
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl

from starlette.requests import cookie_parser

from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN
from batchyard.model.times import SECOND, Instant
from batchyard.service.users import Users

TICKET_SECONDS = 120
SESSION_SECONDS = 7 * 24 * 3600
PROOF_HEADER = "batchyard-proof"


class LoginSession(NamedTuple):
    cookie: str
    proof: str


class Tickets:
    def __init__(self) -> None:
        self._expiries: dict[str, Instant] = {}

    def issue(self, now: Instant) -> str:
        self._expiries = {ticket: expiry for ticket, expiry in self._expiries.items() if expiry > now}
        ticket = secrets.token_urlsafe(24)
        self._expiries[ticket] = now + TICKET_SECONDS * SECOND
        return ticket

    def redeem(self, ticket: str, now: Instant) -> bool:
        return self._expiries.pop(ticket, now) > now


class Sessions:
    """They follow from the key, so they outlast a restart and none is stored. Each is good for one Host."""

    def __init__(self, account: str, users: Users) -> None:
        self.name = account
        self._users = users
        self._secret = hashlib.sha256(b"batchyard sessions\0" + users[ADMIN].token_secret).digest()

    def cookie_name(self, host: str) -> str:
        """Servers on other ports share the browser's jar, and must not replace each other's cookies."""
        return f"batchyard-{self._seal('name', host)[:12]}"

    def open(self, host: str, now: Instant) -> LoginSession:
        claim = f"{now + SESSION_SECONDS * SECOND}.{secrets.token_hex(8)}"
        cookie = f"{claim}.{self._seal('cookie', host, claim)}"
        return LoginSession(cookie, self._seal("proof", cookie))

    def cookie_of(self, headers: Mapping[str, str], now: Instant) -> str | None:
        """None unless the request has a cookie of ours that is still good."""
        host = headers.get("host", "")
        cookie = cookie_parser(headers.get("cookie", "")).get(self.cookie_name(host), "")
        claim, _, seal = cookie.rpartition(".")
        return cookie if _same(seal, self._seal("cookie", host, claim)) and int(claim.split(".")[0]) > now else None

    def authenticate(
        self, method: str, path: str, query: str, headers: Mapping[str, str], now: Instant
    ) -> tuple[Caller, dict[str, str]]:
        cookie = self.cookie_of(headers, now)
        if cookie is None or not _same(headers.get(PROOF_HEADER, ""), self._seal("proof", cookie)):
            raise BatchError("AuthenticationFailed", "Log in with `batchyard ui`.")
        return Caller(self._users[ADMIN]), dict(parse_qsl(query))

    def _seal(self, *parts: str) -> str:
        return hmac.new(self._secret, "\0".join(parts).encode(), hashlib.sha256).hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
