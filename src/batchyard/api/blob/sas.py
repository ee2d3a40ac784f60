"""Checks shared access signatures: those of a blob, of a container and of the account."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address

from batchyard.api.blob.addresses import Address
from batchyard.api.blob.errors import BlobError, unserved_option
from batchyard.api.blob.sharedkey import signer
from batchyard.model.records import UserRecord
from batchyard.model.times import Instant, format_instant, parse_instant
from batchyard.service.users import Users

OLDEST_VERSION = "2015-04-05"

_VERSION = re.compile(r"20[0-9]{2}-[01][0-9]-[0-3][0-9]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# In the order in which they are signed.
_REPLY_HEADERS = {
    "rscc": "Cache-Control",
    "rscd": "Content-Disposition",
    "rsce": "Content-Encoding",
    "rscl": "Content-Language",
    "rsct": "Content-Type",
}
_FIELDS = ("sp", "ss", "srt", "st", "se", "sip", "spr", "sv", "sr", *_REPLY_HEADERS)
_UNSERVED = {"si": "stored access policies", "skoid": "user delegation", "ses": "encryption scopes"}


@dataclass(frozen=True)
class Sas:
    """What a signature allows at the address for which it was checked."""

    # It allows no more than they may do.
    user: UserRecord
    permissions: str
    # Only the account's has them: s for the service, c for containers, o for blobs.
    resource_types: str | None = None
    reply_headers: Mapping[str, str] = field(default_factory=dict)


def is_version(text: str) -> bool:
    """Any later date passes, so that a new SDK needs no new server."""
    return _VERSION.fullmatch(text) is not None and text >= OLDEST_VERSION


def check(
    account: str, users: Users, address: Address, query: Mapping[str, str], *, scheme: str, client: str, now: Instant
) -> Sas:
    fields = _fields(query)
    is_of_account = bool(fields["ss"] or fields["srt"])
    lines = _account_lines(account, fields) if is_of_account else _service_lines(account, address, fields)
    if (user := signer(users, "\n".join(lines), query["sig"])) is None:
        raise _failed("The signature does not match. Was it made for this resource, with this server's storage key?")
    _check_time(fields, now)
    _check_protocol(fields["spr"], scheme)
    _check_client(fields["sip"], client)
    if not is_of_account:
        return Sas(
            user, fields["sp"], None, {header: fields[name] for name, header in _REPLY_HEADERS.items() if fields[name]}
        )
    if "b" not in fields["ss"]:
        raise BlobError("AuthorizationServiceMismatch", "Its ss lacks b.")
    return Sas(user, fields["sp"], fields["srt"])


def _fields(query: Mapping[str, str]) -> dict[str, str]:
    for name, feature in _UNSERVED.items():
        if query.get(name):
            raise unserved_option(name, feature)
    fields = {name: query.get(name, "") for name in _FIELDS}
    for name, value in fields.items():
        # A line break would move text from one signed field to the next, or start a header of the reply.
        if _CONTROL.search(value):
            raise _failed(f"The signature's {name} holds a control character.")
        if not value and name in ("sv", "sp", "se"):
            raise _failed(f"The signature lacks {name}.")
    if not is_version(fields["sv"]):
        raise _failed(f"sv: expected a version from {OLDEST_VERSION} on.")
    return fields


def _account_lines(account: str, fields: Mapping[str, str]) -> list[str]:
    encryption_scope = [""] if fields["sv"] >= "2020-12-06" else []
    signed = (fields[name] for name in ("sp", "ss", "srt", "st", "se", "sip", "spr", "sv"))
    return [account, *signed, *encryption_scope, ""]


def _service_lines(account: str, address: Address, fields: Mapping[str, str]) -> list[str]:
    """The resource is taken from the request, so that the signature fits no other."""
    kind, version = fields["sr"], fields["sv"]
    if kind in ("bs", "bv", "d"):
        raise unserved_option("sr", "signatures for snapshots, versions or directories")
    if kind not in ("b", "c"):
        raise _failed("sr: expected b or c.")
    if not (address.blob if kind == "b" else address.container):
        raise _failed(f"The signature is for a {'blob' if kind == 'b' else 'container'}, and the address names none.")
    resource = f"/blob/{account}/{address.container}" + (f"/{address.blob}" if kind == "b" else "")
    policy = snapshot = encryption_scope = ""
    lines = [fields["sp"], fields["st"], fields["se"], resource, policy, fields["sip"], fields["spr"], version]
    if version >= "2018-11-09":
        lines += [kind, snapshot]
    if version >= "2020-12-06":
        lines.append(encryption_scope)
    return [*lines, *(fields[name] for name in _REPLY_HEADERS)]


def _check_time(fields: Mapping[str, str], now: Instant) -> None:
    try:
        start, expiry = parse_instant(fields["st"]) if fields["st"] else now, parse_instant(fields["se"])
    except ValueError as fault:
        raise _failed(f"st and se: {fault}.") from None
    if now >= expiry:
        raise _failed(f"The signature expired at {format_instant(expiry)}, and it is {format_instant(now)}.")
    if now < start:
        raise _failed(f"The signature is valid from {format_instant(start)}, and it is {format_instant(now)}.")


def _check_protocol(allowed: str, scheme: str) -> None:
    if allowed and scheme not in allowed.split(","):
        raise BlobError("AuthorizationProtocolMismatch", f"Its spr lacks {scheme}.")


def _check_client(allowed: str, client: str) -> None:
    if not allowed:
        return
    first, _, last = allowed.partition("-")
    try:
        lowest, highest = IPv4Address(first), IPv4Address(last or first)
    except ValueError:
        raise _failed("sip: expected an IPv4 address, or two with a hyphen.") from None
    address = ip_address(client) if client else None
    source = address.ipv4_mapped if isinstance(address, IPv6Address) else address
    if source is None or not lowest <= source <= highest:
        raise BlobError("AuthorizationSourceIPMismatch", f"The request came from {client or 'an unknown address'}.")


def _failed(reason: str) -> BlobError:
    return BlobError("AuthenticationFailed", reason, {"AuthenticationErrorDetail": reason})
