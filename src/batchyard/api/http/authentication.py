"""Checks bearer tokens and SharedKey signatures.

Clients disagree on details of what is signed, so each of their readings is tried.
"""

import hmac
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Protocol
from urllib.parse import parse_qsl, quote, unquote_to_bytes

from batchyard.api.http.identity import FOREIGN_TOKEN
from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import UserRecord
from batchyard.model.sharedkey import sign, string_to_sign
from batchyard.model.times import MINUTE, Instant, format_http_date, parse_instant
from batchyard.service.users import Users

_WINDOW_MINUTES = 15
_CREDENTIALS = re.compile(r"([^:\s]+):([A-Za-z0-9+/]+=*)")


class Authenticator(Protocol):
    """Decides who is let in, and raises BatchError for a credential that is wrong."""

    @property
    def name(self) -> str: ...

    def authenticate(
        self, method: str, path: str, query: str, headers: Mapping[str, str], now: Instant
    ) -> tuple[Caller, dict[str, str]]: ...


@dataclass(frozen=True)
class Account:
    name: str
    users: Users

    def authenticate(
        self, method: str, path: str, query: str, headers: Mapping[str, str], now: Instant
    ) -> tuple[Caller, dict[str, str]]:
        """Return the query as it was signed, so that nothing is acted on that the signature leaves out."""
        if (bearer := self._bearer(headers)) is not None:
            return bearer, dict(parse_qsl(query))
        claimed = self._claimed_signature(headers)
        _check_date(headers, now)
        for reading in product(_paths(path), _queries(query), _header_sets(headers)):
            if user := self._signer(string_to_sign(self.name, method, *reading), claimed):
                return Caller(user), reading[1]
        reason = "The signature does not match. The key is not this server's, or it has been replaced or removed."
        raise BatchError("AuthenticationFailed", reason)

    def _signer(self, text: bytes, claimed: str) -> UserRecord | None:
        return self.users.find(lambda user: hmac.compare_digest(claimed, sign(user.key, text)), len(text))

    def _bearer(self, headers: Mapping[str, str]) -> Caller | None:
        """None if the request bears no token."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not scheme and "x-identity-header" in headers:
            token = headers["x-identity-header"]
        elif scheme.lower() != "bearer":
            return None
        caller = self.users.bearer_of(token.strip())
        if caller is None:
            raise BatchError("AuthenticationFailed", FOREIGN_TOKEN)
        return caller

    def _claimed_signature(self, headers: Mapping[str, str]) -> str:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "sharedkey":
            raise BatchError("AuthenticationFailed", "It needs an Authorization header of the SharedKey scheme.")
        match = _CREDENTIALS.fullmatch(credentials.strip())
        if match is None:
            raise BatchError("InvalidAuthenticationInfo", "Expected 'SharedKey <account>:<signature in base64>'.")
        if match[1] != self.name:
            raise BatchError("AuthenticationFailed", f"This server has no account named {shorten(match[1])!r}.")
        return match[2]


def _check_date(headers: Mapping[str, str], now: Instant) -> None:
    name = "ocp-date" if "ocp-date" in headers else "date"
    if name not in headers:
        raise BatchError("MissingRequiredHeader", "Send the time in ocp-date or Date.", {"HeaderName": "ocp-date"})
    try:
        sent = parse_instant(headers[name])
    except ValueError as fault:
        raise BatchError("InvalidHeaderValue", f"{name}: {fault}", {"HeaderName": name}) from None
    if abs(sent - now) > _WINDOW_MINUTES * MINUTE:
        reason = f"Its {name} is more than {_WINDOW_MINUTES} minutes from the server's time, {format_http_date(now)}."
        raise BatchError("AuthenticationFailed", reason)


def _paths(path: str) -> Iterator[str]:
    """aiohttp undoes some escapes after the SDK has signed, and JavaScript adds one."""
    escaped = "/".join(quote(unquote_to_bytes(segment), safe="") for segment in path.split("/"))
    return iter(dict.fromkeys((path, escaped, path.replace("%27", "'"))))


def _queries(query: str) -> list[dict[str, str]]:
    """Python signs no empty value and the first of a repeated name; Java signs the last, under lower-case names."""
    sent = parse_qsl(query, keep_blank_values=True)
    filled = [(name, value) for name, value in sent if value]
    readings: list[dict[str, str]] = []
    for pairs, lower_case in product((filled, sent), (False, True)):
        named = [(name.lower() if lower_case else name, value) for name, value in pairs]
        for reading in (dict(reversed(named)), dict(named)):
            if reading not in readings:
                readings.append(reading)
    return readings


def _header_sets(headers: Mapping[str, str]) -> list[Mapping[str, str]]:
    """The length of a missing body is signed as 0 or as nothing, whichever of the two is sent."""
    length = headers.get("content-length", "")
    if length not in ("", "0"):
        return [headers]
    return [headers, {**headers, "content-length": "" if length else "0"}]
