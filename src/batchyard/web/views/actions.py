"""What the buttons of a job's or a task's page would do."""

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import effects


async def get_job_actions(request: ApiRequest) -> Response:
    return json_reply(await request.apply(effects.of_job, request.segment("job")))


async def get_task_actions(request: ApiRequest) -> Response:
    return json_reply(await request.apply(effects.of_task, request.segment("job"), request.segment("task")))
