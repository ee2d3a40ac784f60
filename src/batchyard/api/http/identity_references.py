"""A file with an `identityReference` must lie in the account's own storage, as the identity is known nowhere else."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec

from batchyard.model.errors import PropertyError
from batchyard.model.specs.files import OWN_SCHEME

_KEY = "identityReference"
_URLS = ("httpUrl", "storageContainerUrl", "containerUrl")
_Path = tuple[str | int, ...]


def check(document: object, account: str, base: str) -> None:
    # Few bodies have one, and encoding is far quicker than a walk.
    if _KEY.encode() not in msgspec.json.encode(document):
        return
    for path, url in _urls(document, ()):
        if not _is_own(url, account, base):
            own = f"https://{account}.blob.core.windows.net"
            problem = f"reaches only the account's own storage, {own}. For any other, give a SAS URL"
            raise PropertyError((*path, _KEY), problem, code="UnsupportedProperty")


def _urls(value: object, path: _Path) -> Iterator[tuple[_Path, str]]:
    if isinstance(value, dict):
        if isinstance(reference := value.get(_KEY), dict) and reference.get("resourceId"):
            yield from ((path, value[key]) for key in _URLS if isinstance(value.get(key), str))
        for key, item in value.items():
            yield from _urls(item, (*path, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _urls(item, (*path, position))


def _is_own(url: str, account: str, base: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_named = parts.hostname == f"{account.lower()}.blob.core.windows.net"
        return is_named or parts.scheme == OWN_SCHEME or url.startswith(f"{base}/{account}/")
    return False
