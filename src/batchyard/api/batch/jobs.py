"""Job operations."""

from functools import partial

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply, selector, wants_stats
from batchyard.api.http.replies import Json, changed, created, item_reply
from batchyard.api.http.request import Call
from batchyard.api.render import jobs as render
from batchyard.api.render import statistics, urls
from batchyard.core.jobs import job_operations as core
from batchyard.model.errors import BatchError
from batchyard.model.records import JobRecord, JobState
from batchyard.model.specs.jobs import JobDisabling, JobPatch, JobReplacement, JobSpec, JobTermination
from batchyard.odata import properties
from batchyard.store.queries.view import Page, View

# Before this version, the counts of tasks were the whole reply.
_SLOT_COUNTS_VERSION = "2020-09-01"


async def list_jobs(call: Call) -> Response:
    query = list_query(call, properties.JOBS)
    return await call.scan(lambda view: jobs_reply(call, view.jobs(query)))


def jobs_reply(call: Call, page: Page[JobRecord]) -> Response:
    return page_reply(call, "jobs", page, partial(_show, call), render.PROPERTIES)


async def get_job(call: Call) -> Response:
    select = selector(call, render.PROPERTIES)
    job = call.read(lambda view: view.job(call.segment("job")))
    return item_reply(call, "jobs", select(_show(call, job)), job.modified)


async def count_tasks(call: Call) -> Response:
    job = call.read(lambda view: view.job(call.segment("job")))
    if call.options["api-version"] < _SLOT_COUNTS_VERSION:
        return item_reply(call, "taskcounts", render.task_counts(job.task_counts))
    body = {"taskCounts": render.task_counts(job.task_counts), "taskSlotCounts": render.task_counts(job.slot_counts)}
    return item_reply(call, "taskcountsresult", body)


async def list_preparation_and_release(call: Call) -> Response:
    query = list_query(call, properties.JOB_NODES)

    def reply(view: View) -> Response:
        job = view.job(call.segment("job"))
        if job.spec.job_preparation_task is None:
            raise BatchError("JobPreparationTaskOrReleaseTaskNotSpecified")
        page, show = view.prepared_job_nodes(job, query), partial(render.job_node, call.base, job.spec)
        return page_reply(call, "jobpreparationandreleasetaskstatuslist", page, show, render.JOB_NODE_PROPERTIES)

    return await call.scan(reply)


async def add_job(call: Call) -> Response:
    spec = await call.body(JobSpec)
    return created(urls.job(call.base, spec.id), await call.service.apply(core.add_job, spec))


async def patch_job(call: Call) -> Response:
    return await _update(call, await call.update(JobPatch, lambda view: view.job(call.segment("job")).spec))


async def replace_job(call: Call) -> Response:
    return await _update(call, await call.update(JobReplacement, lambda view: view.job(call.segment("job")).spec))


async def disable_job(call: Call) -> Response:
    option = (await call.body(JobDisabling)).disable_tasks
    modified = await call.service.apply(core.disable_job, call.segment("job"), option, call.conditions())
    await _linger_while(call, JobState.DISABLING)
    return changed(call, 202, modified)


async def enable_job(call: Call) -> Response:
    return changed(call, 202, await call.service.apply(core.enable_job, call.segment("job"), call.conditions()))


async def terminate_job(call: Call) -> Response:
    reason, force = (await call.body(JobTermination)).terminate_reason, call.flag("force")
    modified = await call.service.apply(core.terminate_job, call.segment("job"), reason, force, call.conditions())
    await _linger_while(call, JobState.TERMINATING)
    return changed(call, 202, modified)


async def delete_job(call: Call) -> Response:
    await call.service.apply(core.delete_job, call.segment("job"), call.flag("force"), call.conditions())
    await _linger_while(call, JobState.DELETING)
    return changed(call, 202)


def _show(call: Call, job: JobRecord) -> Json:
    body = render.job(call.base, job)
    if wants_stats(call):
        body["stats"] = statistics.of_jobs(f"{body['url']}/stats", [job], job.created, call.service.wall())
    return body


async def _update(call: Call, update: JobPatch | JobReplacement) -> Response:
    return changed(call, 200, await call.service.apply(core.update_job, call.segment("job"), update, call.conditions()))


async def _linger_while(call: Call, state: JobState) -> None:
    await call.linger_while(lambda view: view.job(call.segment("job")).state is state)
