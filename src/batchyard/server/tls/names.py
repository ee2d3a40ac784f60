"""The names and addresses by which other machines reach the server."""

import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import psutil

from batchyard.model.addresses import canonical_host, is_address, is_local
from batchyard.server.options import ServerError, ServerOptions


class Names(NamedTuple):
    # Those that clients are told, of which the first is for users.
    needed: tuple[str, ...]
    # Those of the machine, which come and go. They are put in a new certificate, but are no reason to make one.
    others: tuple[str, ...]

    @property
    def every(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.needed + self.others))

    @property
    def forwarded(self) -> str | None:
        """An address that is not the machine's, as behind NAT. No connection shows that it came by that."""
        return next((name for name in self.needed if is_address(name) and name not in self.others), None)


def names_of(options: ServerOptions, ip: str) -> Names:
    """`ip` is what it listens on."""
    listening, own_name = ip_address(ip.partition("%")[0]), []
    with suppress(ValueError):
        own_name = [name for name in [canonical_host(socket.gethostname())] if not is_local(name)]
    if listening.is_unspecified:
        others = _addresses(socket.AF_INET if listening.version == 4 else socket.AF_INET6) + own_name
        return Names(options.public_hosts or (*others, "localhost")[:1], tuple(others))
    try:
        host = canonical_host(options.host)
    except ValueError as fault:
        raise ServerError(f"Cannot use --host: {fault}.") from None
    return Names(tuple(dict.fromkeys((*options.public_hosts, host))), (str(listening), *own_name))


def _addresses(family: socket.AddressFamily) -> list[str]:
    """Those on the interface of the default route come first."""
    leading, states = _default_interfaces(), psutil.net_if_stats()
    found = [
        (interface not in leading, ip_address(entry.address.partition("%")[0]))
        for interface, entries in psutil.net_if_addrs().items()
        if interface not in states or states[interface].isup
        for entry in entries
        if entry.family == family
    ]
    found.sort(key=lambda pair: pair[0])
    return [str(address) for _, address in found if not (address.is_loopback or address.is_link_local)]


def _default_interfaces() -> set[str]:
    with suppress(OSError):
        routes = [line.split() for line in Path("/proc/net/route").read_text(errors="replace").splitlines()[1:]]
        return {route[0] for route in routes if route[1] == route[7] == "00000000"}
    return set()
