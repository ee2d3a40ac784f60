"""Tickets, and the sessions that they are exchanged for.

A browser sends a cookie to every port of a host, where another user's program may be listening. So a session has a
second half, the proof, which the page keeps in storage that only its own port can read, and sends in a header.
A download can send no header, so its address ends with a signature made with the proof.
"""

import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl

from starlette.requests import cookie_parser

from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN, UserRecord
from batchyard.model.times import SECOND, Instant
from batchyard.service.users import Users

TICKET_SECONDS = 120
SESSION_SECONDS = 7 * 24 * 3600
PROOF_HEADER = "batchyard-proof"
SIGNATURE = "&signature="

_CLAIM = re.compile(r"([0-9]{1,18})\.[0-9a-f]{16}")


class LoginSession(NamedTuple):
    cookie: str
    proof: str


class Tickets:
    def __init__(self) -> None:
        self._issued: dict[str, tuple[Caller, Instant]] = {}

    def issue(self, caller: Caller, now: Instant) -> str:
        self._issued = {ticket: issued for ticket, issued in self._issued.items() if issued[1] > now}
        ticket = secrets.token_urlsafe(24)
        self._issued[ticket] = caller, now + TICKET_SECONDS * SECOND
        return ticket

    def redeem(self, ticket: str, now: Instant) -> Caller | None:
        """Whoever asked for it."""
        caller, expiry = self._issued.pop(ticket, (None, now))
        return caller if expiry > now else None


class Sessions:
    """Each follows from its user's key, so it outlasts a restart and ends with the key. It is good for one Host."""

    def __init__(self, account: str, users: Users) -> None:
        self.name = account
        self._users = users

    def cookie_name(self, host: str) -> str:
        """Servers on other ports share the browser's jar, and must not replace each other's cookies."""
        return f"batchyard-{_seal(self._users[ADMIN], 'name', host)[:12]}"

    def open(self, user: UserRecord, host: str, now: Instant) -> LoginSession:
        claim = f"{now + SESSION_SECONDS * SECOND}.{secrets.token_hex(8)}"
        cookie = f"{claim}.{_seal(user, 'cookie', host, claim)}"
        return LoginSession(cookie, _seal(user, "proof", cookie))

    def holder_of(self, headers: Mapping[str, str], now: Instant) -> Caller | None:
        """None unless the request has a cookie of ours that is still good."""
        host = headers.get("host", "")
        claim, _, seal = self._cookie(headers).rpartition(".")
        if (match := _CLAIM.fullmatch(claim)) is None or (expiry := int(match[1])) <= now:
            return None
        user = self._users.find(lambda each: _same(seal, _seal(each, "cookie", host, claim)), len(host))
        return None if user is None or user.has_logged_out(expiry) else Caller(user, session=expiry)

    def authenticate(
        self, method: str, path: str, query: str, headers: Mapping[str, str], now: Instant
    ) -> tuple[Caller, dict[str, str]]:
        if (caller := self.holder_of(headers, now)) is not None:
            proof = _seal(caller.user, "proof", self._cookie(headers))
            if _same(headers.get(PROOF_HEADER, ""), proof):
                return caller, dict(parse_qsl(query))
            unsigned = query.rpartition(SIGNATURE)[0]
            if method == "GET" and _same(f"{path}?{query}", signed(f"{path}?{unsigned}", proof)):
                return caller, dict(parse_qsl(unsigned))
        raise BatchError("AuthenticationFailed", "Log in with `batchyard ui`.")

    def _cookie(self, headers: Mapping[str, str]) -> str:
        return cookie_parser(headers.get("cookie", "")).get(self.cookie_name(headers.get("host", "")), "")


def signed(address: str, proof: str) -> str:
    """An address that the session of this proof can GET with its cookie alone."""
    address += "" if "?" in address else "?"
    return address + SIGNATURE + hmac.new(proof.encode(), address.encode(), hashlib.sha256).hexdigest()


def _seal(user: UserRecord, *parts: str) -> str:
    secret = hashlib.sha256(b"batchyard sessions\0" + user.token_secret).digest()
    return hmac.new(secret, "\0".join(parts).encode(), hashlib.sha256).hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
