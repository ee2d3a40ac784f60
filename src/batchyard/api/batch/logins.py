"""Node users and where to log in. Users are recorded only: Batchyard makes no account and runs no login service."""

from urllib.parse import quote

from starlette.responses import Response

from batchyard.api.batch.nodes import addressed_node
from batchyard.api.http.replies import changed, created, result_reply
from batchyard.api.http.request import Call
from batchyard.core.pools import logins as core
from batchyard.model.specs.nodes import NodeUserChange, NodeUserSpec

_SSH_PORT = 22


async def add_user(call: Call) -> Response:
    spec = await call.body(NodeUserSpec)
    await call.service.apply(core.add_user, call.segment("pool"), call.segment("node"), spec)
    return created(f"{call.url}/{quote(spec.name, safe='')}")


async def replace_user(call: Call) -> Response:
    name, change = call.segment("user"), await call.body(NodeUserChange)
    await call.service.apply(core.replace_user, call.segment("pool"), call.segment("node"), name, change)
    return changed(call, 200)


async def delete_user(call: Call) -> Response:
    await call.service.apply(core.delete_user, call.segment("pool"), call.segment("node"), call.segment("user"))
    return changed(call, 200)


async def get_login_settings(call: Call) -> Response:
    settings = {"remoteLoginIPAddress": _address(call), "remoteLoginPort": _SSH_PORT}
    return result_reply(call, "RemoteLoginSettings", settings)


async def get_desktop_file(call: Call) -> Response:
    return Response(f"full address:s:{_address(call)}\r\n", media_type="application/octet-stream")


def _address(call: Call) -> str:
    return call.read(lambda view: addressed_node(call, view)[1].address)
