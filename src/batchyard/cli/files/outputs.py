"""Fetches what a job's tasks wrote, and says what stays behind."""

import shlex
from base64 import b64decode
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from batchyard.cli.errors import CommandError
from batchyard.cli.files.copying import using_files
from batchyard.cli.files.output_folder import OutputFolder
from batchyard.cli.output.display import Json, counted
from batchyard.client.errors import ClientError, RefusedError
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.protocol.directories import Kind
from batchyard.model.sizes import format_bytes

_MOST_PROBLEMS = 3
# Links come last, so that nothing is written through one.
_ORDER = (Kind.FOLDER, Kind.FILE, Kind.LINK)


def download(
    client: Client,
    job_id: str,
    target: Path,
    say: Callable[[str], None],
    everything: bool = False,
    command: Callable[[str], str] = "batchyard {}".format,
) -> bool:
    """Returns whether all that was asked for arrived. `command` spells what the user is told to type."""
    home = OWN_ROUTES + route("jobs", job_id)
    # Before the files, so that outputs which come meanwhile do not count as fetched.
    job, results = client.get(route("jobs", job_id)), client.get(f"{home}/results")
    again = f"outputs {job_id} {shlex.quote(_shown(target))}"
    try:
        with using_files():
            destination = OutputFolder(target, source=f"{job['id']} {job['creationTime']}")
            problems = list(_fetch(client, home, destination, everything=everything))
    except (CommandError, ClientError) as error:
        problems = [f"{error}."]
    if problems:
        say(f"Not all of the job's files could be fetched. {' '.join(list(dict.fromkeys(problems))[:_MOST_PROBLEMS])}")
        say(f"Nothing was deleted. To try again, type `{command(again + ' --all' * everything)}`.")
        return False
    may_lack_outputs = not everything and bool(results["uncollected"]["tasks"] and job["run"].get("outputs"))
    # While the job goes on, the next try is likely to bring them.
    is_whole = everything or not (results["unstoredOutputs"] or (may_lack_outputs and job["state"] == "completed"))
    if is_whole and not may_lack_outputs and results["version"]:
        client.request("POST", f"{home}/outputs/fetched", body={"version": results["version"]})
    for sentence in _arrivals(destination, everything=everything):
        say(sentence)
    if not everything:
        for sentence in _remains(results, f"`{command(f'outputs {job_id} --all')}`"):
            say(sentence)
    return is_whole


def _fetch(client: Client, home: str, destination: OutputFolder, *, everything: bool) -> Iterator[str]:
    """Yields a sentence for each thing that the server could not give, and goes on with the rest."""
    for task in client.items(f"{home}/outputs", {"contents": "true", "all": "true" if everything else "false"}):
        yield from task["problems"]
        for entry in sorted(task["entries"], key=lambda entry: (_ORDER.index(entry["kind"]), entry["path"])):
            try:
                _add(client, destination, entry)
            except (RefusedError, CommandError) as error:
                yield f"{entry['path']}: {str(error).rstrip('.')}."


def _add(client: Client, destination: OutputFolder, entry: Json) -> None:
    match entry["kind"]:
        case Kind.FOLDER:
            destination.add_folder(entry["path"], entry["mode"])
        case Kind.FILE if "content" in entry:
            destination.add_file(entry["path"], entry["mode"], lambda write: write(b64decode(entry["content"])))
        case Kind.FILE:
            destination.add_file(entry["path"], entry["mode"], partial(client.download, entry["route"]))
        case Kind.LINK:
            destination.add_link(entry["path"], entry["target"])


def _arrivals(destination: OutputFolder, *, everything: bool) -> Iterator[str]:
    if destination.files:
        yield f"Outputs: {counted(destination.files, 'file')} in {_shown(destination.path)}"
    elif everything:
        yield "The job's tasks have left no file, or its retention time is over."
    if renamed := destination.renamed:
        example = renamed[0].relative_to(destination.path)
        yield f"Files that were there already are kept. {len(renamed)} got a number instead, as in {example}."
    if outdated := destination.outdated:
        example = outdated[0].relative_to(destination.path)
        yield f"An earlier try's files are kept. {len(outdated)} got a number, as in {example}."


def _remains(results: Json, fetch_all: str) -> Iterator[str]:
    if (patterns := results["unmatchedPatterns"]) == ["."]:
        yield "No task wrote a file."
    elif patterns:
        yield f"No file that a task wrote matches {' or '.join(map(shlex.quote, patterns))}."
    if unstored := results["unstoredOutputs"]:
        yield f"{counted(unstored, 'output')} could not be stored. Nothing was deleted."
    left, uncollected = results["left"], results["uncollected"]
    if left["files"]:
        names = ", ".join(left["names"]) + ", ..." * (left["files"] > len(left["names"]))
        others = f" and the directories of {counted(left['tasks'] - 1, 'other task')}" * (left["tasks"] > 1)
        yield f"Left behind: {counted(left['files'], 'file')} ({format_bytes(left['bytes'])}): {names}"
        host = f" on {left['machine']}" if left["machine"] else ""
        yield f"  Kept in {left['place']}{host}{others} until {_until(left['expiryTime'])}."
    if tasks := uncollected["tasks"]:
        yield f"{counted(tasks, 'task')} stopped before {'their' if tasks > 1 else 'its'} files were collected."
        yield f"  Those are kept until {_until(uncollected['expiryTime'])}."
    missed = results["missed"]
    for each in missed["examples"]:
        task, machine = each["taskId"], each["machine"]
        yield f"Task {task} went on without what try {each['try']} wrote on {machine}, which could not be reached."
    if more := missed["count"] - len(missed["examples"]):
        yield f"  That happened {counted(more, 'more time')}."
    if missed["count"]:
        yield "  If a machine returns, its copy is kept apart from the newer work."
    if left["files"] or tasks or missed["count"]:
        yield f"  {fetch_all} fetches everything."


def _until(expiry: str | None) -> str:
    return f"{datetime.fromisoformat(expiry).astimezone():%Y-%m-%d %H:%M}" if expiry else "the job is deleted"


def _shown(path: Path) -> str:
    with suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)
