"""The shapes of replies: one item, a change, an error."""

import time
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
from starlette.responses import Response

from batchyard.api.http.request import Call
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError
from batchyard.model.times import Instant, etag, format_http_date, format_instant

Json: TypeAlias = dict[str, Any]

_ENTITIES = "Microsoft.Azure.Batch.Protocol.Entities"


def now() -> Instant:
    return time.time_ns() // 100


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json;odata=minimalmetadata")


def item_reply(call: Call, collection: str, body: Json, modified: Instant | None = None) -> Response:
    """An item that has a time of its last change carries its tag, and obeys conditional headers."""
    headers = {}
    if modified is not None:
        headers = _version_headers(modified)
        if not needs_sending(call.conditions(), modified):
            return Response(status_code=304, headers=headers)
    return json_reply({"odata.metadata": f"{call.base}/$metadata#{collection}/@Element", **body}, headers=headers)


def result_reply(call: Call, kind: str, body: Json) -> Response:
    """What an operation yields, as opposed to a resource."""
    metadata = f"{call.base}/$metadata#{_ENTITIES}.{kind}"
    return json_reply({"odata.metadata": metadata, **body}, headers={"DataServiceId": call.url})


def needs_sending(conditions: Conditions, modified: Instant) -> bool:
    """Judge the conditions of a read: False calls for a 304."""
    if conditions.changed_since_read(modified):
        raise BatchError("ConditionNotMet")
    return not conditions.already_seen(modified)


def created(url: str, modified: Instant | None = None) -> Response:
    version = {} if modified is None else _version_headers(modified)
    return Response(status_code=201, headers=version | {"Location": url, "DataServiceId": url})


def changed(call: Call, status: int, modified: Instant | None = None) -> Response:
    headers = {} if modified is None else _version_headers(modified)
    if call.request.method != "DELETE":
        headers["DataServiceId"] = call.url
    return Response(status_code=status, headers=headers)


def error_reply(error: BatchError, request_id: str, base: str) -> Response:
    metadata = f"{base}/$metadata#{_ENTITIES}.Container.errors/@Element"
    return json_reply({"odata.metadata": metadata, **error_body(error, request_id)}, error.status)


def error_body(error: BatchError, request_id: str) -> Json:
    text = f"{error.message}\nRequestId:{request_id}\nTime:{format_instant(now())}"
    values = [{"key": key, "value": value} for key, value in error.values.items()]
    return {"code": error.code, "message": {"lang": "en-US", "value": text}} | ({"values": values} if values else {})


def _version_headers(modified: Instant) -> dict[str, str]:
    return {"ETag": etag(modified), "Last-Modified": format_http_date(modified)}
