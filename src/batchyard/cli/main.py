"""Puts the commands together, and turns their errors into a message and an exit status."""

import io
import sys
from typing import Annotated

import typer
from typer import Option
from typer.completion import completion_init  # type: ignore[attr-defined]

from batchyard import __version__
from batchyard.cli.commands import apps, changing, cluster, diagnosis, following, guidance, listing, serve, storage
from batchyard.cli.commands.backup import backup
from batchyard.cli.commands.coordinator import coordinator
from batchyard.cli.commands.member import barrier, kv
from batchyard.cli.commands.outputs import outputs
from batchyard.cli.commands.run import attach, run
from batchyard.cli.commands.schema import schema
from batchyard.cli.commands.ui import ui
from batchyard.cli.errors import BAD_INPUT, FAILED, CommandError, InputError, printable
from batchyard.client.errors import ClientError, SettingsError

app = typer.Typer(
    cls=guidance.Sections,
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


app.command()(run)
app.command()(attach)
app.command()(following.wait)
app.command()(changing.cancel)
app.command()(changing.retry)
app.command()(listing.jobs)
app.command()(listing.tasks)
app.command()(following.logs)
app.command()(listing.pools)
app.command()(listing.nodes)
app.command()(changing.resize)
app.command()(changing.drain)
app.add_typer(changing.delete, name="delete")
app.command()(outputs)
app.command()(diagnosis.why)
app.command()(diagnosis.metrics_token)
app.command()(ui)
app.command()(serve.serve)
app.command()(serve.stop)
app.command()(serve.env)
app.command()(backup)
app.command()(cluster.join_command)
app.command()(cluster.join)
app.command()(cluster.machines)
app.add_typer(storage.app, name="storage")
app.add_typer(apps.app, name="app")
app.command()(coordinator)
app.command()(barrier)
app.add_typer(kv, name="kv")
app.command()(guidance.completion)
app.command()(schema)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A task's words may be beyond the terminal's character set.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments, command = sys.argv[1:], []
    # The option parser drops "--", which is all that tells a command from a job file.
    if arguments[:1] == ["run"] and "--" in arguments:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
    # Typer does this only together with options that edit the user's start-up files.
    completion_init()
    try:
        app(arguments, prog_name="batchyard", obj=command)
    except (CommandError, ClientError) as error:
        print(printable(f"batchyard: {error}"), file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | SettingsError) else FAILED)
