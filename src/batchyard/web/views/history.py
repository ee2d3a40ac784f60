"""What a try has used over time, for its charts."""

from functools import partial

from starlette.responses import Response

from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.protocol.readings import Interval
from batchyard.store.queries import log_queries
from batchyard.web.views.values import number


async def get_history(request: ApiRequest) -> Response:
    """Of the latest try or that of `try`, and in a gang of the member `rank`. Each series has a figure for each end."""
    job, task, _ = request.read(partial(addressed_task, request))
    tried, part = number(request, "try", task.tries), str(number(request, "rank")) if task.gang else ""
    logs = request.service.logs.look(partial(log_queries.logs_of_try, job=job.key, task=task.key, number=tried))
    intervals: tuple[Interval, ...] = ()
    is_current = True
    if log := next((each for each in logs if each.part == part), None):
        intervals, is_current = await request.service.logs.history(log)
    return json_reply(
        {
            "isCurrent": is_current,
            "start": round(intervals[0].start, 2) if intervals else 0,
            "ends": [round(each.end, 2) for each in intervals],
            "cores": [round(each.cores, 3) for each in intervals],
            "memory": [each.memory for each in intervals],
            "gpuBusy": [each.gpu_busy and round(each.gpu_busy, 3) for each in intervals],
            "gpuMemory": [each.gpu_memory for each in intervals],
        }
    )
