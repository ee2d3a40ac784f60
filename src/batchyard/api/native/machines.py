"""The machines that the server knows, up or down."""

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import occupancy
from batchyard.core.pools import machines
from batchyard.model.replies.machines import MachineInfo, MachineState


async def list_machines(request: ApiRequest) -> Response:
    service = request.service
    known = await request.apply(occupancy.inventory)
    silent = await service.liveness.find_silent(each.machine for each in known if each.machine and each.alive)
    known = [replace(each, state=MachineState.SILENT) if each.machine in silent else each for each in known]
    names = {each.machine for each in known}
    unused = [
        MachineInfo(**msgspec.structs.asdict(host) | {"machine": None, "state": MachineState.UNUSED, "alive": False})
        for host in await service.hosts()
        if host.alive and host.machine not in names
    ]
    return json_reply({"value": sorted([*known, *unused], key=lambda each: (each.hostname, each.machine or ""))})


async def remove_machine(request: ApiRequest) -> Response:
    await request.apply(machines.remove, request.segment("machine"))
    return Response(status_code=202)
