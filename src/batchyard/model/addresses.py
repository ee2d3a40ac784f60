"""Network addresses as text, in which an IPv6 host stands in brackets."""

import ipaddress
import re
from contextlib import suppress

_HOST_NAME = re.compile(r"(?=.{1,253}$)(?![0-9.]+$)[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_host_port(address: str) -> tuple[str, str]:
    """Undoes `join_host_port`. It checks nothing, so it is not for what a user typed."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), port


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def canonical_host(text: str) -> str:
    """As a certificate spells it. Raises ValueError."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.strip("[]").partition("%")[0]))
    with suppress(UnicodeError):
        if _HOST_NAME.fullmatch(name := text.removesuffix(".").encode("idna").decode().lower()):
            return name
    raise ValueError(f"{text!r} is neither a host name nor an IP address")


def is_local(host: str) -> bool:
    """Whether a proxy would take the host for its own machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
