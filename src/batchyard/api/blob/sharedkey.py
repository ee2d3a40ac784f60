"""Checks Storage's SharedKey signature, which covers other things than Batch's does.

Clients disagree on details of what is signed, so each of their readings is tried.
"""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from itertools import product

from batchyard.api.blob.addresses import no_such_account
from batchyard.api.blob.errors import BlobError
from batchyard.model.records import UserRecord
from batchyard.model.sharedkey import SIGNED_HEADERS
from batchyard.model.times import MINUTE, Instant, format_http_date, parse_instant
from batchyard.service.users import Users

_WINDOW_MINUTES = 15
# Azure sorts as .NET does, with no weight for "-" and with "_" before the digits. Older clients only come near that.
_HEADER_ORDERS: tuple[Callable[[str], str], ...] = (
    lambda name: name.replace("-", "").replace("_", "."),
    lambda name: name.replace("_", "."),
    lambda name: name,
)


def signer(users: Users, text: str, claimed: str) -> UserRecord | None:
    """The user whose storage key gives this signature."""
    message, signature = text.encode(), claimed.encode()

    def has_signed(user: UserRecord) -> bool:
        return hmac.compare_digest(b64encode(hmac.digest(b64decode(user.storage_key), message, "sha256")), signature)

    return users.find(has_signed, len(message))


def check(
    account: str,
    users: Users,
    method: str,
    path: str,
    query: Mapping[str, str],
    headers: Mapping[str, str],
    now: Instant,
) -> UserRecord:
    named, _, claimed = headers["authorization"].partition(" ")[2].strip().partition(":")
    if named != account:
        raise BlobError("AuthenticationFailed", no_such_account(named))
    _check_date(headers, now)
    for standard, own, options in product(_standard_lines(headers), _own_lines(headers), _query_lines(query)):
        if user := signer(users, "\n".join((method, *standard, *own, f"/{account}{path}", *options)), claimed):
            return user
    reason = "The signature does not match. Is the key the one that `batchyard env --storage` prints?"
    raise BlobError("AuthenticationFailed", reason)


def _check_date(headers: Mapping[str, str], now: Instant) -> None:
    try:
        sent = parse_instant(headers.get("x-ms-date") or headers.get("date", ""))
    except ValueError as fault:
        raise BlobError("AuthenticationFailed", f"x-ms-date or Date: {fault}.") from None
    if abs(sent - now) > _WINDOW_MINUTES * MINUTE:
        reason = f"Its date is more than {_WINDOW_MINUTES} minutes from the server's time, {format_http_date(now)}."
        raise BlobError("AuthenticationFailed", reason)


def _standard_lines(headers: Mapping[str, str]) -> Iterator[list[str]]:
    """A length of 0 is signed as nothing. So is Date beside x-ms-date, except by Python."""
    signed = {**headers, "content-length": headers.get("content-length", "").lstrip("0")}
    yield [signed.get(name, "") for name in SIGNED_HEADERS]
    if "date" in headers and headers.get("x-ms-date"):
        yield ["" if name == "date" else signed.get(name, "") for name in SIGNED_HEADERS]


def _own_lines(headers: Mapping[str, str]) -> Iterator[list[str]]:
    names = [name for name in headers if name.startswith("x-ms-")]
    for ordered in dict.fromkeys(tuple(sorted(names, key=order)) for order in _HEADER_ORDERS):
        yield [f"{name}:{headers[name]}" for name in ordered]


def _query_lines(query: Mapping[str, str]) -> Iterator[list[str]]:
    """JavaScript signs no empty value, and none is acted on."""
    yield [f"{name}:{query[name]}" for name in sorted(query)]
    if not all(query.values()):
        yield [f"{name}:{query[name]}" for name in sorted(query) if query[name]]
