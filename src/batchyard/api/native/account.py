"""The account as a whole: its name, its pools' capacity, and the end of a pause."""

from starlette.responses import Response

from batchyard import __version__
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import explain
from batchyard.core.pools import default_pool
from batchyard.model.errors import BatchError


async def get_account(request: ApiRequest) -> Response:
    return json_reply({"account": request.account, "version": __version__})


async def get_address(request: ApiRequest) -> Response:
    """Where other machines reach the server, and its own authorities as PEM. Each is empty if there is none."""
    settings = await request.apply(lambda state: state.settings)
    return json_reply({"endpoint": settings.public_endpoint, "authority": settings.agents.server_authority})


async def get_reservation(request: ApiRequest) -> Response:
    """The value is null if the pool keeps no room for a gang."""
    return json_reply({"reservation": await request.apply(explain.reservation, request.segment("pool"))})


async def get_default_pool(request: ApiRequest) -> Response:
    """`slots` is what a node of the pool has or will have. It is null on a cluster, which has no such pool.

    `gpus` is the most that one machine has.
    """
    gpus = max((host.gpus for host in await request.service.hosts()), default=0)
    settings = await request.apply(lambda state: state.settings)
    slots = await request.apply(default_pool.slots)
    return json_reply(
        {"slots": slots, "gpus": gpus, "isCluster": settings.is_cluster, "isElastic": settings.is_elastic}
    )


async def resume(request: ApiRequest) -> Response:
    """Every command that submits work sends this, so it is refused only when there is a pause to end."""
    if request.caller.user.is_admin:
        await request.service.resume()
    elif request.service.is_paused:
        raise BatchError("Forbidden", "The server is paused, and only an administrator may resume it.")
    return Response(status_code=204)
