"""The account as a whole: its name, its machines, its pools' capacity, and the end of a pause."""

import msgspec
from starlette.responses import Response

from batchyard import __version__
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import explain
from batchyard.core.pools import default_pool
from batchyard.store.queries.view import View


async def get_account(request: ApiRequest) -> Response:
    return json_reply({"account": request.account, "version": __version__})


async def list_machines(request: ApiRequest) -> Response:
    """`poolId` and `nodeId` are null unless the machine is exactly one node. Its memory comes from its agent."""
    hosts = await request.service.hosts()
    silent = await request.service.liveness.find_silent(request.service.hellos)
    nodes = request.read(_nodes_by_machine)
    value = []
    for host in hosts:
        held = nodes.get(host.machine or "", [])
        pool_id, node_id = held[0] if len(held) == 1 else (None, None)
        hello = request.service.hellos.get(host.machine or "")
        told = {
            "answers": hello and host.machine not in silent,
            "memory": hello and hello.memory,
            "memoryEnforcement": hello and hello.memory_enforcement,
        }
        value.append(msgspec.to_builtins(host) | {"poolId": pool_id, "nodeId": node_id} | told)
    return json_reply({"value": value})


def _nodes_by_machine(view: View) -> dict[str, list[tuple[str, str]]]:
    nodes: dict[str, list[tuple[str, str]]] = {}
    for pool in list(view.all_pools()):
        for node in view.all_nodes(pool):
            nodes.setdefault(node.machine, []).append((pool.spec.id, node.id))
    return nodes


async def get_reservation(request: ApiRequest) -> Response:
    """The value is null if the pool keeps no room for a gang."""
    return json_reply({"reservation": await request.apply(explain.reservation, request.segment("pool"))})


async def get_default_pool(request: ApiRequest) -> Response:
    """`slots` is what a node of the pool has or will have. It is null on a cluster, which has no such pool.

    `gpus` is the most that one machine has.
    """
    gpus = max((host.gpus for host in await request.service.hosts()), default=0)
    return json_reply({"slots": await request.apply(default_pool.slots), "gpus": gpus})


async def resume(request: ApiRequest) -> Response:
    await request.service.resume()
    return Response(status_code=204)
