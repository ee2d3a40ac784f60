"""Tells failures apart by their cause, which an exit code rarely does: every Python exception gives 1."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from batchyard.core.gangs.root_cause import MEMBER_FAILED
from batchyard.model import status
from batchyard.model.records import Execution, Failure, TaskRecord
from batchyard.model.replies.status import Result
from batchyard.model.terminal_text import as_shown

MOST_CAUSES = 10
MOST_NAMED = 10

# For any other code the process was stopped or never ran, so what it last wrote is beside the point.
_OWN_FAULTS = ("FailureExitCode", MEMBER_FAILED)
# PyTorch puts the rank before each line.
_RANK = re.compile(r"^\[rank\d+\]: ", re.MULTILINE)
_FRAME = '  File "'
_COMPLAINT = re.compile(
    r"error\b|exception\b|fatal|panic|failed|cannot|denied|not found|no such|segmentation fault", re.IGNORECASE
)
# What differs between tasks that fail alike: paths, addresses and numbers.
_PARTICULARS = re.compile(r"(?<![^\s'\"])[^\s'\"/]*/[^\s'\"]*|0x[0-9a-f]+|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_LONGEST_SUMMARY = 300


@dataclass(frozen=True)
class Cause:
    """The first of those that failed alike stands for them all."""

    names: list[str]
    failure: Failure
    stderr_tail: str
    # The line of standard error that names the cause, or how it was stopped.
    summary: str


def of_tasks(tasks: Iterable[TaskRecord]) -> list[Cause]:
    return _group((task.id, task) for task in tasks)


def of_nodes(executions: Iterable[tuple[str, Execution]]) -> list[Cause]:
    return _group(executions)


def summary_of(failure: Failure, stderr_tail: str) -> str:
    if failure.code in _OWN_FAULTS:
        return _telling_line(stderr_tail)
    found = status.of_failure(failure)
    return "" if found.result is Result.FAILED else found.words.capitalize()


def _group(ended: Iterable[tuple[str, Execution | TaskRecord]]) -> list[Cause]:
    """The most common first, but cancellations last, as whoever cancelled knows their cause."""
    found: dict[Hashable, Cause] = {}
    for name, run in ended:
        if (failure := run.failure) is None:
            continue
        summary = summary_of(failure, run.stderr_tail)
        exit_code = run.exit_code if failure.code in _OWN_FAULTS else None
        key = failure.code, exit_code, _PARTICULARS.sub("#", failure.message.partition("\n")[0]), _gist(summary, name)
        if key not in found:
            found[key] = Cause([], failure, as_shown(run.stderr_tail), summary)
        found[key].names.append(name)
    return sorted(found.values(), key=_rank)[:MOST_CAUSES]


def _rank(cause: Cause) -> tuple[bool, int]:
    return status.of_failure(cause.failure).result is Result.CANCELLED, -len(cause.names)


def _gist(line: str, name: str) -> str:
    """Tasks often say their own ids."""
    if name in line:
        line = "".join("#" if word == name else word for word in re.split(r"([^\w-]+)", line))
    return _PARTICULARS.sub("#", line)


@lru_cache(maxsize=1024)
def _telling_line(stderr_tail: str) -> str:
    """The exception of the last traceback, or else the last line that complains, or else the last."""
    lines = [line for line in _RANK.sub("", as_shown(stderr_tail)).splitlines() if line.strip()]
    last_frame = max((index for index, line in enumerate(lines) if line.startswith(_FRAME)), default=len(lines))
    exception = next((line for line in lines[last_frame:] if not line[0].isspace()), "")
    complaint = next(filter(_COMPLAINT.search, reversed(lines)), "")
    return (exception or complaint or "".join(lines[-1:])).strip()[:_LONGEST_SUMMARY]
