"""Job schedule operations."""

from functools import partial

from starlette.responses import Response

from batchyard.api.batch import jobs
from batchyard.api.http.lists import list_query, page_reply, read_item, selector, wants_stats
from batchyard.api.http.replies import Json, changed, created, item_reply
from batchyard.api.http.request import Call
from batchyard.api.render import schedules as render
from batchyard.api.render import statistics, urls
from batchyard.core.jobs import schedules as core
from batchyard.model.records import ScheduleRecord, ScheduleState
from batchyard.model.specs.schedules import SchedulePatch, ScheduleReplacement, ScheduleSpec
from batchyard.odata import properties
from batchyard.store.queries.view import View


async def list_schedules(call: Call) -> Response:
    query = list_query(call, properties.SCHEDULES)

    def reply(view: View) -> Response:
        return page_reply(call, "jobschedules", view.schedules(query), partial(_show, call, view), render.PROPERTIES)

    return await call.scan(reply)


async def get_schedule(call: Call) -> Response:
    select = selector(call, render.PROPERTIES)

    def reply(view: View) -> Response:
        schedule = _addressed(call, view)
        return item_reply(call, "jobschedules", select(_show(call, view, schedule)), schedule.modified)

    return await read_item(call, reply)


async def list_jobs(call: Call) -> Response:
    query = list_query(call, properties.JOBS)
    return await call.scan(lambda view: jobs.jobs_reply(call, view.jobs_of(_addressed(call, view), query)))


async def add_schedule(call: Call) -> Response:
    spec = await call.body(ScheduleSpec)
    return created(urls.schedule(call.base, spec.id), await call.service.apply(core.add_schedule, spec))


async def patch_schedule(call: Call) -> Response:
    return await _update(call, await call.update(SchedulePatch, lambda view: _addressed(call, view).spec))


async def replace_schedule(call: Call) -> Response:
    return await _update(call, await call.update(ScheduleReplacement, lambda view: _addressed(call, view).spec))


async def disable_schedule(call: Call) -> Response:
    modified = await call.service.apply(core.disable_schedule, call.segment("schedule"), call.conditions())
    return changed(call, 204, modified)


async def enable_schedule(call: Call) -> Response:
    modified = await call.service.apply(core.enable_schedule, call.segment("schedule"), call.conditions())
    return changed(call, 204, modified)


async def terminate_schedule(call: Call) -> Response:
    schedule_id, force = call.segment("schedule"), call.flag("force")
    modified = await call.service.apply(core.terminate_schedule, schedule_id, force, call.conditions())
    await _linger_while(call, ScheduleState.TERMINATING)
    return changed(call, 202, modified)


async def delete_schedule(call: Call) -> Response:
    await call.service.apply(core.delete_schedule, call.segment("schedule"), call.flag("force"), call.conditions())
    await _linger_while(call, ScheduleState.DELETING)
    return changed(call, 202)


def _addressed(call: Call, view: View) -> ScheduleRecord:
    return view.schedule(call.segment("schedule"))


def _show(call: Call, view: View, schedule: ScheduleRecord) -> Json:
    body = render.schedule(call.base, schedule)
    if wants_stats(call):
        jobs = view.all_jobs_of(schedule)
        body["stats"] = statistics.of_jobs(f"{body['url']}/stats", jobs, schedule.created, call.service.wall())
    return body


async def _update(call: Call, update: SchedulePatch | ScheduleReplacement) -> Response:
    modified = await call.service.apply(core.update_schedule, call.segment("schedule"), update, call.conditions())
    return changed(call, 200, modified)


async def _linger_while(call: Call, state: ScheduleState) -> None:
    await call.linger_while(lambda view: _addressed(call, view).state is state)
