"""What machines and running tasks use now, and what a job's tasks have used."""

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.service.usage import survey
from batchyard.store.queries.usage import by_request


async def list_usage(request: ApiRequest) -> Response:
    return json_reply({"value": await survey(request.service, with_tasks=True)})


async def list_job_usage(request: ApiRequest) -> Response:
    return json_reply({"value": await request.scan(lambda view: by_request(view, view.job(request.segment("job"))))})
