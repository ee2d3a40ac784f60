"""Finds, before anything is submitted, the mistakes that no single field shows."""

import io
from collections.abc import Iterator
from pathlib import Path

import msgspec

from batchyard.cli.jobfile.shapes import Steps
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.specs import wire
from batchyard.model.specs.fields import split_command_line
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import PoolTemplate
from batchyard.model.specs.processes import CommandSpec
from batchyard.model.specs.tasks import TaskSpec

LARGEST_REQUEST = 1_000_000
# Leaves room for what a request puts around a task.
_LARGEST_PART = LARGEST_REQUEST - 1000


def read_within(path: Path, limit: int) -> bytes | None:
    """None if the file is larger. It may be a pipe, and one read of the limit would reserve all of that."""
    content = io.BytesIO()
    with path.open("rb") as file:
        while content.tell() <= limit and (piece := file.read(io.DEFAULT_BUFFER_SIZE)):
            content.write(piece)
    return content.getvalue() if content.tell() <= limit else None


def check_task(task: TaskSpec, job: JobSpec) -> None:
    check_sendable(task)
    try:
        task.check_for(job)
    except PropertyError:
        raise
    except BatchError as error:
        raise PropertyError((), error.message) from None


def check_programs(command: CommandSpec) -> None:
    """Commands pasted from a web page may have no-break spaces, which look like spaces but do not part words."""
    for steps, line in _command_lines(command):
        if "\xa0" in line and "\xa0" in split_command_line(line)[0]:
            problem = "the program's name has a no-break space (U+00A0); use ordinary spaces between words"
            raise PropertyError(steps, problem)


def check_formula(pool: PoolTemplate | None) -> None:
    if pool is None or not pool.auto_scale_formula:
        return
    from batchyard.autoscale import formulas

    try:
        formulas.check(pool.auto_scale_formula)
    except BatchError as error:
        raise PropertyError("autoScaleFormula", error.message) from None


def check_sendable(spec: wire.Spec | None) -> None:
    try:
        size = len(msgspec.json.encode(spec))
    except UnicodeEncodeError:
        raise PropertyError((), "it holds text that is not valid Unicode") from None
    if size > _LARGEST_PART:
        raise PropertyError((), f"it takes {size} bytes as JSON, and the limit is {_LARGEST_PART}")


def _command_lines(command: CommandSpec) -> Iterator[tuple[Steps, str]]:
    yield ("commandLine",), command.command_line
    if isinstance(command, TaskSpec):
        for index, role in enumerate(command.gang.roles if command.gang else ()):
            yield ("gang", "roles", index, "commandLine"), role.command_line or ""
        if settings := command.multi_instance_settings:
            yield ("multiInstanceSettings", "coordinationCommandLine"), settings.coordination_command_line
