"""The machines that the server knows, up or down."""

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import occupancy
from batchyard.core.pools import machines
from batchyard.model.replies.machines import MachineInfo, MachineState
from batchyard.service.loop import Service


async def list_machines(request: ApiRequest) -> Response:
    service = request.service
    silent = await service.liveness.find_silent(service.hellos)
    known = [_as_heard(service, each, silent) for each in await request.apply(occupancy.inventory)]
    names = {each.machine for each in known}
    unused = [
        MachineInfo(**msgspec.structs.asdict(host) | {"machine": None, "state": MachineState.UNUSED, "alive": False})
        for host in await service.hosts()
        if host.alive and host.machine not in names
    ]
    return json_reply({"value": sorted([*known, *unused], key=lambda each: (each.hostname, each.machine or ""))})


def _as_heard(service: Service, machine: MachineInfo, silent: set[str]) -> MachineInfo:
    if (hello := service.hellos.get(machine.machine or "")) is None:
        return machine
    state = MachineState.SILENT if machine.machine in silent else machine.state
    return replace(machine, state=state, memory_enforcement=hello.memory_enforcement)


async def remove_machine(request: ApiRequest) -> Response:
    await request.apply(machines.remove, request.segment("machine"))
    return Response(status_code=202)
