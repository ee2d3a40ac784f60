"""Properties and metadata, as requests set them and as replies show them."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping

from batchyard.api.blob.errors import BlobError
from batchyard.api.blob.request import BlobRequest
from batchyard.model.blobs import LARGEST_METADATA, LONGEST_PROPERTY, METADATA_HEADER
from batchyard.model.errors import shorten
from batchyard.model.times import format_http_date
from batchyard.storage.records import Blob, Properties

# Where the HTTP server notes how the client spelled the names of x-ms-meta headers, by their lower case.
SPELLINGS = "batchyard.spellings"

# Such a name is good for a header and for an element of XML.
_METADATA_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def read_metadata(request: BlobRequest) -> dict[str, str]:
    spellings = request.http.scope.get(SPELLINGS, {})
    # Empty values too, which request.headers leaves out.
    sent = [(name, value) for name, value in request.http.headers.items() if name.startswith(METADATA_HEADER)]
    metadata = {spellings.get(name, name)[len(METADATA_HEADER) :]: value for name, value in sent}
    if len(metadata) < len(sent):
        raise BlobError("InvalidMetadata", "A name is given twice.")
    for name, value in metadata.items():
        if not _METADATA_NAME.fullmatch(name):
            raise BlobError("InvalidMetadata", f"{shorten(name)!r} must be letters, digits and _, not from a digit.")
        if not value.isascii():
            raise BlobError("InvalidMetadata", f"The value of {shorten(name)} is not ASCII.")
    if sum(len(name) + len(value) for name, value in metadata.items()) > LARGEST_METADATA:
        raise BlobError("MetadataTooLarge", f"The limit is {LARGEST_METADATA} bytes of names and values.")
    return metadata


def read_properties(request: BlobRequest, *, body_is_blob: bool = False) -> Properties:
    """The standard headers describe the request's body, so they count only where that is the blob."""

    def header(name: str) -> str:
        value = request.headers.get(f"x-ms-blob-{name}") or (request.headers.get(name, "") if body_is_blob else "")
        if len(value) > LONGEST_PROPERTY:
            raise BlobError("OutOfRangeInput", f"The limit of {name} is {LONGEST_PROPERTY} bytes.")
        return value

    return Properties(
        content_type=header("content-type"),
        content_encoding=header("content-encoding"),
        content_language=header("content-language"),
        content_disposition=header("content-disposition"),
        cache_control=header("cache-control"),
        content_md5=read_md5(request, "x-ms-blob-content-md5"),
        metadata=read_metadata(request),
    )


def read_md5(request: BlobRequest, header: str) -> str:
    """In base64, and empty if the header is absent."""
    if header not in request.headers:
        return ""
    try:
        digest = b64decode(request.headers[header], validate=True)
    except ValueError:
        digest = b""
    if len(digest) != 16:
        raise BlobError("InvalidMd5", details={"HeaderName": header})
    return b64encode(digest).decode()


def content_fields(properties: Properties) -> dict[str, str]:
    """Headers and the elements of a list have the same names."""
    return {
        "Content-Type": properties.content_type or "application/octet-stream",
        "Content-Encoding": properties.content_encoding,
        "Content-Language": properties.content_language,
        "Content-MD5": properties.content_md5,
        "Cache-Control": properties.cache_control,
        "Content-Disposition": properties.content_disposition,
    }


def metadata_headers(metadata: Mapping[str, str]) -> dict[str, str]:
    return {METADATA_HEADER + name: value for name, value in metadata.items()}


def copy_headers(blob: Blob) -> dict[str, str]:
    """A copy is complete before it is answered."""
    if not blob.properties.copy_id:
        return {}
    return {
        "x-ms-copy-id": blob.properties.copy_id,
        "x-ms-copy-source": blob.properties.copy_source,
        "x-ms-copy-status": "success",
        "x-ms-copy-progress": f"{blob.size}/{blob.size}",
        "x-ms-copy-completion-time": format_http_date(blob.modified),
    }
