"""The commands and their options. Each command imports what it needs, so that all of them start quickly."""

import io
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from batchyard import __version__
from batchyard.cli import apps, cluster, storage
from batchyard.cli.commands import serve
from batchyard.cli.coordinator import coordinator
from batchyard.cli.errors import BAD_INPUT, FAILED, CommandError, InputError, printable
from batchyard.cli.member import barrier, kv
from batchyard.cli.options import Data
from batchyard.cli.run_command import run
from batchyard.client.errors import ClientError, SettingsError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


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


@app.command()
def why(job: str, task: Annotated[str | None, Argument()] = None, data: Data = None) -> None:
    """Say why a job or a task waits, or why it failed."""
    from batchyard.cli.why import job_report, task_report
    from batchyard.client.discovery import connect

    with connect(data) as client:
        report = job_report(client, job) if task is None else task_report(client, job, task)
    print(printable(report), flush=True)


app.command()(serve.serve)
app.command()(serve.env)
app.command()(cluster.join_command)
app.command()(cluster.join)
app.command()(cluster.machines)
app.add_typer(storage.app, name="storage")
app.add_typer(apps.app, name="app")
app.command()(coordinator)
app.command()(barrier)
app.add_typer(kv, name="kv")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A task's words may be beyond the terminal's character set.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments, command = sys.argv[1:], []
    # The option parser drops "--", which is all that tells a command from a job file.
    if arguments[:1] == ["run"] and "--" in arguments:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
    try:
        app(arguments, prog_name="batchyard", obj=command)
    except (CommandError, ClientError) as error:
        print(printable(f"batchyard: {error}"), file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | SettingsError) else FAILED)
