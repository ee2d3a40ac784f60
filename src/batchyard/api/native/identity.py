"""Issues managed identities' tokens, in the protocol that Azure's identity libraries use on App Service."""

from starlette.responses import Response

from batchyard.api.http.identity import require_live
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model import identity, tokens
from batchyard.model.errors import BatchError, shorten
from batchyard.model.identity import Audience, Grant
from batchyard.model.times import SECOND
from batchyard.service.clock import wall_time


async def get_token(request: ApiRequest) -> Response:
    holder = identity.holder_of(request.token_scope or identity.holder_scope())
    if holder is None:
        raise BatchError("Forbidden", "A token cannot be traded for another.")
    require_live(holder, request.service)
    audience = _audience(request)
    if not holder.may_ask_for(audience):
        raise BatchError("Forbidden", f"A token for {audience} would allow more than this task may do.")
    grant = Grant(audience, holder, wall_time() + identity.LIFETIME)
    body = {
        "access_token": tokens.mint(request.caller.user.token_secret, grant.scope),
        "expires_on": str(grant.expires // SECOND),
        "resource": request.options["resource"],
        "token_type": "Bearer",
    }
    return json_reply(body, headers={"Cache-Control": "no-store"})


def _audience(request: ApiRequest) -> Audience:
    if "resource" not in request.options:
        raise BatchError("MissingRequiredQueryParameter", "Add resource.", {"QueryParameterName": "resource"})
    known = identity.audiences(request.account)
    address = request.options["resource"].lower().removesuffix("/.default").rstrip("/")
    if address not in known:
        problem = f"Batchyard issues no token for {shorten(address)}, but only for {', '.join(known)}"
        raise request.bad_option("resource", problem)
    return known[address]
