"""The connections to one server: whom they trust, which proxy they pass, and their reuse."""

import os
import select
import socket
import ssl
import threading
import time
from base64 import b64encode
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from batchyard.client.datadir import Credentials
from batchyard.client.errors import SettingsError
from batchyard.host.tls import certificates_in, trusting_only
from batchyard.model.addresses import is_local, join_host_port

_CONNECT_SECONDS = 5
# No request is sent twice, so none must cross the closing of an idle connection, which some proxies do after five.
_IDLE_SECONDS = 4
# The reply to an upload may rightly take many minutes, so only probes can tell that the server's host has gone.
_SECONDS_BETWEEN_PROBES = 10


class Connections:
    """Lends each request a connection of its own, so threads can share it and a stream holds up no other request."""

    def __init__(self, credentials: Credentials) -> None:
        url = urlsplit(credentials.endpoint)
        self._trust = trust_in(credentials) if url.scheme == "https" else None
        self._server = ((url.hostname or "").encode("idna").decode(), url.port or (443 if self._trust else 80))
        # A task's server is in its own network, whatever proxy its submitter had.
        proxy = None if credentials.token or is_local(self._server[0]) else _proxy_for(url)
        self._proxy = _address_of(proxy) if proxy else None
        self._login = _login_for(proxy) if proxy else {}
        # TLS passes a proxy in a tunnel. A plain request is put to the proxy itself, with these before and in it.
        is_forwarded = proxy is not None and self._trust is None
        self.prefix = f"http://{join_host_port(*self._server)}" if is_forwarded else ""
        self.headers = self._login if is_forwarded else {}
        self._lock = threading.Lock()
        self._idle: list[tuple[HTTPConnection, float]] = []
        self._is_closed = False

    def take(self) -> HTTPConnection:
        """The caller closes it or gives it back. It is reusable once the whole reply has been read."""
        with self._lock:
            while self._idle:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and not _has_hung_up(connection):
                    return connection
                connection.close()
        return self._connect()

    def give_back(self, connection: HTTPConnection, is_reusable: bool) -> None:
        with self._lock:
            if self._is_closed or not is_reusable or connection.sock is None:
                connection.close()
            else:
                self._idle.append((connection, time.monotonic()))

    def close(self) -> None:
        """Those that are lent close when they come back."""
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop()[0].close()

    def _connect(self) -> HTTPConnection:
        first = self._proxy or self._server
        if self._trust is None:
            connection = HTTPConnection(*first, timeout=_CONNECT_SECONDS)
        else:
            connection = HTTPSConnection(*first, timeout=_CONNECT_SECONDS, context=self._trust)
            if self._proxy:
                connection.set_tunnel(*self._server, self._login)
        try:
            connection.connect()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
                connection.sock.setsockopt(socket.IPPROTO_TCP, option, _SECONDS_BETWEEN_PROBES)
        except BaseException:
            connection.close()
            raise
        return connection


def trust_in(credentials: Credentials) -> ssl.SSLContext:
    """In the server alone where its certificate or authority is known, and else in the usual authorities."""
    if credentials.authority:
        try:
            return trusting_only(credentials.authority)
        except (ssl.SSLError, TypeError, ValueError) as error:
            raise SettingsError(
                f"the certificate by which to trust {credentials.endpoint} is damaged: {error}"
            ) from None
    if credentials.certificate is None:
        return _usual_trust()
    try:
        # The rest of a chain signs for others too.
        return trusting_only("".join(certificates_in(credentials.certificate.read_text())[:1]))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the server's certificate {credentials.certificate}: {error}") from None


def _usual_trust() -> ssl.SSLContext:
    file, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    try:
        context = ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise SettingsError(f"cannot read the authorities in SSL_CERT_FILE, {file}: {error.strerror}") from None
    if not (file or folder):
        import certifi

        # A bare system has none of its own.
        context.load_verify_locations(certifi.where())
    return context


def _has_hung_up(connection: HTTPConnection) -> bool:
    """Between two requests, only a connection that the server has closed has anything to read."""
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


def _proxy_for(url: SplitResult) -> str | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    # An entry of NO_PROXY may have a port, and usually gives an IPv6 address without brackets.
    if not address or proxy_bypass(url.netloc) or proxy_bypass(url.hostname or ""):
        return None
    return address if "://" in address else f"http://{address}"


def _address_of(proxy: str) -> tuple[str, int]:
    with suppress(ValueError):
        url = urlsplit(proxy)
        if url.scheme == "http" and url.hostname and url.hostname.encode("idna") and " " not in url.hostname:
            return url.hostname, url.port or 80
    # The address is left out, as it may hold a password.
    raise SettingsError(
        "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an address such as http://proxy:3128. "
        "Give it in that form, or add the server to NO_PROXY"
    )


def _login_for(proxy: str) -> dict[str, str]:
    url = urlsplit(proxy)
    if not url.username:
        return {}
    login = unquote_to_bytes(os.fsencode(f"{url.username}:{url.password or ''}"))
    return {"Proxy-Authorization": f"Basic {b64encode(login).decode()}"}
