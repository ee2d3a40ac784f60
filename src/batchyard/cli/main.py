"""Finds the command that is asked for, and turns its errors into a message and an exit status."""

import atexit
import gc
import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from batchyard import __version__
from batchyard.cli.commands.parameters import Group
from batchyard.cli.errors import BAD_INPUT, FAILED, INTERRUPTED, CommandError, InputError, printable
from batchyard.client.errors import ClientError, SettingsError
from batchyard.host.standard_output import OutputError, checked_output

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

# The sections of --help, with each command's place in `commands`.
_SECTIONS = {
    "Run work": {
        "run": "run.run",
        "attach": "run.attach",
        "exec": "run.execute",
        "wait": "following.wait",
        "outputs": "run.outputs",
        "cancel": "changing.cancel",
        "retry": "changing.retry",
        "slurm": "slurm.group",
    },
    "See what happens": {
        "jobs": "listing.jobs",
        "tasks": "listing.tasks",
        "top": "listing.top",
        "usage": "listing.usage",
        "logs": "following.logs",
        "why": "following.why",
        "stacks": "following.stacks",
        "ui": "server.ui",
    },
    "Pools and nodes": {
        "pools": "listing.pools",
        "nodes": "listing.nodes",
        "resize": "changing.resize",
        "drain": "changing.drain",
    },
    "Keep and remove": {"storage": "storage.group", "app": "apps.group", "delete": "changing.delete"},
    "The server and its machines": {
        "serve": "server.serve",
        "stop": "server.stop",
        "env": "server.env",
        "intercept": "server.intercept",
        "backup": "server.backup",
        "metrics-token": "server.metrics_token",
        "user": "users.group",
        "machines": "cluster.machines",
        "join-command": "cluster.join_command",
        "join": "cluster.join",
    },
    "For the members of a gang": {"barrier": "gangs.barrier", "kv": "gangs.kv", "coordinator": "gangs.coordinator"},
    "Other commands": {"completion": "help.completion", "schema": "help.schema"},
}


class _Commands(UserDict[str, Any]):
    """Holds their places, and imports only a command that is looked up."""

    def __getitem__(self, name: str) -> Any:
        module, _, attribute = self.data[name].partition(".")
        return getattr(import_module(f"batchyard.cli.commands.{module}"), attribute)


class _Program(Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            self.write_commands(formatter, title, names)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Click would call it a failure.
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Program,
    commands=_Commands({name: place for section in _SECTIONS.values() for name, place in section.items()}),
    context_settings={"show_default": True, "help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="batchyard %(version)s")
def app() -> None:
    """A batch scheduler for your own machines that speaks the Azure Batch API."""


def main() -> None:
    # Python would search all of its modules for garbage as it exits.
    atexit.register(gc.freeze)
    arguments, command = sys.argv[1:], []
    if arguments[:1] != ["serve"]:
        # Imports make many objects and no garbage. A server keeps Python's shorter pauses.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # The option parser drops "--", which is all that tells a command from a job file or a task.
    if arguments[:1] in (["run"], ["exec"]) and "--" in arguments:
        split = arguments.index("--")
        arguments, command = arguments[:split], arguments[split + 1 :]
    try:
        with checked_output():
            app(arguments, prog_name="batchyard", obj=command)
    except BrokenPipeError:
        # As Click does.
        sys.exit(FAILED)
    except (CommandError, ClientError, OutputError) as error:
        print(printable(f"batchyard: {error}"), file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | SettingsError) else FAILED)
