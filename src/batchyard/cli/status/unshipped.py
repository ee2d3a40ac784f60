"""Finds the file that a failed task missed because it was not shipped."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePosixPath

from batchyard.cli.output import executions
from batchyard.cli.output.display import Json
from batchyard.cli.status import queries
from batchyard.cli.status.origin import Origin
from batchyard.client.errors import ignoring
from batchyard.client.http import Client, route
from batchyard.model.replies.states import TryResult
from batchyard.model.specs.fields import split_command_line

_NOT_FOUND = re.compile(
    r"no such file|not ?found|not exist|n't exist|missing|ENOENT|"
    r"(?:can't|cannot|could not|couldn't|unable to|failed to) (?:open|find|read|load|access|stat|cd)",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"['\"`\u2018]([^'\"`\u2019]+)['\"`\u2019]")
_WORD = re.compile(r"[^\s'\"`\u2018\u2019:,;=()\[\]]+")
_MODULE = re.compile(r"No module named '?([\w.]+)")
_MOST_WORDS = 1000
_MOST_FILES = 3


def diagnoses(client: Client, job: Json, task_ids: Iterable[str]) -> list[str]:
    """A sentence for each file that one of these tasks seems to have failed for."""
    origin = Origin.for_paths(client, job)
    if origin is None or "cwd" in job.get("run", {}):
        return []
    found = (_diagnosis(client, job, task_id, origin) for task_id in task_ids)
    return list(dict.fromkeys(filter(None, found)))[:_MOST_FILES]


def _diagnosis(client: Client, job: Json, task_id: str, origin: Origin) -> str | None:
    job_id = job["id"]
    with ignoring("TaskNotFound"):
        tries = queries.tries(client, job_id, task_id)
        if not tries or tries[-1].get("result") != TryResult.FAILED:
            return None
        failure = tries[-1].get("failureInfo", {})
        errors = [failure.get("message", ""), executions.detail(failure, "StderrTail"), tries[-1].get("stderrTail")]
        task = client.get(route("jobs", job_id, "tasks", task_id), {"$select": "commandLine"})
        mentions = _mentioned(task.get("commandLine", ""), "\n".join(filter(None, errors)))
        return next(filter(None, (_not_shipped(path, origin, job) for path in islice(mentions, _MOST_WORDS))), None)
    return None


def _mentioned(command_line: str, errors: str) -> Iterator[str]:
    """What may be a path that the task needed, likeliest first."""
    for line in reversed(errors.splitlines()):
        if module := _MODULE.search(line):
            stem = module[1].replace(".", "/")
            yield from (f"{stem}.py", stem)
        elif _NOT_FOUND.search(line):
            yield from _QUOTED.findall(line)
            yield from (word.rstrip(".") for word in _WORD.findall(_NOT_FOUND.sub(" ", line)))
    for word in split_command_line(command_line):
        yield from (word, word.partition("=")[2])


def _not_shipped(mention: str, origin: Origin, job: Json) -> str | None:
    path = PurePosixPath(os.path.normpath(mention or "."))
    if path.is_absolute() or not path.name or path.name == "..":
        return None
    if origin.files is None:
        if not _is_here(origin, origin.folder, path):
            return None
        advice = "To ship the folder, add `--files .` to the command, or `files: .` to the job file."
        if job.get("run", {}).get("outputs") == ["."]:
            # With --files, only what --output names comes back.
            advice = "To ship the folder and get back what is written, run it with `--files . --output .`"
        return f"{path} exists here, but was not shipped: the task started in an empty directory. {advice}"
    if path.parts[0] == "..":
        if not _is_here(origin, origin.files, path):
            return None
        return f"{path} was not shipped, as it lies outside {origin.files}. Ship a folder that holds it."
    for part in (path, *path.parents):
        reason = origin.withheld.get(str(part)) or origin.withheld.get(f"{part}/")
        if reason and (not origin.is_local or _is_here(origin, origin.files, path)):
            sentence = f"{path} was not shipped ({reason})."
            if origin.is_local and _can_be_overridden(reason):
                shown = shlex.quote(os.path.relpath(os.path.join(origin.files, path)))
                sentence += f" `batchyard retry {job['id']} --ship {shown}` sends it."
            return sentence
    return None


def _can_be_overridden(reason: str) -> bool:
    from batchyard.cli.files.file_selection import CREDENTIALS
    from batchyard.cli.files.ignore_rules import IGNORED, IGNORED_GLOBALLY

    return reason in (CREDENTIALS, IGNORED, IGNORED_GLOBALLY)


def _is_here(origin: Origin, folder: str, path: PurePosixPath) -> bool:
    return origin.is_local and os.path.lexists(os.path.join(folder, path))
