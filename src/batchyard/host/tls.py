"""How a client or a transfer comes to trust a Batchyard server."""

import ssl

_PEM_END = "-----END CERTIFICATE-----"


def trusting_only(certificate: str) -> ssl.SSLContext:
    """Exactly the first certificate in this PEM text, under any name. Raises ssl.SSLError or ValueError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The certificate carries the machine's public name, while clients on that machine use its loopback address.
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate.partition(_PEM_END)[0] + _PEM_END)
    return context
