"""`batchyard user`: the people who share the server."""

from pathlib import Path

import click

from batchyard.cli.commands.arguments import session
from batchyard.cli.commands.parameters import Group, data_option, flag, json_option

group = Group("user", help="Manage the users who share the server.")

_unix_user_option = click.option(
    "--unix-user", metavar="ACCOUNT", help="The Unix account that runs all their commands."
)
_weight_option = click.option(
    "--weight", type=float, metavar="NUMBER", help="Their share of the machines, where the usual is 1."
)
_max_cores_option = click.option("--max-cores", metavar="N", help="The most cores that their tasks hold at once.")
_max_memory_option = click.option(
    "--max-memory", metavar="SIZE", help="The most memory that their tasks reserve, as in 64G."
)
_max_gpus_option = click.option("--max-gpus", metavar="N", help="The most GPUs that their tasks hold at once.")

_TRUSTED = "Accept that their tasks may be able to read the keys and others' tasks."
_ADMIN = "Let them manage users, machines and everyone's work."


@group.command()
@click.argument("name")
@_unix_user_option
@flag("--trusted", help=_TRUSTED)
@flag("--admin", help=_ADMIN)
@_weight_option
@_max_cores_option
@_max_memory_option
@_max_gpus_option
@json_option
@data_option
def add(
    name: str,
    unix_user: str | None,
    trusted: bool,
    admin: bool,
    weight: float | None,
    max_cores: str | None,
    max_memory: str | None,
    max_gpus: str | None,
    as_json: bool,
    data: Path | None,
) -> None:
    """Add a user, and print the variables that they paste into their shell."""
    from batchyard.cli.admin import users

    settings = users.Settings(unix_user, trusted or None, admin or None, weight, max_cores, max_memory, max_gpus)
    with session(data, as_json) as (client, display):
        users.add(client, display, name, settings)


@group.command()
@json_option
@data_option
def ls(as_json: bool, data: Path | None) -> None:
    """List the users, with their Unix accounts, weights and caps."""
    from batchyard.cli.admin import users

    with session(data, as_json) as (client, display):
        users.list_users(client, display)


@group.command("set")
@click.argument("name")
@_unix_user_option
@flag("--no-unix-user", help="Untie them from their Unix account.")
@click.option("--trusted/--no-trusted", default=None, help=_TRUSTED)
@click.option("--admin/--no-admin", default=None, help=_ADMIN)
@_weight_option
@_max_cores_option
@_max_memory_option
@_max_gpus_option
@json_option
@data_option
def change(
    name: str,
    unix_user: str | None,
    no_unix_user: bool,
    trusted: bool | None,
    admin: bool | None,
    weight: float | None,
    max_cores: str | None,
    max_memory: str | None,
    max_gpus: str | None,
    as_json: bool,
    data: Path | None,
) -> None:
    """Change a user. The value `none` lifts a cap."""
    from batchyard.cli.admin import users

    settings = users.Settings(unix_user, trusted, admin, weight, max_cores, max_memory, max_gpus)
    with session(data, as_json) as (client, display):
        users.change(client, display, name, settings, untie=no_unix_user)


@group.command()
@click.argument("name")
@json_option
@data_option
def rotate(name: str, as_json: bool, data: Path | None) -> None:
    """Replace a user's key, and print their new variables. Their tokens and logins end at once."""
    from batchyard.cli.admin import users

    with session(data, as_json) as (client, display):
        users.rotate(client, display, name)


@group.command()
@click.argument("name")
@flag("--force", help="End their jobs and schedules, and empty their pools.")
@json_option
@data_option
def rm(name: str, force: bool, as_json: bool, data: Path | None) -> None:
    """Remove a user. What they made stays, for administrators."""
    from batchyard.cli.admin import users

    with session(data, as_json) as (client, display):
        users.remove(client, display, name, force=force)
