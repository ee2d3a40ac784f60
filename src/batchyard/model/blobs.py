"""The names of files in the account's storage, and their addresses on the server."""

from urllib.parse import quote

STORAGE_ROUTE = "/batchyard/v1/storage"
PACKAGES_ROUTE = "/batchyard/v1/packages"
APPLICATIONS_ROUTE = "/batchyard/v1/applications"

# The headers by which an upload sets a blob's metadata, and each of its properties.
METADATA_HEADER = "x-ms-meta-"
PROPERTY_HEADERS = {
    "x-ms-blob-cache-control": "cache_control",
    "x-ms-blob-content-disposition": "content_disposition",
    "x-ms-blob-content-encoding": "content_encoding",
    "x-ms-blob-content-language": "content_language",
    "x-ms-blob-content-md5": "content_md5",
    "x-ms-blob-content-type": "content_type",
}
LARGEST_METADATA = 8 * 1024
LONGEST_PROPERTY = 4 * 1024

_LONGEST_NAME = 1024
_LONGEST_PART = 255
_MOST_PARTS = 254


def check_blob_name(name: str) -> str:
    """A name that passes is a relative path that any Linux file system can hold, and that stays below its start."""
    try:
        parts = name.encode().split(b"/")
    except UnicodeEncodeError:
        raise ValueError("a file's name must be valid UTF-8") from None
    if "\0" in name or any(part in (b"", b".", b"..") for part in parts):
        raise ValueError("a file's name cannot hold a NUL, nor a part that is empty, '.' or '..'")
    if len(name.encode()) > _LONGEST_NAME or len(parts) > _MOST_PARTS or max(map(len, parts)) > _LONGEST_PART:
        raise ValueError(f"a file's name has at most {_LONGEST_NAME} bytes, in {_MOST_PARTS} parts of {_LONGEST_PART}")
    return name


def blob_route(container: str, name: str) -> str:
    return f"{STORAGE_ROUTE}/{container}/{_quote(name)}"


def _quote(name: str) -> str:
    """As one segment, so that no client resolves a '..' in it before the server can refuse it."""
    return quote(name, safe="").replace(".", "%2E")
