"""Which requests are for the Blob API, and what they address."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from starlette.types import Scope

from batchyard.api.blob.errors import BlobError
from batchyard.model.errors import shorten

AZURE_SUFFIX = ".blob.core.windows.net"

_SIGNATURE = re.compile(rb"(?:^|&)sig=")
_ACCOUNT_IN_HOST = re.compile(r"([a-z0-9]+)\.blob\.")


@dataclass(frozen=True)
class Address:
    # Each is empty in the address of what holds it.
    container: str
    blob: str
    # The path of the account, which is empty if the host names it.
    root: str


def is_blob_request(scope: Scope) -> bool:
    """The path cannot tell, as an account or a container may be called `jobs` or `metrics`."""
    for name, value in scope.get("headers", ()):
        if name == b"x-ms-version" or (name == b"host" and value.partition(b":")[0].endswith(AZURE_SUFFIX.encode())):
            return True
    return _SIGNATURE.search(scope.get("query_string", b"")) is not None


def no_such_account(named: str) -> str:
    return f"This server has no account named {shorten(named)!r}. `batchyard env --storage` prints its name and URL."


def parse_address(account: str, host: str, path: str) -> Address:
    """`path` is as it was sent."""
    try:
        rest = unquote(path, errors="strict").removeprefix("/")
    except UnicodeDecodeError:
        raise BlobError("InvalidUri", "The path is not UTF-8.") from None
    if in_host := _ACCOUNT_IN_HOST.match(host.lower()):
        named, root = in_host[1], ""
    else:
        named, _, rest = rest.partition("/")
        root = f"/{account}"
    if named != account:
        raise BlobError("ResourceNotFound", no_such_account(named))
    container, _, blob = rest.partition("/")
    if blob and not container:
        raise BlobError("InvalidUri", "The container's name is empty.")
    return Address(container, blob, root)


def parse_query(query: str) -> dict[str, str]:
    """As it is signed: names in lower case, and the values of a repeated name in order, with commas."""
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise BlobError("InvalidUri", "The query is not UTF-8.") from None
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name.lower(), []).append(value)
    return {name: ",".join(sorted(each)) for name, each in values.items()}
