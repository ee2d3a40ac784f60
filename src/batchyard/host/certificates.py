"""The parts from which certificates and their authorities are made. Importing this is slow."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Each with whether it is critical.
Extensions = list[tuple[x509.ExtensionType, bool]]


class Party(NamedTuple):
    """The subject or the issuer of a certificate."""

    name: x509.Name
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def new(cls, name: str) -> Self:
        return cls(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]), ec.generate_private_key(ec.SECP256R1()))

    @property
    def key_as_pem(self) -> str:
        form = serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def new_label() -> str:
    """For an authority's name. Two servers' may meet in one bundle, where some clients tell them apart by name."""
    return f"{x509.random_serial_number():x}"[:12]


def of_authority(constraints: x509.NameConstraints, depth: int) -> Extensions:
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
    return [(x509.BasicConstraints(ca=True, path_length=depth), True), (constraints, True), (usage, True)]


def of_server(names: Iterable[x509.GeneralName]) -> Extensions:
    return [
        (x509.BasicConstraints(ca=False, path_length=None), True),
        (x509.SubjectAlternativeName(names), False),
        (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False),
    ]


def sign(subject: Party, issuer: Party, extensions: Extensions, start: datetime, end: datetime) -> str:
    """As PEM."""
    public = subject.key.public_key()
    builder = x509.CertificateBuilder(issuer.name, subject.name, public, x509.random_serial_number(), start, end)
    for extension, is_critical in (
        *extensions,
        (x509.SubjectKeyIdentifier.from_public_key(public), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()), False),
    ):
        builder = builder.add_extension(extension, is_critical)
    return builder.sign(issuer.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
