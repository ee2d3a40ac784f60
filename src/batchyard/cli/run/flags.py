"""Turns the flags of `run` into a plan. With a command, they become what a job file would hold."""

import dataclasses
import math
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from batchyard.cli.errors import InputError, printable
from batchyard.cli.jobfile import axes
from batchyard.cli.jobfile import plan as plans
from batchyard.cli.jobfile.plan import Outputs, Plan
from batchyard.cli.run import default_pools, file_selection
from batchyard.cli.run.submission import outputs_folder
from batchyard.model import wire
from batchyard.model.errors import PropertyError
from batchyard.model.jobs import JobSpec
from batchyard.model.pools import MOST_SLOTS

_ROLE = re.compile(r"(?:([^=]+)=)?([0-9]{1,9})")
# The flags that describe a command, each with the key that takes its place in a job file.
_KEYS = {
    "array": "sweep",
    "gang": "gang",
    "framework": "gang.framework",
    "slots": "requiredSlots",
    "gpus": "gpus",
    "nodes": "pool.targetDedicatedNodes",
    "retries": "constraints.maxTaskRetryCount",
    "timeout": "constraints.maxWallClockTime",
}


@dataclass(frozen=True, kw_only=True)
class Flags:
    array: str | None
    gang: list[str] | None
    framework: str | None
    slots: int | None
    gpus: int | None
    nodes: int | None
    retries: int | None
    timeout: str | None
    files: Path | None
    no_files: bool
    output: list[str] | None
    output_dir: Path | None
    pool: str | None
    env: list[str] | None
    name: str | None


def plan_for_file(path: Path, flags: Flags) -> Plan:
    for flag, key in _KEYS.items():
        if getattr(flags, flag) is not None:
            raise InputError(f"--{flag} goes with a command after --. In a job file, write {key}")
    return _overridden(plans.from_file(path), flags)


def plan_for_command(command: list[str], flags: Flags) -> Plan:
    if flags.framework and not flags.gang:
        raise InputError("--framework needs a gang, such as --gang worker=4")
    if flags.nodes and flags.pool:
        raise InputError("--nodes sizes a new pool, and --pool names one that exists; give one of them")
    if all(getattr(flags, flag) is None for flag in _KEYS):
        return _overridden(plans.from_command(command), flags)
    plan = _from_content({"tasks": [_task(command, flags)]})
    if flags.nodes:
        plan = _from_content({"pool": _pool(plan, flags.nodes), "tasks": [_task(command, flags)]})
    if (flags.array or flags.gang) and not (flags.files or flags.no_files) and _should_ship(Path.cwd(), command):
        plan = dataclasses.replace(plan, files=Path.cwd())
    return _overridden(plan, flags)


def _from_content(content: dict[str, Any]) -> Plan:
    """An error names the flag, as the user wrote no keys."""
    try:
        return plans.from_content(content, Path.cwd())
    except InputError as error:
        path, _, problem = str(error).removeprefix("tasks[0].").partition(": ")
        flags = [flag for flag, key in _KEYS.items() if path.startswith(key)]
        raise InputError(
            f"--{flags[-1]}: {problem}" if flags else f"cannot run this command: {problem or path}"
        ) from None


def _task(command: list[str], flags: Flags) -> dict[str, Any]:
    task = {
        "id": "task",
        "commandLine": shlex.join(command),
        "sweep": None if flags.array is None else {"i": _values(flags.array)},
        "gang": flags.gang and _given({"roles": list(map(_role, flags.gang)), "framework": flags.framework}),
        "requiredSlots": flags.slots,
        "gpus": flags.gpus,
        "constraints": _given({"maxTaskRetryCount": flags.retries, "maxWallClockTime": flags.timeout}) or None,
    }
    return _given(task)


