"""How a client or a transfer comes to trust a Batchyard server."""

import re
import ssl

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def certificates_in(pem: str) -> list[str]:
    return [f"{found}\n" for found in _CERTIFICATE.findall(pem)]


def trusting_only(pem: str) -> ssl.SSLContext:
    """Exactly these certificates and what they signed, under any name. Raises ssl.SSLError or ValueError.

    So they must be the server's certificate or its own authorities, which sign for nobody else.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A client may come by an address that the certificate lacks, such as loopback or that of a forwarded port.
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=pem)
    return context
