"""`batchyard run`: its flags. The work is imported late, so that every command starts quickly."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from batchyard.cli.errors import InputError
from batchyard.cli.options import Data


def run(
    context: typer.Context,
    files: Annotated[list[Path] | None, Argument(metavar="FILE | -- COMMAND...", show_default=False)] = None,
    data: Data = None,
) -> None:
    """Run a job file or one command to its end, and show its output.

    Uses the running server, or else a temporary one. Exits with 0 only if every task succeeded.
    """
    from batchyard.cli.jobfile import plan
    from batchyard.cli.run import run_plan

    command: list[str] = context.obj or []
    if len(files or ()) + bool(command) != 1:
        raise InputError("give one job file (batchyard run job.yaml) or a command after -- (batchyard run -- echo hi)")
    chosen = plan.from_file(files[0]) if files else plan.from_command(command)
    raise typer.Exit(run_plan(chosen, data, is_command=bool(command)))
