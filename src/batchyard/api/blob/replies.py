"""The shapes of replies. Header names keep their case, which is part of the name of an item of metadata."""

from collections.abc import AsyncIterator, Mapping

from starlette.responses import Response, StreamingResponse

from batchyard.api.blob import xml
from batchyard.api.blob.errors import BlobError
from batchyard.model.times import format_http_date, format_instant
from batchyard.service.clock import wall_time
from batchyard.storage.records import Blob, Container


def reply(status: int, headers: Mapping[str, str], content: bytes | AsyncIterator[bytes] = b"") -> Response:
    """A header with an empty value is left out. A stream needs a content-length among them."""
    if isinstance(content, bytes):
        response = Response(content, status)
        headers = headers if status == 304 else {"content-length": str(len(content)), **headers}
    else:
        response = StreamingResponse(content, status)
    response.raw_headers = [(name.encode(), value.encode("latin-1")) for name, value in headers.items() if value]
    return response


def xml_reply(root: xml.Xml, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return reply(status, {"Content-Type": "application/xml", **(headers or {})}, xml.document(root))


def error_reply(error: BlobError, request_id: str) -> Response:
    message = f"{error.message}\nRequestId:{request_id}\nTime:{format_instant(wall_time())}"
    fields = {"Code": error.code, "Message": message, **error.details}
    body = xml.element("Error", (xml.text(tag, value) for tag, value in fields.items()))
    return xml_reply(body, error.status, {"x-ms-error-code": error.code, **error.headers})


def version_headers(resource: Blob | Container) -> dict[str, str]:
    return {"ETag": resource.etag, "Last-Modified": format_http_date(resource.modified)}
