"""Operations on jobs and tasks that Batch lacks: why, retry, requeue, kill, and the list of tries."""

from msgspec.structs import replace
from starlette.responses import Response

from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import tasks as render
from batchyard.core.explain import causes, explain, occupancy
from batchyard.core.explain.causes import Cause
from batchyard.core.jobs import job_operations, job_retry
from batchyard.model.replies.explanations import Outlook, StepFailure
from batchyard.model.replies.status import Tone
from batchyard.model.specs.jobs import JobRetry
from batchyard.model.specs.wire import Spec
from batchyard.service.workers.garbage_collector import sweep_packages
from batchyard.store.queries import failures
from batchyard.store.queries.view import View

MOST_FAILURES_READ = 500
# The latest, of a task that is retried without end.
_MOST_TRIES_LISTED = 1000
_MOST_MACHINES_NAMED = 5
_SILENCE_REMEDY = (
    "An agent that was stopped goes on with `kill -CONT`. One that is killed is replaced, and its tasks run again."
)


class _Fetched(Spec, frozen=True, kw_only=True):
    version: int


async def explain_job(request: ApiRequest) -> Response:
    def look(view: View) -> tuple[list[Cause], tuple[StepFailure, ...]]:
        job = view.job(request.segment("job"))
        job_nodes = failures.job_nodes(view, job, MOST_FAILURES_READ) if job.spec.job_preparation_task else []
        found = causes.of_tasks(failures.tasks(view, job, MOST_FAILURES_READ))
        return found, explain.failed_steps(job.spec.id, job_nodes)

    silence = await _silence(request)
    found, steps = await request.scan(look)
    explanation = await request.apply(explain.explain_job, request.segment("job"), found)
    return json_reply(replace(explanation, silence=silence and f"{silence} {_SILENCE_REMEDY}", steps=steps))


async def explain_task(request: ApiRequest) -> Response:
    silence = await _silence(request, request.segment("task"))
    explanation = await request.apply(explain.explain_task, request.segment("job"), request.segment("task"))
    if silence and explanation.outlook in (Outlook.UNDER_WAY, Outlook.NOT_YET):
        message = f"{silence} When it last did: {explanation.message}"
        explanation = replace(
            explanation, code="AgentNotAnswering", message=message, remedy=_SILENCE_REMEDY, tone=Tone.BAD
        )
    return json_reply(explanation)


async def _silence(request: ApiRequest, task_id: str | None = None) -> str:
    """The core has no way to tell a silent agent from a quiet one, so the agents are pinged here."""
    machines = await request.apply(occupancy.machines_of, request.segment("job"), task_id)
    silent = await request.service.liveness.find_silent(machines)
    if not silent:
        return ""
    hostnames = {host.machine: host.hostname for host in await request.service.hosts()}
    names = sorted(hostnames.get(machine, machine) for machine in silent)
    others = len(names) - _MOST_MACHINES_NAMED
    places = ", ".join(names[:_MOST_MACHINES_NAMED]) + (f" and {others} more" if others > 0 else "")
    return f"The agent on {places} does not answer."


async def retry_job(request: ApiRequest) -> Response:
    job_id, retry = request.segment("job"), await request.body(JobRetry)
    if retry.task_ids is not None:
        distinct = tuple({task_id.lower(): task_id for task_id in retry.task_ids}.values())
        retried = await request.apply(job_retry.retry_tasks, job_id, replace(retry, task_ids=distinct))
    else:
        retried, step = 0, job_retry.RetryProgress(0, resume="")
        while step.resume is not None:
            step = await request.apply(job_retry.retry_all, job_id, retry, step.resume)
            retried += step.retried
    if retry.working_files is not None:
        await sweep_packages(request.service, request.storage)
    return json_reply({"retried": retried})


async def requeue_task(request: ApiRequest) -> Response:
    await request.apply(job_retry.requeue_task, request.segment("job"), request.segment("task"))
    return Response(status_code=204)


async def kill_job(request: ApiRequest) -> Response:
    await request.apply(job_operations.cut_grace_short, request.segment("job"))
    return Response(status_code=204)


async def kill_task(request: ApiRequest) -> Response:
    await request.apply(job_operations.cut_grace_short, request.segment("job"), request.segment("task"))
    return Response(status_code=204)


async def note_fetched(request: ApiRequest) -> Response:
    await request.apply(job_operations.note_fetched, request.segment("job"), (await request.body(_Fetched)).version)
    return Response(status_code=204)


async def list_tries(request: ApiRequest) -> Response:
    def reply(view: View) -> Response:
        _, task, _ = addressed_task(request, view)
        shown = view.tries(task, after=task.tries - _MOST_TRIES_LISTED)
        return json_reply({"value": render.tries(task, shown)})

    return await request.scan(reply)
