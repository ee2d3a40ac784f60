"""Adds, lists, changes and removes users."""

import re
from typing import NamedTuple

from batchyard.cli.admin.access import print_user_variables
from batchyard.cli.errors import InputError
from batchyard.cli.output.display import Cell, Display, Json, Value, note
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.errors import PropertyError
from batchyard.model.sizes import format_bytes
from batchyard.model.specs.users import UserPatch, UserSettings, UserSpec
from batchyard.model.specs.wire import decode

_USERS = f"{OWN_ROUTES}/users"
_TITLES = ("USER", "ROLE", "UNIX USER", "WEIGHT", "MAX CORES", "MAX MEMORY", "MAX GPUS")
_NO_CAP = "none"


class Settings(NamedTuple):
    """As the flags give them. None leaves one as it is."""

    unix_user: str | None
    trusted: bool | None
    admin: bool | None
    weight: float | None
    max_cores: str | None
    max_memory: str | None
    max_gpus: str | None


def add(client: Client, display: Display, name: str, settings: Settings) -> None:
    body = _checked(UserSpec, {"name": name} | _given(settings)[0])
    user = client.request("POST", _USERS, body=body).json()
    print_user_variables(client, user["key"], as_json=display.is_json)
    note(f"Added {user['name']}. Send them these variables privately; the key is not shown again.")


def list_users(client: Client, display: Display) -> None:
    display.listing(_TITLES, ((user, _cells(user)) for user in client.items(_USERS)), "No users.")


def change(client: Client, display: Display, name: str, settings: Settings, *, untie: bool) -> None:
    values, cleared = _given(settings)
    if untie:
        cleared.append("unixUser")
    if not (values or cleared):
        raise InputError("say what to change, such as --weight 2 or --max-gpus none")
    user = client.request("PATCH", _path(name), body=_checked(UserPatch, values | {"clear": cleared})).json()
    display.result(f"Changed {user['name']}.", user)


def rotate(client: Client, display: Display, name: str) -> None:
    user = client.request("POST", f"{_path(name)}/rotate").json()
    # The key that was replaced may be the one in use.
    with Client(client.credentials._replace(key=user["key"])) as renewed:
        print_user_variables(renewed, user["key"], as_json=display.is_json)
    note(f"The old key of {user['name']} no longer works. These variables replace it.")


def remove(client: Client, display: Display, name: str, *, force: bool) -> None:
    client.request("DELETE", _path(name), query={"force": str(force).lower()})
    display.result(f"Removed {name}.", {"name": name})


def _path(name: str) -> str:
    if not name:
        raise InputError("the name is empty")
    return _USERS + route(name)


def _given(settings: Settings) -> tuple[Json, list[str]]:
    """The values to set, and the caps to lift."""
    caps = {"maxCores": settings.max_cores, "maxMemory": settings.max_memory, "maxGpus": settings.max_gpus}
    lifted = [name for name, value in caps.items() if value == _NO_CAP]
    rest = {"unixUser": settings.unix_user, "trusted": settings.trusted, "admin": settings.admin}
    values = caps | rest | {"weight": settings.weight}
    return {name: value for name, value in values.items() if value is not None and name not in lifted}, lifted


def _checked(kind: type[UserSettings], body: Json) -> Json:
    """The server would refuse the same, but not under the flag's name."""
    try:
        decode(kind, body)
    except PropertyError as error:
        field = str(error.path[0])
        flag = "NAME" if field == "name" else "--" + re.sub("[A-Z]", r"-\g<0>", field).lower()
        raise InputError(f"{flag}: {error.problem}") from None
    return body


def _cells(user: Json) -> tuple[Value, ...]:
    role = "admin" if user["admin"] else "trusted" if user["trusted"] else "user"
    memory = user["maxMemory"] and Cell(str(user["maxMemory"]), format_bytes(user["maxMemory"]))
    return user["name"], role, user["unixUser"], f"{user['weight']:g}", user["maxCores"], memory, user["maxGpus"]
