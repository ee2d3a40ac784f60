"""Batch's SharedKey signature, for the side that signs and the side that checks."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Mapping

SIGNED_HEADERS = (
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
)


def signature(
    key: str, account: str, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
) -> str:
    """Sign a request whose path is as sent, whose query is decoded and whose header names are in lower case.

    The key and the result are in base64.
    """
    return sign(key, string_to_sign(account, method, path, query, headers))


def sign(key: str, text: bytes) -> str:
    return b64encode(hmac.digest(b64decode(key), text, "sha256")).decode()


def string_to_sign(account: str, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> bytes:
    lines = [
        method,
        *(headers.get(name, "") for name in SIGNED_HEADERS),
        *(f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("ocp-")),
        f"/{account}{path}",
        *(f"{name}:{query[name]}" for name in sorted(query)),
    ]
    return "\n".join(lines).encode()
