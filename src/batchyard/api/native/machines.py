"""The machines that the server knows, up or down."""

from msgspec.structs import replace
from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import occupancy
from batchyard.core.pools import machines, node_operations
from batchyard.model import status
from batchyard.model.protocol.fleet import HostInfo
from batchyard.model.replies.machines import MachineInfo, MachineState
from batchyard.model.specs.nodes import SchedulingStop


async def list_machines(request: ApiRequest) -> Response:
    return json_reply({"value": await all_machines(request)})


async def all_machines(request: ApiRequest) -> list[MachineInfo]:
    service = request.service
    known = await request.apply(occupancy.inventory)
    silent = await service.liveness.find_silent(each.machine for each in known if each.machine and each.alive)
    known = [_silent(each) if each.machine in silent else each for each in known]
    if not request.caller.user.is_admin:
        # It may name a file of anyone's task.
        known = [replace(each, save_failure=None) for each in known]
    names = {each.machine for each in known}
    unused = [_unused(host) for host in await service.hosts() if host.alive and host.machine not in names]
    return sorted([*known, *unused], key=lambda each: (each.hostname, each.machine or ""))


def _silent(machine: MachineInfo) -> MachineInfo:
    return replace(machine, state=MachineState.SILENT, status=status.of_machine(MachineState.SILENT))


def _unused(host: HostInfo) -> MachineInfo:
    return MachineInfo(
        machine=None,
        host=host.host,
        hostname=host.hostname,
        address=host.address,
        state=MachineState.UNUSED,
        status=status.of_machine(MachineState.UNUSED),
        alive=False,
        cores=host.cores,
        gpus=host.gpus,
        labels=host.labels,
    )


async def drain_node(request: ApiRequest) -> Response:
    option = (await request.body(SchedulingStop)).node_disable_scheduling_option
    await request.apply(node_operations.drain_node, request.segment("pool"), request.segment("node"), option)
    return Response(status_code=204)


async def drain_machine(request: ApiRequest) -> Response:
    await request.apply(node_operations.drain_machine, request.segment("machine"))
    return Response(status_code=204)


async def undrain_machine(request: ApiRequest) -> Response:
    await request.apply(node_operations.undrain_machine, request.segment("machine"))
    return Response(status_code=204)


async def remove_machine(request: ApiRequest) -> Response:
    await request.apply(machines.remove, request.segment("machine"))
    return Response(status_code=202)
