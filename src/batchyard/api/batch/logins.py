"""Node users and where to log in. Users are recorded only: Batchyard makes no account and runs no login service."""

from urllib.parse import quote

from starlette.responses import Response

from batchyard.api.batch.nodes import addressed_node
from batchyard.api.http.replies import changed, created, result_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.pools import logins as core
from batchyard.model.specs.nodes import NodeUserChange, NodeUserSpec

_SSH_PORT = 22


async def add_user(request: ApiRequest) -> Response:
    spec = await request.body(NodeUserSpec)
    await request.apply(core.add_user, request.segment("pool"), request.segment("node"), spec)
    return created(f"{request.url}/{quote(spec.name, safe='')}")


async def replace_user(request: ApiRequest) -> Response:
    name, change = request.segment("user"), await request.body(NodeUserChange)
    await request.apply(core.replace_user, request.segment("pool"), request.segment("node"), name, change)
    return changed(request, 200)


async def delete_user(request: ApiRequest) -> Response:
    await request.apply(core.delete_user, request.segment("pool"), request.segment("node"), request.segment("user"))
    return changed(request, 200)


async def get_login_settings(request: ApiRequest) -> Response:
    settings = {"remoteLoginIPAddress": _address(request), "remoteLoginPort": _SSH_PORT}
    return result_reply(request, "RemoteLoginSettings", settings)


async def get_desktop_file(request: ApiRequest) -> Response:
    return Response(f"full address:s:{_address(request)}\r\n", media_type="application/octet-stream")


def _address(request: ApiRequest) -> str:
    return request.read(lambda view: addressed_node(request, view)[1].address)
