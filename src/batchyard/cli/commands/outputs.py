"""`batchyard outputs`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from batchyard.cli.commands.arguments import Job, session
from batchyard.cli.errors import FAILED, CommandError, printable
from batchyard.cli.options import Data


def outputs(
    job: Job,
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Default: where run puts them.", show_default=False)
    ] = None,
    *,
    everything: Annotated[bool, Option("--all", help="Also the files that match no pattern.")] = False,
    data: Data = None,
) -> None:
    """Fetch the outputs that a job's tasks have left so far, into a folder for each task."""
    from batchyard.cli.files.outputs import download
    from batchyard.cli.signals import Interrupted, Interrupts
    from batchyard.cli.status import lookup
    from batchyard.cli.status.next_steps import NextSteps
    from batchyard.cli.status.origin import outputs_folder
    from batchyard.model.specs.runs import OUTPUTS_CONTAINER

    with session(data, as_json=False) as (client, _):
        found = lookup.job(client, job)
        if cwd := found.get("run", {}).get("cwd"):
            raise CommandError(f"the job {job} runs in place, so what its tasks wrote is in {cwd}")
        if "run" not in found and not any(item["name"] == OUTPUTS_CONTAINER for item in found.get("metadata", ())):
            raise CommandError(
                f"the job {job} has no outputs: it was not run with --output or with outputs in its file"
            )
        if not (everything or "run" not in found or found["run"].get("outputs")):
            print(f"The job {found['id']} names no outputs.")
        target, command = folder.absolute() if folder else outputs_folder(found), NextSteps(data).command
        lines: list[str] = []
        # So that SIGTERM and a hang-up also take the half-fetched file away.
        with Interrupts() as interrupts:
            try:
                is_whole = download(client, found["id"], target, lines.append, everything, command)
            except Interrupted:
                raise typer.Exit(interrupts.status or FAILED) from None
        for line in lines:
            print(printable(line), file=sys.stdout if is_whole else sys.stderr)
        if found["state"] != "completed":
            print(f"The job is still {found['state']}, so more may come.")
    raise typer.Exit(0 if is_whole else FAILED)
