"""Whose a job or a pool is. The server names owners only once there is a second user, and so do the commands."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from batchyard.cli.errors import CommandError
from batchyard.cli.output.display import Display, Json
from batchyard.client.http import OWN_ROUTES, Client

T = TypeVar("T")


class Caller(msgspec.Struct):
    name: str
    is_admin: bool = msgspec.field(name="admin")
    is_trusted: bool = msgspec.field(name="trusted")


def caller(client: Client) -> Caller:
    return msgspec.convert(client.get(f"{OWN_ROUTES}/caller"), Caller)


def other_owner(client: Client, item: Json) -> str | None:
    """None if it is the caller's own."""
    owner: str | None = item.get("owner")
    return None if owner is None or owner == caller(client).name else owner


def plain_name(owner: str) -> str:
    """Without the remark that the server adds to the name of a removed user."""
    return owner.partition(" ")[0]


def title(client: Client, noun: str, item: Json) -> str:
    """Such as "job fit", or "ada's job fit" for someone else's."""
    owner = other_owner(client, item)
    return f"{owner}'s {noun} {item['id']}" if owner else f"{noun} {item['id']}"


def refusal(noun: str, item: Json, verb: str, advice: str = "") -> CommandError:
    owner = item["owner"]
    return CommandError(
        f"{noun} {item['id']} is {owner}'s, and only its owner and administrators can {verb} it{advice}"
    )


def with_column(display: Display, cells: Sequence[T], owner: T | None) -> Sequence[T]:
    """Second for people, and last for programs, whose other columns keep their numbers."""
    if owner is None:
        return cells
    return (cells[0], owner, *cells[1:]) if display.is_for_people else (*cells, owner)
