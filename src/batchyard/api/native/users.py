"""The account's users. A key is told once, in the reply that makes it."""

import base64
import secrets

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.account import users
from batchyard.core.jobs import user_removal
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import UserRecord
from batchyard.model.specs.users import UserPatch, UserSpec
from batchyard.service.server_log import log
from batchyard.service.workers import accounts

_KEY_BYTES = 64


async def get_caller(request: ApiRequest) -> Response:
    return json_reply(_render(request.caller.user) | {"isTeam": request.service.users.is_team})


async def list_users(request: ApiRequest) -> Response:
    return json_reply({"value": [_render(user) for user in request.service.users.current()]})


async def get_user(request: ApiRequest) -> Response:
    name = request.segment("user")
    if (user := request.service.users.named(name)) is None:
        raise BatchError("UserNotFound", f"Nobody is named {shorten(name)!r}.")
    return json_reply(_render(user))


async def add_user(request: ApiRequest) -> Response:
    spec = await request.body(UserSpec)
    await accounts.require_usable(request.service, await request.apply(users.as_added, spec))
    user = await request.apply(users.add, spec, _new_key())
    log.info("%s added the user %s: %s.", request.caller.user.name, user.name, _settings(user))
    return _with_keys(user, 201)


async def patch_user(request: ApiRequest) -> Response:
    patch = await request.body(UserPatch)
    if (patch.unix_user, patch.trusted, patch.admin) != (None, None, None):
        changed = await request.apply(users.as_updated, request.segment("user"), patch)
        await accounts.require_usable(request.service, changed)
    request.service.users.spare_this_request()
    user = await request.apply(users.update, request.segment("user"), patch)
    log.info("%s changed the user %s: %s.", request.caller.user.name, user.name, _settings(user))
    return json_reply(_render(user))


async def rotate_key(request: ApiRequest) -> Response:
    name, caller = request.segment("user"), request.caller.user
    if not (caller.is_admin or name.lower() == caller.name):
        raise BatchError("Forbidden", "Only an administrator may replace another user's key.")
    request.service.users.spare_this_request()
    return _with_keys(await request.apply(request.service.rotate_key, name, _new_key()), 200)


async def remove_user(request: ApiRequest) -> Response:
    request.service.users.spare_this_request()
    await request.apply(user_removal.remove_user, request.segment("user"), request.flag("force"))
    return Response(status_code=204)


def _new_key() -> str:
    return base64.b64encode(secrets.token_bytes(_KEY_BYTES)).decode()


def _with_keys(user: UserRecord, status: int) -> Response:
    body = _render(user) | {"key": user.key, "storageKey": user.storage_key}
    return json_reply(body, status, {"Cache-Control": "no-store"})


def _render(user: UserRecord) -> Json:
    return {
        "name": user.name,
        "admin": user.is_admin,
        "trusted": user.is_trusted,
        "unixUser": user.unix_user,
        "weight": user.weight,
        "maxCores": user.max_cores,
        "maxMemory": user.max_memory,
        "maxGpus": user.max_gpus,
    }


def _settings(user: UserRecord) -> str:
    return ", ".join(f"{name} {value}" for name, value in _render(user).items() if name != "name" and value is not None)
