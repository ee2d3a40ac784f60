"""The shapes of replies: one item, a change, an error."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
from starlette.responses import Response

from batchyard.api.http.request import ApiRequest
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError
from batchyard.model.times import Instant, etag, format_http_date, format_instant
from batchyard.service.clock import wall_time

Json: TypeAlias = dict[str, Any]

_ENTITIES = "Microsoft.Azure.Batch.Protocol.Entities"


def json_reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json;odata=minimalmetadata")


def item_reply(request: ApiRequest, collection: str, body: Json, modified: Instant | None = None) -> Response:
    """An item that has a time of its last change carries its tag, and obeys conditional headers."""
    headers = {}
    if modified is not None:
        headers = _version_headers(modified)
        if not needs_sending(request.conditions(), modified):
            return Response(status_code=304, headers=headers)
    return json_reply({"odata.metadata": f"{request.base}/$metadata#{collection}/@Element", **body}, headers=headers)


def result_reply(request: ApiRequest, kind: str, body: Json) -> Response:
    """What an operation yields, as opposed to a resource."""
    metadata = f"{request.base}/$metadata#{_ENTITIES}.{kind}"
    return json_reply({"odata.metadata": metadata, **body}, headers={"DataServiceId": request.url})


def needs_sending(conditions: Conditions, modified: Instant) -> bool:
    """Judge the conditions of a read: False calls for a 304."""
    if conditions.changed_since_read(modified):
        raise BatchError("ConditionNotMet")
    return not conditions.already_seen(modified)


def created(url: str, modified: Instant | None = None) -> Response:
    version = {} if modified is None else _version_headers(modified)
    return Response(status_code=201, headers=version | {"Location": url, "DataServiceId": url})


def changed(request: ApiRequest, status: int, modified: Instant | None = None) -> Response:
    headers = {} if modified is None else _version_headers(modified)
    if request.method != "DELETE":
        headers["DataServiceId"] = request.url
    return Response(status_code=status, headers=headers)


def error_reply(error: BatchError, request_id: str, base: str) -> Response:
    metadata = f"{base}/$metadata#{_ENTITIES}.Container.errors/@Element"
    return json_reply({"odata.metadata": metadata, **error_body(error, request_id)}, error.status)


def error_body(error: BatchError, request_id: str) -> Json:
    text = f"{error.message}\nRequestId:{request_id}\nTime:{format_instant(wall_time())}"
    values = [{"key": key, "value": value} for key, value in error.values.items()]
    return {"code": error.code, "message": {"lang": "en-US", "value": text}} | ({"values": values} if values else {})


def _version_headers(modified: Instant) -> dict[str, str]:
    return {"ETag": etag(modified), "Last-Modified": format_http_date(modified)}
