"""Reading applications. Batch adds them through its management plane, and Batchyard through its own routes."""

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply
from batchyard.api.http.replies import Json, item_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.records import ApplicationRecord

_PROPERTIES = ("id", "displayName", "versions")


async def list_applications(request: ApiRequest) -> Response:
    query = list_query(request, {})
    page = await request.scan(lambda view: view.applications(query))
    return page_reply(request, "listapplicationsummariesresponses", page, _show, _PROPERTIES)


async def get_application(request: ApiRequest) -> Response:
    application = request.read(lambda view: view.application(request.segment("application")))
    return item_reply(request, "getapplicationsummaryresponse", _show(application))


def _show(record: ApplicationRecord) -> Json:
    return {"id": record.id, "displayName": record.id, "versions": list(record.versions)}
