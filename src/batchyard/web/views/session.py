"""What a page asks about its own session."""

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import BatchError
from batchyard.web.logins import PROOF_HEADER, signed


async def get_session(request: ApiRequest) -> Response:
    """It reads nothing from the store, so pages also ask it to learn whether the server answers."""
    return json_reply({"user": request.caller.user.name} if request.service.users.is_team else {})


async def sign_download(request: ApiRequest) -> Response:
    """The link passes the same rules as any request of the session, so it does not matter here what it leads to."""
    if "address" not in request.options:
        raise BatchError("MissingRequiredQueryParameter", "address: expected the path and query to download")
    return json_reply({"link": signed(request.options["address"], request.headers.get(PROOF_HEADER, ""))})
