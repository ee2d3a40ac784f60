"""Keeps other sites away from the dashboard, and tells browsers to do the same."""

from collections.abc import Mapping

from starlette.datastructures import MutableHeaders
from starlette.types import Message, Scope, Send

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
]


def hardened(send: Send, *, is_download: bool, may_be_kept: bool) -> Send:
    """A download may be a task's HTML, which must be saved and never run with the dashboard's origin."""

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *_HEADERS]
            headers = MutableHeaders(scope=message)
            headers["cache-control"] = "max-age=86400" if may_be_kept and message["status"] == 200 else "no-store"
            if is_download:
                headers.setdefault("content-disposition", "attachment")
                headers["content-security-policy"] = f"{_POLICY}; sandbox"
        await send(message)

    return send_with_headers


def is_cross_site(method: str, headers: Mapping[str, str]) -> bool:
    """Another port of this host is another site here, though not for a SameSite cookie."""
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return True
    if "origin" not in headers:
        # Browsers send it with everything else.
        return method not in ("GET", "HEAD")
    return headers["origin"].partition("://")[2] != headers.get("host")


class OwnHosts:
    """The names that this server goes by. Any other could be a stranger's, made to resolve to our address."""

    def __init__(self) -> None:
        self._names = {"localhost", "127.0.0.1", "::1"}

    def learn(self, host: str) -> None:
        """The holder of a key has reached the server by this Host."""
        self._names.add(_name(host))

    def include(self, host: str, scope: Scope) -> bool:
        address, _ = scope.get("server") or (None, None)
        return _name(host) in self._names or _name(host) == address


def _name(host: str) -> str:
    name, colon, port = host.lower().rpartition(":")
    return (name if colon and port.isdigit() else host.lower()).removeprefix("[").removesuffix("]")
