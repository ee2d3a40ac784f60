"""Job operations."""

import re
from collections.abc import Callable
from functools import partial

from starlette.responses import Response

from batchyard.api.http.lists import (
    MOST_RESULTS,
    is_named,
    list_query,
    next_link,
    page_reply,
    resume_point,
    selector,
    wants_stats,
)
from batchyard.api.http.replies import Json, changed, created, item_reply, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import jobs as render
from batchyard.api.render import owners, statistics, urls
from batchyard.api.render.status import STATUS, Survey
from batchyard.core.jobs import job_operations as core
from batchyard.model.errors import BatchError
from batchyard.model.records import JobNodeRecord, JobRecord, JobState
from batchyard.model.specs.jobs import JobDisabling, JobPatch, JobReplacement, JobSpec, JobTermination
from batchyard.model.times import UNLIMITED
from batchyard.odata import properties
from batchyard.store.queries import job_search, totals
from batchyard.store.queries.view import Page, View

# Before this version, the counts of tasks were the whole reply.
_SLOT_COUNTS_VERSION = "2020-09-01"
_TASK_COUNTS = "taskCounts"


async def list_jobs(request: ApiRequest) -> Response:
    if "newest" in request.options:
        return await _list_newest(request)
    query = list_query(request, properties.JOBS)
    return await jobs_reply(request, lambda view: view.jobs(query))


async def _list_newest(request: ApiRequest) -> Response:
    """Our own option. Batch lists by id, so a client would have to read every job to find these."""
    limit = request.options["newest"]
    if not re.fullmatch("[1-9][0-9]{0,3}", limit) or int(limit) > MOST_RESULTS:
        raise request.bad_option("newest", f"expected an integer from 1 to {MOST_RESULTS}")
    if paging := [name for name in ("$filter", "maxresults") if name in request.options]:
        raise request.bad_option(paging[0], "it cannot be combined with newest")
    if not re.fullmatch("[0-9]{0,18}", before := resume_point(request)):
        raise request.bad_option("$skiptoken", "expected the token from an odata.nextLink")
    select, count = selector(request, {*render.PROPERTIES, _TASK_COUNTS}), int(limit)
    search = job_search.JobSearch(reader=None, owners=_owners(request), is_unfinished=request.flag("unfinished"))
    total, jobs = await request.scan(lambda view: job_search.page(view, search, 0, count + 1, int(before or UNLIMITED)))
    more = {"odata.nextLink": next_link(request, str(jobs[count - 1].key))} if len(jobs) > count else {}
    survey, has_counts = await Survey.if_selected(request, lambda _: jobs[:count]), is_named(request, _TASK_COUNTS)

    def show(job: JobRecord) -> Json:
        counts = {_TASK_COUNTS: render.task_counts(job.task_counts)} if has_counts else {}
        return select(_show(request, survey, job) | counts)

    return await request.scan(lambda _: json_reply({"total": total, "value": list(map(show, jobs[:count]))} | more))


def _owners(request: ApiRequest) -> list[int] | None:
    """A removed user's jobs are found by their name, but are not those of a caller who has it now."""
    if "user" not in request.options:
        return None
    name, me = request.options["user"].lower(), request.caller.user
    return [me.id] if name == me.name else [user.id for user in request.service.users.all() if user.name == name]


async def jobs_reply(request: ApiRequest, look: Callable[[View], Page[JobRecord]]) -> Response:
    page = await request.scan(look)
    show = partial(_show, request, await Survey.if_selected(request, lambda _: page.items))
    # Rendering a long page would hold up the event loop.
    return await request.scan(lambda _: page_reply(request, "jobs", page, show, render.PROPERTIES))


async def get_job(request: ApiRequest) -> Response:
    select = selector(request, render.PROPERTIES)
    job = request.read(lambda view: view.job(request.segment("job")))
    survey = await Survey.if_selected(request, lambda _: [job])
    return item_reply(request, "jobs", select(_show(request, survey, job)), job.modified)


async def count_tasks(request: ApiRequest) -> Response:
    job = request.read(lambda view: view.job(request.segment("job")))
    if request.options["api-version"] < _SLOT_COUNTS_VERSION:
        return item_reply(request, "taskcounts", render.task_counts(job.task_counts))
    body = {"taskCounts": render.task_counts(job.task_counts), "taskSlotCounts": render.task_counts(job.slot_counts)}
    return item_reply(request, "taskcountsresult", body)


async def list_preparation_and_release(request: ApiRequest) -> Response:
    query = list_query(request, properties.JOB_NODES)

    def reply(view: View) -> Response:
        job = view.job(request.segment("job"))
        if job.spec.job_preparation_task is None:
            raise BatchError("JobPreparationTaskOrReleaseTaskNotSpecified")
        page, show = view.prepared_job_nodes(job, query), partial(_show_job_node, request, job)
        return page_reply(request, "jobpreparationandreleasetaskstatuslist", page, show, render.JOB_NODE_PROPERTIES)

    return await request.scan(reply)


async def add_job(request: ApiRequest) -> Response:
    spec = await request.body(JobSpec)
    return created(urls.job(request.base, spec.id), await request.apply(core.add_job, spec, request.caller.user.id))


async def patch_job(request: ApiRequest) -> Response:
    return await _update(request, await request.update(JobPatch, lambda view: view.job(request.segment("job")).spec))


async def replace_job(request: ApiRequest) -> Response:
    replacement = await request.update(JobReplacement, lambda view: view.job(request.segment("job")).spec)
    return await _update(request, replacement)


async def disable_job(request: ApiRequest) -> Response:
    option = (await request.body(JobDisabling)).disable_tasks
    modified = await request.apply(core.disable_job, request.segment("job"), option, request.conditions())
    await _wait_while(request, JobState.DISABLING)
    return changed(request, 202, modified)


async def enable_job(request: ApiRequest) -> Response:
    return changed(request, 202, await request.apply(core.enable_job, request.segment("job"), request.conditions()))


async def terminate_job(request: ApiRequest) -> Response:
    reason, force = (await request.body(JobTermination)).terminate_reason, request.flag("force")
    modified = await request.apply(core.terminate_job, request.segment("job"), reason, force, request.conditions())
    await _wait_while(request, JobState.TERMINATING)
    return changed(request, 202, modified)


async def delete_job(request: ApiRequest) -> Response:
    await request.apply(core.delete_job, request.segment("job"), request.flag("force"), request.conditions())
    await _wait_while(request, JobState.DELETING)
    return changed(request, 202)


def _show(request: ApiRequest, survey: Survey | None, job: JobRecord) -> Json:
    body = render.job(request.base, job)
    if not request.caller.may(job.owner):
        body = owners.public_job(body)
    elif wants_stats(request):
        body["stats"] = statistics.of_jobs(
            f"{body['url']}/stats", [totals.of_job(job)], job.created, request.service.wall()
        )
    if survey:
        body[STATUS] = survey.job(job)
    return body | owners.label(request, job.owner)


def _show_job_node(request: ApiRequest, job: JobRecord, record: JobNodeRecord) -> Json:
    body = render.job_node(request.base, job.spec, record)
    return body | {STATUS: render.job_node_status(record)} if is_named(request, STATUS) else body


async def _update(request: ApiRequest, update: JobPatch | JobReplacement) -> Response:
    modified = await request.apply(core.update_job, request.segment("job"), update, request.conditions())
    return changed(request, 200, modified)


async def _wait_while(request: ApiRequest, state: JobState) -> None:
    await request.wait_while(lambda view: view.job(request.segment("job")).state is state)
