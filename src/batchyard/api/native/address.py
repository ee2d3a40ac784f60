"""How other machines reach the server and come to trust it."""

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest


async def get_address(request: ApiRequest) -> Response:
    """The server's own authorities are as PEM. Each value is empty if there is none."""
    settings = await request.apply(lambda state: state.settings)
    return json_reply({"endpoint": settings.public_endpoint, "authority": settings.agents.server_authority})
