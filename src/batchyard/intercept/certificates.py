"""Makes an account's certificate authority, and the certificates that it signs. Importing this is slow."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from batchyard.host.certificates import Extensions, Party, new_label, of_authority, of_server, sign
from batchyard.intercept import names

_LIFETIME = timedelta(days=20 * 365)
# For machines whose clocks are behind.
_BACKDATING = timedelta(days=2)
_EVERY_ADDRESS = ("0.0.0.0/0", "::/0")


def new_authority(account: str) -> str:
    """As PEM: the root, an issuer below it, and the issuer's key. The root's key is thrown away.

    There are two because Java ignores the name constraints of a root.
    """
    label, constraints = new_label(), _constraints(account)
    root, issuer = Party.new(f"Batchyard root {label}"), Party.new(f"Batchyard issuer {label}")
    return (
        _sign(root, root, of_authority(constraints, depth=1))
        + _sign(issuer, root, of_authority(constraints, depth=0))
        + issuer.key_as_pem
    )


def issue(authority: str, host: str) -> str:
    """As PEM: a certificate for the host, its issuer, and its key."""
    _, issuer = x509.load_pem_x509_certificates(authority.encode())
    issuer_key, server = serialization.load_pem_private_key(authority.encode(), None), Party.new("Batchyard server")
    assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
    own = _sign(server, Party(issuer.subject, issuer_key), of_server([x509.DNSName(host)]))
    return own + issuer.public_bytes(serialization.Encoding.PEM).decode() + server.key_as_pem


def _constraints(account: str) -> x509.NameConstraints:
    # A constraint covers whole labels from the right, so it cannot name one account in every region.
    permitted = [x509.DNSName(name) for name in (names.blob_host(account), names.BATCH_DOMAIN, names.MANAGEMENT_HOST)]
    return x509.NameConstraints(permitted, [x509.IPAddress(ip_network(network)) for network in _EVERY_ADDRESS])


def _sign(subject: Party, issuer: Party, extensions: Extensions) -> str:
    now = datetime.now(UTC)
    return sign(subject, issuer, extensions, now - _BACKDATING, now + _LIFETIME)
