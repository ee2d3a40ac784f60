"""The Python stacks of a running task, and of a job's gangs that have gone silent."""

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.native.logs.selection import number
from batchyard.model.times import SECOND
from batchyard.service.workers import stacks


async def get_stacks(request: ApiRequest) -> Response:
    return json_reply(await stacks.of_task(request.service, request.segment("job"), request.segment("task")))


async def list_silent_gangs(request: ApiRequest) -> Response:
    least = (number(request, "seconds") or 0) * SECOND
    gangs = await stacks.of_silent_gangs(request.service, request.segment("job"), request.options.get("task"), least)
    return json_reply({"value": gangs})
