"""`batchyard outputs`."""

import sys
from pathlib import Path

from batchyard.cli.errors import FAILED, CommandError, printable
from batchyard.cli.files.outputs import download
from batchyard.cli.signals import Interrupted, Interrupts
from batchyard.cli.status import lookup
from batchyard.cli.status.next_steps import NextSteps
from batchyard.cli.status.origin import outputs_folder
from batchyard.client.http import Client
from batchyard.model.specs.runs import OUTPUTS_CONTAINER


def fetch_outputs(client: Client, job: str, folder: Path | None, *, everything: bool, data: Path | None) -> int:
    """Returns the exit status."""
    found = lookup.job(client, job)
    if cwd := found.get("run", {}).get("cwd"):
        raise CommandError(f"the job {job} runs in place, so what its tasks wrote is in {cwd}")
    if "run" not in found and not any(item["name"] == OUTPUTS_CONTAINER for item in found.get("metadata", ())):
        raise CommandError(f"the job {job} has no outputs: it was not run with --output or with outputs in its file")
    if not (everything or "run" not in found or found["run"].get("outputs")):
        print(f"The job {found['id']} names no outputs.")
    target, command = folder.absolute() if folder else outputs_folder(client, found), NextSteps(data).command
    lines: list[str] = []
    # So that SIGTERM and a hang-up also take the half-fetched file away.
    with Interrupts() as interrupts:
        try:
            is_whole = download(client, found["id"], target, lines.append, everything, command)
        except Interrupted:
            return interrupts.status or FAILED
    for line in lines:
        print(printable(line), file=sys.stdout if is_whole else sys.stderr)
    if found["state"] != "completed":
        print(f"The job is still {found['state']}, so more may come.")
    return 0 if is_whole else FAILED
