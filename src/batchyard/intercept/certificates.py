"""Makes an account's certificate authority, and the certificates that it signs. Importing this is slow."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from batchyard.intercept import names

_LIFETIME = timedelta(days=20 * 365)
# For machines whose clocks are behind.
_BACKDATING = timedelta(days=2)
_EVERY_ADDRESS = ("0.0.0.0/0", "::/0")

_Signer = tuple[x509.Name, ec.EllipticCurvePrivateKey]


def new_authority(account: str) -> str:
    """As PEM: the root, an issuer below it, and the issuer's key. The root's key is thrown away.

    There are two because Java ignores the name constraints of a root.
    """
    root_key, issuer_key = _new_key(), _new_key()
    # Two servers' roots may meet in one bundle, where some clients tell them apart by name alone.
    label = f"{x509.random_serial_number():x}"[:12]
    root = _name(f"Batchyard root {label}"), root_key
    issuer = _name(f"Batchyard issuer {label}"), issuer_key
    return (
        _sign(root, root, _of_authority(account, depth=1))
        + _sign(issuer, root, _of_authority(account, depth=0))
        + _as_pem(issuer_key)
    )


def issue(authority: str, host: str) -> str:
    """As PEM: a certificate for the host, its issuer, and its key."""
    _, issuer = x509.load_pem_x509_certificates(authority.encode())
    issuer_key, key = serialization.load_pem_private_key(authority.encode(), None), _new_key()
    assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
    extensions: list[tuple[x509.ExtensionType, bool]] = [
        (x509.BasicConstraints(ca=False, path_length=None), True),
        (x509.SubjectAlternativeName([x509.DNSName(host)]), False),
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
    ]
    own = _sign((_name("Batchyard server"), key), (issuer.subject, issuer_key), extensions)
    return own + issuer.public_bytes(serialization.Encoding.PEM).decode() + _as_pem(key)


def _of_authority(account: str, depth: int) -> list[tuple[x509.ExtensionType, bool]]:
    # A constraint covers whole labels from the right, so it cannot name one account in every region.
    permitted = [x509.DNSName(name) for name in (names.blob_host(account), names.BATCH_DOMAIN, names.MANAGEMENT_HOST)]
    excluded = [x509.IPAddress(ip_network(network)) for network in _EVERY_ADDRESS]
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    return [
        (x509.BasicConstraints(ca=True, path_length=depth), True),
        (x509.NameConstraints(permitted, excluded), True),
        (usage, True),
    ]


def _sign(subject: _Signer, issuer: _Signer, extensions: list[tuple[x509.ExtensionType, bool]]) -> str:
    (name, key), (issuer_name, issuer_key), now = subject, issuer, datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name, name, key.public_key(), x509.random_serial_number(), now - _BACKDATING, now + _LIFETIME
    )
    for extension, is_critical in (
        *extensions,
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False),
    ):
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _as_pem(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
