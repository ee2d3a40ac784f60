"""Task operations."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from starlette.responses import Response

from batchyard.api.http.lists import is_named, list_query, page_reply, selector, wants_stats
from batchyard.api.http.replies import Json, changed, created, error_body, item_reply, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import statistics, urls
from batchyard.api.render import tasks as render
from batchyard.api.render.status import STATUS, Survey
from batchyard.core.jobs import task_operations as core
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import JobRecord, TaskRecord
from batchyard.model.specs.tasks import TaskReplacement, TaskSpec
from batchyard.model.specs.wire import Spec
from batchyard.model.times import Instant, etag, format_instant
from batchyard.odata import properties
from batchyard.store.queries.view import View

MOST_TASKS_AT_ONCE = 100

# Clients do not poll after terminating a task, and expect to find it completed. This outlasts a gang's default grace.
_TERMINATION_SECONDS = 15
# From this version on, SDKs recognise a bulk add's statuses only in lower case. Before it, az needs capitals.
_LOWER_CASE_STATUS_VERSION = "2025-06-01"


class _Collection(Spec, frozen=True, kw_only=True):
    # Read one by one, so that a bad task fails alone.
    value: tuple[Any, ...]


def addressed_task(request: ApiRequest, view: View) -> tuple[JobRecord, TaskRecord, TaskSpec]:
    job = view.job(request.segment("job"))
    return job, *view.task(job, request.segment("task"))


async def list_tasks(request: ApiRequest) -> Response:
    query = list_query(request, properties.TASKS)
    survey = await _survey(request)

    def reply(view: View) -> Response:
        job = view.job(request.segment("job"))
        page = view.tasks(job, query)
        return page_reply(
            request, "tasks", page, lambda task: _show(request, view, survey, job, *task), render.PROPERTIES
        )

    return await request.scan(reply)


async def get_task(request: ApiRequest) -> Response:
    select = selector(request, render.PROPERTIES)
    survey = await _survey(request)

    def reply(view: View) -> Response:
        job, task, spec = addressed_task(request, view)
        return item_reply(request, "tasks", select(_show(request, view, survey, job, task, spec)), task.modified)

    return request.read(reply)


async def add_task(request: ApiRequest) -> Response:
    job_id, spec = request.segment("job"), await request.body(TaskSpec)
    modified = await request.apply(core.add_task, job_id, spec)
    return created(f"{request.url}/{spec.id}", modified)


async def add_tasks(request: ApiRequest) -> Response:
    documents = (await request.body(_Collection)).value
    if len(documents) > MOST_TASKS_AT_ONCE:
        # This is the code on which SDKs split a batch and try again.
        raise BatchError("RequestBodyTooLarge", f"The limit is {MOST_TASKS_AT_ONCE} tasks.")
    readings = [_read_task(request, document) for document in documents]
    specs = [reading for reading in readings if isinstance(reading, TaskSpec)]
    admissions = iter(await request.apply(core.add_tasks, request.segment("job"), specs))
    outcomes = (
        (reading.id, next(admissions)) if isinstance(reading, TaskSpec) else (_claimed_id(document), reading)
        for document, reading in zip(documents, readings, strict=True)
    )
    results = _results(request, outcomes)
    return json_reply({"odata.metadata": f"{request.base}/$metadata#taskaddresult", "value": results})


async def replace_task(request: ApiRequest) -> Response:
    constraints = (await request.body(TaskReplacement)).constraints
    job_id, task_id = _ids(request)
    modified = await request.apply(core.update_task, job_id, task_id, constraints, request.conditions())
    return changed(request, 200, modified)


async def terminate_task(request: ApiRequest) -> Response:
    job_id, task_id = _ids(request)
    waits = "wait" not in request.options or request.flag("wait")
    modified = await request.apply(core.terminate_task, job_id, task_id, request.conditions())
    if waits:
        await request.wait_while(lambda view: addressed_task(request, view)[1].end_time is None, _TERMINATION_SECONDS)
    return changed(request, 204, modified)


async def reactivate_task(request: ApiRequest) -> Response:
    job_id, task_id = _ids(request)
    return changed(request, 204, await request.apply(core.reactivate_task, job_id, task_id, request.conditions()))


async def delete_task(request: ApiRequest) -> Response:
    job_id, task_id = _ids(request)
    await request.apply(core.delete_task, job_id, task_id, request.conditions())
    return changed(request, 200)


async def _survey(request: ApiRequest) -> Survey | None:
    return await Survey.if_selected(request, lambda view: [view.job(request.segment("job"))])


def _show(
    request: ApiRequest, view: View, survey: Survey | None, job: JobRecord, task: TaskRecord, spec: TaskSpec
) -> Json:
    body = render.task(request.base, job.spec.id, task, spec)
    if wants_stats(request) and (stats := statistics.of_task(f"{body['url']}/stats", task, request.service.wall())):
        body["stats"] = stats
    if task.tries and is_named(request, render.LAST_TRY) and (last := view.tries(task, after=task.tries - 1)):
        body[render.LAST_TRY] = render.ended_try(last[0])
    if survey:
        body[STATUS] = survey.task(job, task)
    return body


def _ids(request: ApiRequest) -> tuple[str, str]:
    return request.segment("job"), request.segment("task")


def _read_task(request: ApiRequest, document: object) -> TaskSpec | BatchError:
    try:
        return request.decode(TaskSpec, document)
    except BatchError as error:
        return error


def _claimed_id(document: object) -> str:
    task_id = document.get("id") if isinstance(document, dict) else None
    return shorten(task_id) if isinstance(task_id, str) else ""


def _results(request: ApiRequest, outcomes: Iterable[tuple[str, Instant | BatchError]]) -> list[Json]:
    locate = partial(urls.task, request.base, request.segment("job"))
    is_lower_case = request.options["api-version"] >= _LOWER_CASE_STATUS_VERSION
    success, refusal = ("success", "clienterror") if is_lower_case else ("Success", "ClientError")
    return [
        {"status": refusal, "taskId": task_id, "error": error_body(outcome, request.request_id)}
        if isinstance(outcome, BatchError)
        else {"status": success, "taskId": task_id, **_version(outcome), "location": locate(task_id)}
        for task_id, outcome in outcomes
    ]


@lru_cache(maxsize=1)
def _version(modified: Instant) -> Json:
    """The tasks of one request share their time, which costs more to format than the rest of a result."""
    return {"eTag": etag(modified), "lastModified": format_instant(modified)}
