"""What machines and running tasks use now, and what a job's tasks have used."""

from collections.abc import Container
from functools import cache

from msgspec import UNSET
from msgspec.structs import replace
from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.replies.usage import MachineUsage
from batchyard.service.workers.usage import survey
from batchyard.store.queries.usage import by_request
from batchyard.store.queries.view import View


async def list_usage(request: ApiRequest) -> Response:
    return json_reply({"value": await usage_of(request)})


async def usage_of(request: ApiRequest, only: Container[str] | None = None) -> list[MachineUsage]:
    machines = await survey(request.service, with_tasks=True, only=only)
    if request.service.users.is_team:
        machines = await request.scan(lambda view: [_with_owners(request, view, machine) for machine in machines])
    return machines


def _with_owners(request: ApiRequest, view: View, machine: MachineUsage) -> MachineUsage:
    @cache
    def name_of(job_id: str | None, pool_id: str) -> str | None:
        owner = view.owner_of("job", job_id) if job_id else view.owner_of("pool", pool_id)
        return None if owner is None else request.service.users[owner].name

    tasks = tuple(replace(task, owner=name_of(task.job_id, task.pool_id) or UNSET) for task in machine.tasks)
    return replace(machine, tasks=tasks)


async def list_job_usage(request: ApiRequest) -> Response:
    return json_reply({"value": await request.scan(lambda view: by_request(view, view.job(request.segment("job"))))})
