"""Every operation that is served, with the right that it needs, and the names of those that are not."""

from collections.abc import Mapping
from dataclasses import dataclass

from batchyard.api.blob import blobs, containers, listing, uploads
from batchyard.api.blob.access import READ, Right
from batchyard.api.blob.errors import BlobError, bad_option, unserved_header, unserved_option
from batchyard.api.blob.request import BlobRequest, Handler
from batchyard.model.errors import shorten


@dataclass(frozen=True)
class Operation:
    handler: Handler
    right: Right


def _reading(handler: Handler, right: Right) -> dict[str, Operation]:
    return dict.fromkeys(("GET", "HEAD"), Operation(handler, right))


_WRITE, _CREATE = Right("o", "w"), Right("o", "cw")
_GET_CONTAINER = _reading(containers.get_container, Right("c", "r", needs_account=True))
_ACCOUNT_INFORMATION = _reading(containers.get_account_information, Right("sco", "racwdl"))

# By what the path names, `restype` and `comp`, and then by method.
OPERATIONS: Mapping[tuple[str, str, str], Mapping[str, Operation]] = {
    ("account", "", "list"): {"GET": Operation(listing.list_containers, Right("s", "l", needs_account=True))},
    ("container", "container", ""): {
        **_GET_CONTAINER,
        "PUT": Operation(containers.create_container, Right("c", "cw", needs_account=True)),
        "DELETE": Operation(containers.delete_container, Right("c", "d", needs_account=True)),
    },
    ("container", "container", "metadata"): {
        **_GET_CONTAINER,
        "PUT": Operation(containers.set_metadata, Right("c", "w", needs_account=True)),
    },
    ("container", "container", "list"): {"GET": Operation(listing.list_blobs, Right("c", "l"))},
    ("blob", "", ""): {
        "GET": Operation(blobs.get_blob, READ),
        "HEAD": Operation(blobs.get_properties, READ),
        "PUT": Operation(uploads.put_blob, _CREATE),
        "DELETE": Operation(blobs.delete_blob, Right("o", "d")),
    },
    ("blob", "", "metadata"): {**_reading(blobs.get_metadata, READ), "PUT": Operation(blobs.set_metadata, _WRITE)},
    ("blob", "", "properties"): {"PUT": Operation(blobs.set_properties, _WRITE)},
    ("blob", "", "block"): {"PUT": Operation(uploads.put_block, _WRITE)},
    ("blob", "", "blocklist"): {
        "GET": Operation(listing.get_block_list, READ),
        "PUT": Operation(uploads.put_block_list, _WRITE),
    },
    **{(level, "account", "properties"): _ACCOUNT_INFORMATION for level in ("account", "container", "blob")},
}

_UNSERVED_COMPS = {
    "acl": "stored access policies or public access",
    "appendblock": "append blobs",
    "batch": "batches of requests",
    "blobs": "tags",
    "copy": "aborting a copy, which is complete when it is answered",
    "expiry": "expiry times",
    "immutabilitypolicies": "immutability policies",
    "incrementalcopy": "page blobs",
    "lease": "leases",
    "legalhold": "legal holds",
    "page": "page blobs",
    "pagelist": "page blobs",
    "query": "queries of a blob's content",
    "seal": "append blobs",
    "snapshot": "snapshots",
    "tags": "tags",
    "tier": "access tiers",
    "undelete": "soft delete",
    "userdelegationkey": "user delegation",
}
_UNSERVED_OPTIONS = {
    "deletetype": "soft delete",
    "endbefore": "endBefore",
    "showonly": "showonly",
    "snapshot": "snapshots",
    "versionid": "versions",
}
_UNSERVED_HEADERS = {
    "x-ms-access-tier-if-modified-since": "access tiers",
    "x-ms-access-tier-if-unmodified-since": "access tiers",
    "x-ms-blob-content-length": "page blobs",
    "x-ms-blob-public-access": "public access",
    "x-ms-blob-sequence-number": "page blobs",
    "x-ms-content-crc64": "CRC64 checksums, only MD5",
    "x-ms-default-encryption-scope": "encryption scopes",
    "x-ms-encryption-key": "encryption keys",
    "x-ms-encryption-scope": "encryption scopes",
    "x-ms-expiry-option": "expiry times",
    "x-ms-if-tags": "tags",
    "x-ms-immutability-policy-mode": "immutability policies",
    "x-ms-immutability-policy-until-date": "immutability policies",
    "x-ms-lease-id": "leases",
    "x-ms-legal-hold": "legal holds",
    "x-ms-range-get-content-crc64": "CRC64 checksums, only MD5",
    "x-ms-seal-blob": "append blobs",
    "x-ms-sequence-number-action": "page blobs",
    "x-ms-source-content-crc64": "CRC64 checksums, only MD5",
    "x-ms-source-encryption-key": "encryption keys",
    "x-ms-source-if-tags": "tags",
    "x-ms-source-lease-id": "leases",
    "x-ms-structured-body": "CRC64 checksums, only MD5",
    "x-ms-tags": "tags",
}
# Some clients send these with every request, to say that they do not want the feature.
_SWITCHES = frozenset({"x-ms-legal-hold", "x-ms-range-get-content-crc64", "x-ms-seal-blob"})


def find(request: BlobRequest) -> Operation:
    level = "blob" if request.blob else "container" if request.container else "account"
    restype, comp = (request.options.get(name, "").lower() for name in ("restype", "comp"))
    if comp in _UNSERVED_COMPS:
        raise unserved_option("comp", _UNSERVED_COMPS[comp])
    if restype == "service":
        raise unserved_option("restype", "the service's properties or statistics")
    methods = OPERATIONS.get((level, restype, comp))
    if methods is None:
        if level == "container" and not restype:
            raise BlobError("InvalidUri", "Add restype=container, or a blob's name. There is no root container.")
        problem = f"no operation on this {level} has restype={shorten(restype)!r} and comp={shorten(comp)!r}"
        raise bad_option("comp", problem)
    if request.http.method not in methods:
        raise BlobError("UnsupportedHttpVerb", f"It takes {', '.join(methods)}.")
    _refuse_unserved(request)
    return methods[request.http.method]


def _refuse_unserved(request: BlobRequest) -> None:
    for name in request.options:
        if name in _UNSERVED_OPTIONS:
            raise unserved_option(name, _UNSERVED_OPTIONS[name])
    for name, value in request.headers.items():
        if name in _UNSERVED_HEADERS and not (name in _SWITCHES and value.lower() == "false"):
            raise unserved_header(name, _UNSERVED_HEADERS[name])
    if request.headers.get("x-ms-access-tier", "hot").lower() != "hot":
        raise unserved_header("x-ms-access-tier", "access tiers other than Hot")
