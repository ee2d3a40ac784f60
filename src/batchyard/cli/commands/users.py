"""`batchyard user`: the people who share the server."""

from typing import Annotated

import typer
from typer import Argument, Option

from batchyard.cli.commands.arguments import session
from batchyard.cli.options import AsJson, Data

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage the users who share the server.")

Name = Annotated[str, Argument(metavar="NAME", show_default=False)]
UnixUser = Annotated[str | None, Option(metavar="ACCOUNT", help="The Unix account that runs all their commands.")]
Weight = Annotated[float | None, Option(metavar="NUMBER", help="Their share of the machines, where the usual is 1.")]
MaxCores = Annotated[str | None, Option(metavar="N", help="The most cores that their tasks hold at once.")]
MaxMemory = Annotated[str | None, Option(metavar="SIZE", help="The most memory that their tasks reserve, as in 64G.")]
MaxGpus = Annotated[str | None, Option(metavar="N", help="The most GPUs that their tasks hold at once.")]

_TRUSTED = "Accept that their tasks may be able to read the keys and others' tasks."
_ADMIN = "Let them manage users, machines and everyone's work."


@app.command()
def add(
    name: Name,
    unix_user: UnixUser = None,
    trusted: Annotated[bool, Option("--trusted", help=_TRUSTED)] = False,
    admin: Annotated[bool, Option("--admin", help=_ADMIN)] = False,
    weight: Weight = None,
    max_cores: MaxCores = None,
    max_memory: MaxMemory = None,
    max_gpus: MaxGpus = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Add a user, and print the variables that they paste into their shell."""
    from batchyard.cli.admin import users

    settings = users.Settings(unix_user, trusted or None, admin or None, weight, max_cores, max_memory, max_gpus)
    with session(data, as_json) as (client, display):
        users.add(client, display, name, settings)


@app.command()
def ls(as_json: AsJson = False, data: Data = None) -> None:
    """List the users, with their Unix accounts, weights and caps."""
    from batchyard.cli.admin import users

    with session(data, as_json) as (client, display):
        users.list_users(client, display)


@app.command("set")
def change(
    name: Name,
    unix_user: UnixUser = None,
    no_unix_user: Annotated[bool, Option("--no-unix-user", help="Untie them from their Unix account.")] = False,
    trusted: Annotated[bool | None, Option("--trusted/--no-trusted", help=_TRUSTED, show_default=False)] = None,
    admin: Annotated[bool | None, Option("--admin/--no-admin", help=_ADMIN, show_default=False)] = None,
    weight: Weight = None,
    max_cores: MaxCores = None,
    max_memory: MaxMemory = None,
    max_gpus: MaxGpus = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Change a user. The value `none` lifts a cap."""
    from batchyard.cli.admin import users

    settings = users.Settings(unix_user, trusted, admin, weight, max_cores, max_memory, max_gpus)
    with session(data, as_json) as (client, display):
        users.change(client, display, name, settings, untie=no_unix_user)


@app.command()
def rotate(name: Name, as_json: AsJson = False, data: Data = None) -> None:
    """Replace a user's key, and print their new variables. Their tokens and logins end at once."""
    from batchyard.cli.admin import users

    with session(data, as_json) as (client, display):
        users.rotate(client, display, name)


@app.command()
def rm(
    name: Name,
    force: Annotated[bool, Option("--force", help="End their jobs and schedules, and empty their pools.")] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Remove a user. What they made stays, for administrators."""
    from batchyard.cli.admin import users

    with session(data, as_json) as (client, display):
        users.remove(client, display, name, force=force)
