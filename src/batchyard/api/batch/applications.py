"""Reading applications. Batch adds them through its management plane, and Batchyard through its own routes."""

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_of, page_reply
from batchyard.api.http.replies import Json, item_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.account import applications
from batchyard.model.records import ApplicationRecord

_PROPERTIES = ("id", "displayName", "versions")


async def list_applications(request: ApiRequest) -> Response:
    query = list_query(request, {})
    records = await request.apply(applications.listed_for, request.caller.user.id)
    page = page_of(((record.id.lower(), record) for record in records), query)
    return page_reply(request, "listapplicationsummariesresponses", page, _show, _PROPERTIES)


async def get_application(request: ApiRequest) -> Response:
    application = await request.apply(applications.get, request.segment("application"), request.caller.user.id)
    return item_reply(request, "getapplicationsummaryresponse", _show(application))


def _show(record: ApplicationRecord) -> Json:
    return {"id": record.id, "displayName": record.id, "versions": list(record.versions)}
