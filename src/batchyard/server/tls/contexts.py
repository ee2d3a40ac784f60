"""Chooses what a server shows to its clients: the given certificate, its own, or none."""

import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from itertools import chain
from tempfile import NamedTemporaryFile
from typing import NoReturn

from batchyard.client.datadir import DataDirectory
from batchyard.server.options import ServerError, ServerOptions
from batchyard.server.tls import series
from batchyard.server.tls.names import Names, names_of
from batchyard.server.tls.series import Series
from batchyard.service.server_log import log

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Tls:
    # For a connection that is made now, to this address of the machine.
    context: Callable[[str], ssl.SSLContext]
    # As PEM, what Batchyard's own clients know the server by: the given certificate, or else its own authorities.
    trusted: str


def given_certificate(options: ServerOptions) -> Tls | None:
    """What is trusted is without any chain or key that shares its file."""

    def refuse_password() -> NoReturn:
        raise ServerError("The TLS key is encrypted. Give one that needs no password.")

    if options.certificate is None:
        if options.private_key is not None:
            raise ServerError("A TLS key needs a certificate.")
        return None
    files = " with the key ".join(str(path) for path in (options.certificate, options.private_key) if path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(options.certificate, options.private_key, refuse_password)
        own = _PEM_CERTIFICATE.search(options.certificate.read_bytes())
    except ssl.SSLError as fault:
        cause = "they do not match" if fault.reason == "KEY_VALUES_MISMATCH" else "expected both in PEM form"
        raise ServerError(f"Cannot use the TLS certificate {files}: {cause}.") from fault
    except OSError as fault:
        raise ServerError(f"Cannot read the TLS certificate {files}: {fault.strerror}.") from fault
    if own is None:
        raise ServerError(f"Cannot use the TLS certificate {files}: expected a BEGIN CERTIFICATE block.")
    return Tls(lambda _: context, own[0].decode() + "\n")


def secure(options: ServerOptions, ip: str, given: Tls | None) -> tuple[Tls | None, tuple[str, ...]]:
    """For a server that listens on `ip`: its TLS, and its names beyond loopback, of which users are told the first."""
    if ip_address(ip).is_loopback:
        if options.public_hosts:
            raise ServerError(f"--public-host needs a --host that other machines can reach, and {ip} is loopback.")
        return given, ()
    if options.plain_http:
        log.warning("With --plain-http, anyone on the network can read jobs, their environments and their files.")
    names = names_of(options, ip)
    return given if given or options.plain_http else own_certificates(options.data, names), names.every


def own_certificates(data: DataDirectory, names: Names) -> Tls:
    """A name keeps the first authority that was made for it, so a further name costs no user their trust."""
    kept, now = series.load(data), time.time()
    chosen = {name: one for one in reversed(kept) if one.is_usable_at(now) for name in one.names}
    if missing := [name for name in names.needed if name not in chosen]:
        from batchyard.server.tls.issuing import new_series

        new = new_series(names.every, now)
        series.save(data, [*kept, new])
        chosen = dict.fromkeys(new.names, new) | chosen
        log.warning(
            "Made a certificate for %s. Clients that use it need the variables of `batchyard env --remote` or "
            "`batchyard user add`, as earlier ones do not trust it.",
            " and ".join(missing),
        )
    by_name = {name: chosen[name] for name in names.every if name in chosen}
    contexts = {one: _contexts(data, one) for one in dict.fromkeys(by_name.values())}

    def current(name: str) -> ssl.SSLContext:
        one = by_name.get(name) or by_name[names.needed[0]]
        return contexts[one][one.term_at(time.time())]

    # A client says which name it wants, but not which address.
    def switch(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> None:
        if name and name.lower() in by_name:
            connection.context = current(name.lower())

    for context in chain.from_iterable(contexts.values()):
        context.sni_callback = switch
    return Tls(lambda address: current(names.forwarded or address), "".join(one.authority for one in contexts))


def _contexts(data: DataDirectory, one: Series) -> list[ssl.SSLContext]:
    """One for each term. They are loaded now, so that a renewal needs neither disk space nor a descriptor."""
    contexts = []
    try:
        for certificate in one.certificates:
            contexts.append(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            # The ssl module takes a key only from a file.
            with NamedTemporaryFile("w", dir=data.path) as file:
                file.write(certificate + one.key)
                file.flush()
                context.load_cert_chain(file.name)
    except ssl.SSLError as fault:
        raise series.damaged(data) from fault
    except OSError as fault:
        raise ServerError(f"Cannot write to the data directory {data.path}: {fault.strerror}.") from fault
    return contexts
