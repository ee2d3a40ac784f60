"""What both HTTP clients share: addresses, a request's credentials, trust in a server, and the reading of errors."""

import json
import ssl
from collections.abc import Mapping
from contextlib import suppress
from email.utils import formatdate
from typing import Any, Protocol
from urllib.parse import quote

from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError, SettingsError, UnreachableError
from batchyard.host.tls import certificates_in, trusting_only
from batchyard.model.sharedkey import signature

API_VERSION = "2025-06-01"
OWN_ROUTES = "/batchyard/v1"
JSON_TYPE = "application/json; odata=minimalmetadata"
CONNECT_SECONDS = 5
REPLY_SECONDS = 30


class JsonClient(Protocol):
    def call(self, method: str, path: str, query: Mapping[str, str] | None = None, body: object = None) -> Any: ...

    def close(self) -> None: ...


def route(*segments: str) -> str:
    """A path in which each segment stays one segment, whatever it holds."""
    return "".join("/" + quote(segment, safe="", errors="replace").replace(".", "%2E") for segment in segments)


def authorization(
    credentials: Credentials, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
) -> dict[str, str]:
    """The headers to add to a request, whose own are named in lower case."""
    if credentials.token:
        return {"Authorization": f"Bearer {credentials.token}"}
    date = {"ocp-date": formatdate(usegmt=True)}
    signed = signature(credentials.key, credentials.account, method, path, query, {**headers, **date})
    return date | {"Authorization": f"SharedKey {credentials.account}:{signed}"}


def own_trust(credentials: Credentials) -> ssl.SSLContext | None:
    """In the server alone, where its certificate or authority is known."""
    if credentials.authority:
        try:
            return trusting_only(credentials.authority)
        except (ssl.SSLError, TypeError, ValueError) as error:
            raise SettingsError(
                f"the certificate by which to trust {credentials.endpoint} is damaged: {error}"
            ) from None
    if credentials.certificate is None:
        return None
    try:
        # The rest of a chain signs for others too.
        return trusting_only("".join(certificates_in(credentials.certificate.read_text())[:1]))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the server's certificate {credentials.certificate}: {error}") from None


def unreachable(endpoint: str, error: Exception, *, is_silence: bool) -> UnreachableError:
    message = f"no server answers at {endpoint}: {str(error) or type(error).__name__}"
    if "CERTIFICATE_VERIFY_FAILED" in message:
        message = (
            f"the server at {endpoint} is not trusted: {error}. Check this machine's clock, "
            "and get the server's current variables from its administrator or from `batchyard env`"
        )
    return UnreachableError(message, is_silence=is_silence)


def refusal(address: str, path: str, status: int, content: bytes) -> RefusedError:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = json.loads(content)
        # The lines after the first give the request's id and time.
        message = body["message"]["value"].partition("\nRequestId")[0]
        is_unknown_route = any(value["key"] == "UriPath" for value in body.get("values", ()))
        if is_unknown_route and path.startswith(OWN_ROUTES):
            message = (
                f"the server has no route {path}, so it is probably of an earlier release. "
                "Stop it, and start it from this one"
            )
        return RefusedError(status, body["code"], message)
    return RefusedError(status, "", f"{address} answered with status {status}, and not as a Batchyard server does")
