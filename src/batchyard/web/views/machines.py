"""Machines, with what each job holds and uses there."""

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.native.machines import all_machines
from batchyard.api.native.usage import usage_of
from batchyard.core.explain import holdings
from batchyard.core.explain.holdings import Holding
from batchyard.model.replies.machines import MachineInfo
from batchyard.web.views.values import number

MACHINES_AT_ONCE = 24


async def list_machines(request: ApiRequest) -> Response:
    skip, size = _window(request)
    machines = await all_machines(request)
    page = machines[skip : skip + size]
    held = await request.apply(holdings.on_machines, [each.machine for each in page if each.machine])
    users = request.service.users
    return json_reply(
        {
            "total": len(machines),
            "size": size,
            "takingWork": sum(each.status.takes_work for each in machines),
            "isTeam": users.is_team,
            "value": [_machine(request, each, held.get(each.machine or "", [])) for each in page],
        }
    )


async def list_usage(request: ApiRequest) -> Response:
    """It takes the options of the list, so a page asks for both at once. Only those machines' agents are asked."""
    skip, size = _window(request)
    page = (await all_machines(request))[skip : skip + size]
    return json_reply({"value": await usage_of(request, {each.machine for each in page if each.machine})})


def _window(request: ApiRequest) -> tuple[int, int]:
    return number(request, "skip"), min(number(request, "limit", MACHINES_AT_ONCE), MACHINES_AT_ONCE)


def _machine(request: ApiRequest, machine: MachineInfo, held: list[Holding]) -> Json:
    return {
        "machine": machine.machine,
        "host": machine.host,
        "hostname": machine.hostname,
        "address": machine.address,
        "status": machine.status,
        "capacity": {"cores": machine.cores, "memory": machine.memory or 0, "gpus": machine.gpus},
        "holdings": [_holding(request, each) for each in held],
        "pools": sorted({node.pool_id for node in machine.nodes}),
        "memoryEnforcement": machine.memory_enforcement,
        "saveFailure": machine.save_failure,
    }


def _holding(request: ApiRequest, held: Holding) -> Json:
    users = request.service.users
    amounts = {"tasks": held.tasks, "cores": held.cores, "memory": held.memory, "gpus": held.gpus}
    return {"jobId": held.job_id, **amounts} | ({"owner": users[held.owner].name} if users.is_team else {})
