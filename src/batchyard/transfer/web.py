"""HTTP requests to the account's own server and to others, with each failure sorted by its cause."""

import ssl
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from xml.etree import ElementTree

import httpx

from batchyard import __version__
from batchyard.host.tls import trusting_only
from batchyard.model.addresses import is_local
from batchyard.model.settings import StorageAccess
from batchyard.transfer.faults import Cause, RemoteError, reason_of, status_error

CONNECT_SECONDS = 15
SILENCE_SECONDS = 120

_PORTS = {"http": 80, "https": 443}
_MOST_REDIRECTS = 20
_MOST_ERROR_BYTES = 16 * 1024
_MOST_DETAIL_CHARACTERS = 200
# A file is wanted as it is stored, which also keeps byte ranges meaningful.
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": f"batchyard/{__version__}"}


def is_own(address: str) -> bool:
    return address.startswith("/")


class Web:
    """An address is a URL, or a bare path on the account's own server, which is the only one to see the token."""

    def __init__(self, storage: StorageAccess | None) -> None:
        # Replaced when the server moves.
        self.storage = storage
        self._clients: dict[tuple[bool, bool, str], httpx.Client] = {}
        self._lock = threading.Lock()

    @contextmanager
    def request(
        self, method: str, address: str, headers: Mapping[str, str], content: Iterable[bytes] | None = None
    ) -> Iterator[httpx.Response]:
        """A successful reply, whose body is yet to be read. Raises RemoteError, also while that is read."""
        try:
            reply = (self._own if is_own(address) else self._foreign)(method, address, headers, content)
            with closing(reply):
                if not reply.is_success:
                    raise _own_refusal(reply) if is_own(address) else _refusal(reply)
                yield reply
        except httpx.RequestError as error:
            raise RemoteError(_cause(error, address), reason_of(error)) from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise RemoteError(Cause.OTHER, f"the URL is not valid ({type(error).__name__})") from None

    def forget_cookies(self) -> None:
        for client in self._clients.values():
            client.cookies.clear()

    def _own(
        self, method: str, path: str, headers: Mapping[str, str], content: Iterable[bytes] | None
    ) -> httpx.Response:
        if (storage := self.storage) is None:
            raise RemoteError(Cause.OTHER, "this node has no access to the account's storage")
        url = httpx.URL(storage.endpoint.rstrip("/") + path)
        client = self._client(url, storage.certificate)
        headers = {**headers, "Authorization": f"Bearer {storage.token}"}
        return client.send(client.build_request(method, url, headers=headers, content=content), stream=True)

    def _foreign(
        self, method: str, address: str, headers: Mapping[str, str], content: Iterable[bytes] | None
    ) -> httpx.Response:
        """A download's redirects are followed here, as each may need another choice of proxy and of TLS."""
        url = httpx.URL(address)
        for _ in range(_MOST_REDIRECTS):
            url, certificate = self._secured(url)
            client = self._client(url, certificate)
            reply = client.send(client.build_request(method, url, headers=headers, content=content), stream=True)
            if reply.next_request is None or method != "GET":
                return reply
            reply.close()
            url = reply.next_request.url
        raise RemoteError(Cause.OTHER, f"it redirects more than {_MOST_REDIRECTS} times")

    def _secured(self, url: httpx.URL) -> tuple[httpx.URL, str]:
        """With the certificate to trust, if it leads to our own server, as a SAS URL may."""
        storage = self.storage
        if storage is None or not _leads_to(storage, url):
            return url, ""
        # It may date from before the server had TLS.
        return url.copy_with(scheme="https", port=url.port or _PORTS[url.scheme]), storage.certificate

    def _client(self, url: httpx.URL, certificate: str) -> httpx.Client:
        secure, local = url.scheme == "https", is_local(url.host)
        with self._lock:
            if (key := (secure, local, certificate)) not in self._clients:
                self._clients[key] = httpx.Client(
                    # Reading the authorities' certificates takes longer than most small transfers do.
                    verify=trust(certificate) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                    trust_env=not local,
                    timeout=httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
                    headers=_HEADERS,
                )
            return self._clients[key]


def _leads_to(storage: StorageAccess, url: httpx.URL) -> bool:
    own = httpx.URL(storage.endpoint)
    hosts = (own.host, *storage.hosts) if own.scheme == "https" else storage.hosts
    return url.host in hosts and (url.port or _PORTS.get(url.scheme)) == (own.port or _PORTS[own.scheme])


@cache
def trust(certificate: str) -> ssl.SSLContext:
    """Exactly this certificate, under any name; or without one, the usual authorities."""
    return trusting_only(certificate) if certificate else httpx.create_ssl_context()


def _is_distrust(error: BaseException) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _cause(error: httpx.RequestError, address: str) -> Cause:
    if isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError):
        return Cause.OTHER
    if _is_distrust(error):
        # Our own server may have come back with a new certificate, of which word is on its way.
        return Cause.TRANSIENT if is_own(address) else Cause.OTHER
    if is_own(address):
        return Cause.SERVER_AWAY
    return Cause.TIMED_OUT if isinstance(error, httpx.TimeoutException) else Cause.TRANSIENT


def _refusal(reply: httpx.Response) -> RemoteError:
    explanation = reply.headers.get("x-ms-error-code", reply.reason_phrase)
    detail = _authentication_detail(reply) if explanation == "AuthenticationFailed" else ""
    return status_error(reply.status_code, explanation, reply.headers.get("retry-after", ""), detail)


def _authentication_detail(reply: httpx.Response) -> str:
    """Blob Storage has one code for an expired SAS and a wrong key, and tells them apart only in the body."""
    try:
        error = ElementTree.fromstring(next(reply.iter_bytes(_MOST_ERROR_BYTES), b""))
    except (httpx.RequestError, ElementTree.ParseError, LookupError, ValueError):  # The last two are for its encoding.
        return ""
    return error.findtext("AuthenticationErrorDetail", "").partition("\n")[0][:_MOST_DETAIL_CHARACTERS]


def _own_refusal(reply: httpx.Response) -> RemoteError:
    if reply.status_code in (502, 503, 504):
        return RemoteError(Cause.SERVER_AWAY, "the server is busy")
    reply.read()
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        error = status_error(reply.status_code, reply.json()["message"]["value"].partition("\nRequestId")[0])
        if error.cause is not Cause.DENIED or reply.json()["code"] == "Forbidden":
            return error
    # Another program may have the port of a server that has moved, or the key is new. Word of either is on its way.
    return RemoteError(Cause.TRANSIENT, str(_refusal(reply)))
