"""Puts the commands together, and turns their errors into a message and an exit status."""

import atexit
import copy
import gc
import io
import sys
from typing import Annotated

import typer
from typer import Option
from typer.main import get_command_name

from batchyard import __version__
from batchyard.cli.commands import (
    apps,
    changing,
    cluster,
    following,
    gangs,
    help,
    listing,
    run,
    server,
    slurm,
    storage,
    users,
)
from batchyard.cli.errors import BAD_INPUT, FAILED, CommandError, InputError, printable
from batchyard.client.errors import ClientError, SettingsError

app = typer.Typer(
    cls=help.SectionedGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"batchyard {__version__}")
        raise typer.Exit


@app.callback()
def batchyard(
    _version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """A batch scheduler for your own machines that speaks the Azure Batch API."""


app.command()(run.run)
app.command()(run.attach)
app.command("exec")(run.execute)
app.command()(following.wait)
app.command()(changing.cancel)
app.command()(changing.retry)
app.command()(listing.jobs)
app.command()(listing.tasks)
app.command()(listing.top)
app.command()(listing.usage)
app.command()(following.logs)
app.command()(listing.pools)
app.command()(listing.nodes)
app.command()(changing.resize)
app.command()(changing.drain)
app.add_typer(changing.delete, name="delete")
app.command()(run.outputs)
app.command()(following.why)
app.command()(following.stacks)
app.command()(server.metrics_token)
app.command()(server.ui)
app.command()(server.serve)
app.command()(server.stop)
app.command()(server.env)
app.command(context_settings={"allow_interspersed_args": False})(server.intercept)
app.command()(server.backup)
app.command()(cluster.join_command)
app.command()(cluster.join)
app.command()(cluster.machines)
app.add_typer(users.app, name="user")
app.add_typer(storage.app, name="storage")
app.add_typer(apps.app, name="app")
app.add_typer(slurm.app, name="slurm")
app.command()(gangs.coordinator)
app.command()(gangs.barrier)
app.add_typer(gangs.kv, name="kv")
app.command()(help.completion)
app.command()(help.schema)


def _app_for(arguments: list[str]) -> typer.Typer:
    """With only the command that is named, if one is, since Typer builds the options of all that it has."""
    named = [
        each
        for each in app.registered_commands
        if each.callback and [each.name or get_command_name(each.callback.__name__)] == arguments[:1]
    ]
    if not named:
        return app
    narrowed = copy.copy(app)
    narrowed.registered_commands, narrowed.registered_groups = named, []
    return narrowed


def main() -> None:
    # httpx would import its own command line, and with it Click, Pygments and much of Rich. It does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Python would search all of its modules for garbage as it exits.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A task's words may be beyond the terminal's character set.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments, command = sys.argv[1:], []
    # The option parser drops "--", which is all that tells a command from a job file or a task.
    if arguments[:1] in (["run"], ["exec"]) and "--" in arguments:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
    help.enable_completion()
    try:
        _app_for(arguments)(arguments, prog_name="batchyard", obj=command)
    except (CommandError, ClientError) as error:
        print(printable(f"batchyard: {error}"), file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | SettingsError) else FAILED)
