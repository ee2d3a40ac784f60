"""Job schedule operations."""

from functools import partial

from starlette.responses import Response

from batchyard.api.batch import jobs
from batchyard.api.http.lists import list_query, page_reply, read_item, selector, wants_stats
from batchyard.api.http.replies import Json, changed, created, item_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners, statistics, urls
from batchyard.api.render import schedules as render
from batchyard.core.jobs import schedules as core
from batchyard.model.records import ScheduleRecord, ScheduleState
from batchyard.model.specs.schedules import SchedulePatch, ScheduleReplacement, ScheduleSpec
from batchyard.odata import properties
from batchyard.store.queries import totals
from batchyard.store.queries.view import View


async def list_schedules(request: ApiRequest) -> Response:
    query = list_query(request, properties.SCHEDULES)

    def reply(view: View) -> Response:
        return page_reply(
            request, "jobschedules", view.schedules(query), partial(_show, request, view), render.PROPERTIES
        )

    return await request.scan(reply)


async def get_schedule(request: ApiRequest) -> Response:
    select = selector(request, render.PROPERTIES)

    def reply(view: View) -> Response:
        schedule = _addressed(request, view)
        return item_reply(request, "jobschedules", select(_show(request, view, schedule)), schedule.modified)

    return await read_item(request, reply)


async def list_jobs(request: ApiRequest) -> Response:
    query = list_query(request, properties.JOBS)
    return await jobs.jobs_reply(request, lambda view: view.jobs_of(_addressed(request, view), query))


async def add_schedule(request: ApiRequest) -> Response:
    spec = await request.body(ScheduleSpec)
    modified = await request.apply(core.add_schedule, spec, request.caller.user.id)
    return created(urls.schedule(request.base, spec.id), modified)


async def patch_schedule(request: ApiRequest) -> Response:
    return await _update(request, await request.update(SchedulePatch, lambda view: _addressed(request, view).spec))


async def replace_schedule(request: ApiRequest) -> Response:
    replacement = await request.update(ScheduleReplacement, lambda view: _addressed(request, view).spec)
    return await _update(request, replacement)


async def disable_schedule(request: ApiRequest) -> Response:
    modified = await request.apply(core.disable_schedule, request.segment("schedule"), request.conditions())
    return changed(request, 204, modified)


async def enable_schedule(request: ApiRequest) -> Response:
    modified = await request.apply(core.enable_schedule, request.segment("schedule"), request.conditions())
    return changed(request, 204, modified)


async def terminate_schedule(request: ApiRequest) -> Response:
    schedule_id, force = request.segment("schedule"), request.flag("force")
    modified = await request.apply(core.terminate_schedule, schedule_id, force, request.conditions())
    await _wait_while(request, ScheduleState.TERMINATING)
    return changed(request, 202, modified)


async def delete_schedule(request: ApiRequest) -> Response:
    await request.apply(core.delete_schedule, request.segment("schedule"), request.flag("force"), request.conditions())
    await _wait_while(request, ScheduleState.DELETING)
    return changed(request, 202)


def _addressed(request: ApiRequest, view: View) -> ScheduleRecord:
    return view.schedule(request.segment("schedule"))


def _show(request: ApiRequest, view: View, schedule: ScheduleRecord) -> Json:
    body = render.schedule(request.base, schedule)
    if not request.caller.may(schedule.owner):
        body = owners.public_schedule(body)
    elif wants_stats(request):
        jobs = map(totals.of_job, view.all_jobs_of(schedule))
        body["stats"] = statistics.of_jobs(f"{body['url']}/stats", jobs, schedule.created, request.service.wall())
    return body | owners.label(request, schedule.owner)


async def _update(request: ApiRequest, update: SchedulePatch | ScheduleReplacement) -> Response:
    modified = await request.apply(core.update_schedule, request.segment("schedule"), update, request.conditions())
    return changed(request, 200, modified)


async def _wait_while(request: ApiRequest, state: ScheduleState) -> None:
    await request.wait_while(lambda view: _addressed(request, view).state is state)
