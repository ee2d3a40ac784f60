"""The jobs that wait, in the scheduler's order, and why."""

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners
from batchyard.core.explain.waiting import waiting_jobs
from batchyard.model import status
from batchyard.model.replies.explanations import Explanation
from batchyard.model.replies.status import Result
from batchyard.model.replies.waiting import WaitingJob
from batchyard.web.views.values import milliseconds, number

# Each reason is worked out in the scheduler's loop, and looks at every node of the job's pool.
JOBS_AT_ONCE = 8
# These causes follow from the queue, which everyone sees. Any other would tell of a job's tasks or settings.
_PUBLIC_CAUSES = {
    "WaitingForSlots": "waits for room",
    "WaitingForMemory": "waits for memory",
    "WaitingForGpus": "waits for GPUs",
    "WaitingForNodes": "waits for nodes",
    "BehindOtherJob": "behind another job",
    "FairShare": "another user's turn",
    "Reserving": "room is kept for it",
    "Reserved": "room is kept for another",
    "MaxParallelTasks": "at its limit of tasks",
    "WaitingForJob": "waits for another job",
}
_CAUSES = _PUBLIC_CAUSES | {
    "UserCap": "at its owner's cap",
    "WaitingForParent": "waits for other tasks",
    "WaitingForManager": "waits for its manager",
}


async def list_queue(request: ApiRequest) -> Response:
    found = await request.apply(waiting_jobs, number(request, "skip"), JOBS_AT_ONCE)
    jobs = [_job(request, job) for job in found.page]
    return json_reply({"total": found.jobs, "tasks": found.tasks, "size": JOBS_AT_ONCE, "value": jobs})


def _job(request: ApiRequest, job: WaitingJob) -> Json:
    is_open = request.caller.may(job.owner)
    return {
        "id": job.id,
        "displayName": job.display_name if is_open else None,
        **owners.label(request, job.owner),
        "poolId": job.pool_id,
        "place": job.place,
        "priority": job.priority,
        "created": milliseconds(job.created),
        "waiting": job.waiting,
        "running": job.running,
        "size": job.size,
        "cause": _cause(job.why, _CAUSES if is_open else _PUBLIC_CAUSES),
        "why": job.why if is_open else None,
    }


def _cause(why: Explanation, words: dict[str, str]) -> Json:
    plain = status.named(Result.STUCK if why.stuck else Result.WAITING)
    return {"words": plain.words if why.stuck else words.get(why.code, plain.words), "tone": plain.tone}
