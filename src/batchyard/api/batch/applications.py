"""Reading applications. Batch adds them through its management plane, and Batchyard through its own routes."""

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply
from batchyard.api.http.replies import Json, item_reply
from batchyard.api.http.request import Call
from batchyard.model.records import ApplicationRecord

_PROPERTIES = ("id", "displayName", "versions")


async def list_applications(call: Call) -> Response:
    query = list_query(call, {})
    page = await call.scan(lambda view: view.applications(query))
    return page_reply(call, "listapplicationsummariesresponses", page, _show, _PROPERTIES)


async def get_application(call: Call) -> Response:
    application = call.read(lambda view: view.application(call.segment("application")))
    return item_reply(call, "getapplicationsummaryresponse", _show(application))


def _show(record: ApplicationRecord) -> Json:
    return {"id": record.id, "displayName": record.id, "versions": list(record.versions)}
