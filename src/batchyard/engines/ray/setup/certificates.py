"""The certificates with which the parts of a server's own Ray encrypt their traffic and recognise each other.

They follow from the join secret, so every machine makes its own and the join line carries nothing more. That gives its
holder no new power, as the secret already runs code on every machine. Nothing but this Ray trusts them.
"""

import hmac
import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from ipaddress import ip_address

import grpc
import psutil
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from batchyard.engines.ray.control_store import ControlStore
from batchyard.host.certificates import Extensions, Party, sign

# Every node has this name too, so that the head can be verified by whichever name or address it is reached.
_ANY_NODE = "ray.batchyard.invalid"
# Ray reads a certificate only once, so an expiry would break a running cluster. They end when the secret changes.
_VALIDITY = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


def authority(secret: str) -> str:
    """As PEM, without its key."""
    cluster = _party(secret, "cluster")
    return sign(cluster, cluster, [(x509.BasicConstraints(ca=True, path_length=0), True)], *_VALIDITY)


def identity(secret: str, addresses: Iterable[str] = ()) -> str:
    """As PEM: the certificate of a node with these IP addresses, and its key."""
    names = [x509.DNSName(_ANY_NODE), x509.DNSName("localhost")]
    extensions: Extensions = [
        (x509.BasicConstraints(ca=False, path_length=None), True),
        (x509.SubjectAlternativeName([*names, *(x509.IPAddress(ip_address(each)) for each in addresses)]), False),
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]), False),
    ]
    node = _party(secret, "node")
    return sign(node, _party(secret, "cluster"), extensions, *_VALIDITY) + node.key_as_pem


def own_addresses() -> set[str]:
    """Ray's parts reach each other over loopback too, and it swaps a loopback address for one of its own choosing."""
    return {
        each.address.partition("%")[0]
        for card in psutil.net_if_addrs().values()
        for each in card
        if each.family in (socket.AF_INET, socket.AF_INET6)
    }


def control_store(head: str, secret: str) -> ControlStore:
    """The secret is sent only to a head that has shown that it knows it."""
    own = identity(secret).encode()
    credentials = grpc.ssl_channel_credentials(authority(secret).encode(), own, own)
    return ControlStore(head, secret, credentials, certified_as=_ANY_NODE)


def _party(secret: str, role: str) -> Party:
    """Always the same, so a file that is written anew fits whatever a running Ray has read of the old one."""
    label, seed = (
        hmac.digest(secret.encode(), f"Ray TLS {role} {part}".encode(), "sha256") for part in ("name", "key")
    )
    # With the label, another cluster's certificate fails as unknown and not as forged.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Batchyard {role} {label[:6].hex()}")])
    # 248 bits are always less than the curve's order.
    return Party(name, ec.derive_private_key(int.from_bytes(seed[:31]) + 1, ec.SECP256R1()))
