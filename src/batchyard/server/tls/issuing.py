"""Makes an authority for the server's own names, and all that it will ever sign. Importing this is slow.

The authority's key is never stored. So whoever trusts it trusts these names alone, even with a client that ignores name
constraints, and even if the data directory is stolen. In return, renewals must be signed in advance.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network

from cryptography import x509

from batchyard.host.certificates import Party, new_label, of_authority, of_server, sign
from batchyard.model.addresses import is_address
from batchyard.server.tls.series import TERM_SECONDS, Series

_TERMS = 20
# Before and after its term, for clocks that are wrong. Apple's systems refuse a certificate of over 825 days.
_MARGIN = timedelta(days=30)
_EVERY_ADDRESS = ("0.0.0.0/0", "::/0")


def new_series(names: Sequence[str], now: float) -> Series:
    authority, server = Party.new(f"Batchyard authority {new_label()}"), Party.new("Batchyard server")
    start, term = datetime.fromtimestamp(now, UTC), timedelta(seconds=TERM_SECONDS)
    periods = [(start + n * term - _MARGIN, start + (n + 1) * term + _MARGIN) for n in range(_TERMS)]
    extensions = of_server(x509.IPAddress(ip_address(n)) if is_address(n) else x509.DNSName(n) for n in names)
    return Series(
        names=tuple(names),
        start=now,
        authority=sign(authority, authority, of_authority(_constraints(names), depth=0), periods[0][0], periods[-1][1]),
        certificates=tuple(sign(server, authority, extensions, *period) for period in periods),
        key=server.key_as_pem,
    )


def _constraints(names: Sequence[str]) -> x509.NameConstraints:
    """A kind of name that no constraint mentions would be left free."""
    hosts = [x509.DNSName(name) for name in names if not is_address(name)] or [x509.DNSName("invalid")]
    addresses = [x509.IPAddress(ip_network(name)) for name in names if is_address(name)]
    excluded = None if addresses else [x509.IPAddress(ip_network(network)) for network in _EVERY_ADDRESS]
    return x509.NameConstraints([*hosts, *addresses], excluded)