def _given(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def _values(text: str) -> str | list[str]:
    try:
        return axes.listed(text)
    except ValueError as fault:
        raise InputError(f"--array: {fault}") from None


def _role(text: str) -> dict[str, Any]:
    if (match := _ROLE.fullmatch(text)) is None:
        raise InputError(f"--gang takes a role and its number of members, such as worker=4, not {text!r}")
    return {"name": match[1] or "worker", "numTasks": int(match[2])}


def _pool(plan: Plan, nodes: int) -> dict[str, Any]:
    """A gang's members are shared out evenly."""
    task = plan.tasks[0]
    if task.gang:
        slots = math.ceil(len(task.parts()) / nodes) * task.required_slots
    else:
        slots = max(len(os.sched_getaffinity(0)), task.required_slots)
    policy = {"nodeFillType": "spread"}
    return {"targetDedicatedNodes": nodes, "taskSlotsPerNode": min(slots, MOST_SLOTS), "taskSchedulingPolicy": policy}


def _should_ship(folder: Path, command: list[str]) -> bool:
    """Unasked, a home or a large folder goes only with a command that names something in it."""
    words = (word for argument in command for word in re.split(r"[\s=]+", argument))
    if any(word and not os.path.isabs(word) and os.path.lexists(folder / word) for word in words):
        return True
    if folder in (Path.home(), *Path.home().parents):
        reason = "holds your home"
    elif file_selection.select(folder, limit=file_selection.LARGE).size.exceeds(file_selection.LARGE):
        reason = "is large"
    else:
        return True
    print(printable(f"{folder} {reason}, and is not shipped. If the tasks need it, add `--files .`"), file=sys.stderr)
    return False


def _overridden(plan: Plan, flags: Flags) -> Plan:
    """With the flags that apply to a job file too."""
    if flags.files and flags.no_files:
        raise InputError("--files and --no-files contradict each other")
    if flags.files and not flags.files.is_dir():
        raise InputError(f"--files takes a folder, and {flags.files} is none")
    files = None if flags.no_files else flags.files.absolute() if flags.files else plan.files
    plan = dataclasses.replace(plan, files=files, outputs=_outputs(plan.outputs, flags))
    _check_room_for_outputs(plan)
    if flags.name is not None:
        plan = dataclasses.replace(plan, job=replace(plan.job, id=_checked("--name", id=flags.name).id))
    if flags.env:
        given = _checked("--env", commonEnvironmentSettings=list(map(_variable, flags.env))).common_environment_settings
        settings = {each.name: each for each in (*plan.job.common_environment_settings, *given)}
        plan = dataclasses.replace(plan, job=replace(plan.job, common_environment_settings=tuple(settings.values())))
    if flags.pool is not None:
        _checked("--pool", poolInfo={"poolId": flags.pool})
        plan = default_pools.on_pool(plan, flags.pool)
    return plan


def _outputs(written: Outputs | None, flags: Flags) -> Outputs | None:
    patterns = (*(written.patterns if written else ()), *(flags.output or ()))
    for pattern in flags.output or ():
        if not pattern or pattern.startswith("/") or not pattern.isprintable():
            raise InputError(f"--output takes a pattern in the working directory, such as '*.csv', not {pattern!r}")
    if not patterns:
        if flags.output_dir:
            raise InputError("--output-dir needs --output, which says what to bring back")
        return None
    return Outputs(patterns, flags.output_dir.absolute() if flags.output_dir else written.to if written else None)


def _check_room_for_outputs(plan: Plan) -> None:
    """To find out at the end would lose the results, with a temporary server."""
    if (folder := outputs_folder(plan, plan.job.id)) is None:
        return
    nearest = next(path for path in folder.parents if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"the outputs cannot go to {folder.parent}, as {nearest} is no folder that you may write to")


def _variable(text: str) -> dict[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise InputError(f"--env takes NAME=VALUE, or the name of a variable that is set here, not {text!r}")
    return {"name": name, "value": value if has_value else os.environ[name]}


def _checked(flag: str, **settings: object) -> JobSpec:
    try:
        return wire.decode(JobSpec, {"id": "job", "poolInfo": {"poolId": "pool"}} | settings)
    except PropertyError as error:
        raise InputError(f"{flag}: {error.problem}") from None
