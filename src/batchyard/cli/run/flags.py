"""Turns the flags of `run` into a plan. They become what a job file would hold, and so get the same checks."""

import dataclasses
import math
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from batchyard.cli.errors import InputError
from batchyard.cli.interactive import tty
from batchyard.cli.jobfile import axes
from batchyard.cli.jobfile import plan as plans
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.jobfile.settings import OutputPatterns
from batchyard.cli.run import environment
from batchyard.cli.run.submission import outputs_parent
from batchyard.model import sweep_values
from batchyard.model.errors import PropertyError
from batchyard.model.specs import wire
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import MOST_SLOTS
from batchyard.model.specs.runs import RunSettings, check_output_pattern
from batchyard.model.specs.terminals import TerminalSettings
from batchyard.training.launchers import forms_no_world

_ROLE = re.compile(r"(?:([^=]+)=)?([0-9]{1,9})")
_SCRIPT_SUFFIXES = (".py", ".sh", ".R", ".jl")
# A shell ignores SIGTERM, so it would sit out the usual grace.
_INTERACTIVE_GRACE = "2s"
_ANY_NODES = "On a cluster --nodes only spreads a gang. These tasks go to whichever machines have room."
# The flags that describe a command, each with the key that takes its place in a job file.
_COMMAND_KEYS = {
    "array": "sweep",
    "each": "sweep.rows",
    "gang": "gang",
    "framework": "gang.framework",
    "stall_timeout": "gang.stallTimeout",
    "cpus": "cpus",
    "memory": "memory",
    "gpus": "gpus",
    "nodes": "pool.targetDedicatedNodes",
    "retries": "constraints.maxTaskRetryCount",
    "timeout": "constraints.maxWallClockTime",
}
# The flag behind each key that an error may name. The longest key that fits counts.
_FLAGS = {key: flag.replace("_", "-") for flag, key in _COMMAND_KEYS.items()} | {
    "requiredSlots": "cpus",
    "afterAny": "after-any",
    "job.id": "name",
    "job.priority": "priority",
    "job.maxParallelTasks": "max-parallel",
    "job.poolInfo": "pool",
    **{key: key for key in ("cwd", "files", "ship", "image", "grace", "after", "notify")},
}


@dataclass(frozen=True, kw_only=True)
class Flags:
    array: str | None
    each: Path | None
    gang: list[str] | None
    framework: str | None
    stall_timeout: str | None
    cpus: int | None
    memory: str | None
    gpus: float | None
    nodes: int | None
    retries: int | None
    timeout: str | None
    cwd: Path | None
    files: Path | None
    no_files: bool
    ship: list[Path] | None
    output: list[str] | None
    output_dir: Path | None
    image: str | None
    env: list[str] | None
    clean_env: bool
    pool: str | None
    max_parallel: int | None
    priority: int | None
    grace: str | None
    after: list[str] | None
    after_any: list[str] | None
    notify: str | None = dataclasses.field(repr=False)
    name: str | None
    interactive: bool


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for, before the server has had a say in where it runs."""

    plan: Plan
    # The variables that `--env NAME` takes from the user's environment.
    passed: tuple[EnvironmentSetting, ...] = dataclasses.field(default=(), repr=False)
    # Whether it is one command, whose exit status is passed on.
    is_command: bool = False
    # Whether it runs in the current folder if it can, because no flag says where.
    prefers_in_place: bool = False
    # The words of a sweep's or a gang's command, if it takes the current folder along to a private directory.
    ships_for: tuple[str, ...] = ()
    # What to say of a command that is valid, but may not be what was meant.
    warning: str | None = None
    # For `run -i`.
    terminal: TerminalSettings | None = None
    # What takes its place on a cluster, where `--nodes` makes no pool.
    on_cluster: "Request | None" = None


def request_for_file(path: Path, flags: Flags) -> Request:
    if flags.interactive:
        raise InputError("-i goes with a command after --, not with a job file")
    for flag, key in _COMMAND_KEYS.items():
        if getattr(flags, flag) is not None:
            raise InputError(f"--{flag.replace('_', '-')} goes with a command after --. In a job file, write {key}")
    # A stand-in task lets a bad flag be reported as such, and not as a fault of the file.
    given = _from_content(_settings(flags) | _additions(flags) | {"tasks": [{"commandLine": "true"}]})
    try:
        plan = plans.from_file(path, _settings(flags))
    except InputError as error:
        if path.suffix not in _SCRIPT_SUFFIXES:
            raise
        raise InputError(f"{error}. It was read as a job file; to run a script, put its command after --") from None
    plan = dataclasses.replace(
        plan,
        ship=plan.ship + given.ship,
        after=plan.after + given.after,
        after_any=plan.after_any + given.after_any,
    )
    return _completed(Request(plan=plan), flags)


def request_for_command(command: list[str], flags: Flags) -> Request:
    for flag in ("array", "each", "gang", "retries"):
        if flags.interactive and getattr(flags, flag):
            raise InputError(f"-i cannot be combined with --{flag}, as a terminal belongs to one try of one task")
    if flags.interactive and "-" in (flags.memory or ""):
        raise InputError("-i cannot be combined with --memory as a range, as its task runs only once; give one size")
    if flags.framework and not flags.gang:
        raise InputError("--framework needs a gang, such as --gang worker=4")
    if flags.stall_timeout is not None and not flags.gang:
        raise InputError("--stall-timeout needs a gang, such as --gang worker=4")
    if flags.nodes and flags.pool:
        raise InputError("--nodes sizes a new pool, and --pool names one that exists; give one of them")
    content: dict[str, Any] = _settings(flags) | _additions(flags) | {"tasks": [_task(command, flags)]}
    if flags.array is not None and (limit := _array(flags.array).most_parallel) is not None:
        if flags.max_parallel not in (None, limit):
            raise InputError(f"--max-parallel {flags.max_parallel} contradicts the %{limit} in --array")
        content["job"] = content.get("job", {}) | {"maxParallelTasks": limit}
    plan = _from_content(content)
    if not flags.nodes:
        return _command_request(command, flags, plan)
    request = _command_request(command, flags, _from_content(content | {"pool": _pool(plan, flags.nodes)}))
    if flags.gang:
        (task,) = content["tasks"]
        gang = task["gang"] | {"nodes": min(flags.nodes, len(plan.tasks[0].parts()))}
        on_cluster = _command_request(command, flags, _from_content(content | {"tasks": [task | {"gang": gang}]}))
    else:
        on_cluster = _command_request(command, flags, plan)
        on_cluster = dataclasses.replace(on_cluster, warning=" ".join(filter(None, (on_cluster.warning, _ANY_NODES))))
    return dataclasses.replace(request, on_cluster=on_cluster)


def _command_request(command: list[str], flags: Flags, plan: Plan) -> Request:
    has_many = bool(flags.array is not None or flags.each or flags.gang)
    names_a_folder = bool(flags.cwd or flags.files or flags.no_files)
    warnings = (
        _unused_value(command) if flags.array is not None and plan.task_count > 1 else None,
        _lone_launchers(command, plan) if flags.gang and not flags.framework else None,
    )
    request = Request(
        plan=plan,
        is_command=not has_many,
        prefers_in_place=not (names_a_folder or flags.output),
        ships_for=tuple(command) if has_many and not names_a_folder else (),
        warning=" ".join(filter(None, warnings)) or None,
        terminal=tty.own_settings() if flags.interactive else None,
    )
    return _completed(request, flags)


def _unused_value(command: list[str]) -> str | None:
    """Who is used to parallel's {} or to SLURM_ARRAY_TASK_ID would get the same result from every task, unawares."""
    variable = sweep_values.variable("i")
    if any("{i}" in word or variable in word for word in command):
        return None
    return f"The command has no {{i}}, so the values of --array reach it only in the variable {variable}."


def _lone_launchers(command: list[str], plan: Plan) -> str | None:
    """Such a gang would succeed, as several unrelated trainings."""
    if len(plan.tasks[0].parts()) < 2 or not forms_no_world(shlex.join(command)):
        return None
    return "Each member's launcher will train by itself. To make one training of them, add `--framework pytorch`."


def _settings(flags: Flags) -> dict[str, Any]:
    """The keys whose flags take the place of what a job file says."""
    if flags.files and flags.no_files:
        raise InputError("--files and --no-files contradict each other")
    for flag, folder in (("--files", flags.files), ("--cwd", flags.cwd)):
        if folder and not os.path.isdir(folder):
            raise InputError(f"{flag} takes a folder, and {folder} is none")
    job = {
        "id": flags.name,
        "priority": flags.priority,
        "maxParallelTasks": flags.max_parallel,
        "poolInfo": None if flags.pool is None else {"poolId": flags.pool},
    }
    settings = {
        "cwd": flags.cwd and str(flags.cwd.absolute()),
        "files": flags.files and str(flags.files.absolute()),
        "image": flags.image,
        "cleanEnv": flags.clean_env or None,
        "grace": _INTERACTIVE_GRACE if flags.interactive and flags.grace is None else flags.grace,
        "notify": flags.notify,
        "job": _given(job) or None,
    }
    removed = [*(["files"] if flags.no_files else []), *(["pool"] if flags.pool is not None else [])]
    return _given(settings) | dict.fromkeys(removed)


def _additions(flags: Flags) -> dict[str, Any]:
    """The keys whose flags add to what a job file says."""
    ship = [str(path.absolute()) for path in flags.ship] if flags.ship else None
    return _given({"ship": ship, "after": flags.after, "afterAny": flags.after_any})


def _from_content(content: dict[str, Any]) -> Plan:
    """An error names the flag, as the user wrote no keys."""
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        raise InputError("the current folder has been removed; change to one that exists") from None
    try:
        return plans.from_content(content, folder)
    except InputError as error:
        path, _, problem = str(error).removeprefix("tasks[0].").partition(": ")
        key = max((key for key in _FLAGS if path.startswith(key)), key=len, default=None)
        raise InputError(
            f"--{_FLAGS[key]}: {problem}" if key else f"cannot run this command: {problem or path}"
        ) from None


def _task(command: list[str], flags: Flags) -> dict[str, Any]:
    sweep = {
        "rows": flags.each and ("/dev/stdin" if flags.each == Path("-") else str(flags.each.absolute())),
        "i": None if flags.array is None else _array(flags.array).values,
    }
    details = {
        "sweep": _given(sweep) or None,
        "gang": flags.gang
        and _given(
            {"roles": list(map(_role, flags.gang)), "framework": flags.framework, "stallTimeout": flags.stall_timeout}
        ),
        "requiredSlots": flags.cpus,
        "memory": flags.memory,
        "gpus": flags.gpus,
        "constraints": _given({"maxTaskRetryCount": flags.retries, "maxWallClockTime": flags.timeout}) or None,
    }
    is_plain = all(getattr(flags, flag) is None for flag in _COMMAND_KEYS)
    return {"id": "1" if is_plain else "task", "commandLine": shlex.join(command)} | _given(details)


def _given(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def _array(text: str) -> axes.Array:
    try:
        return axes.read_array(text)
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


def _completed(request: Request, flags: Flags) -> Request:
    """With the flags that are merged into what a job file says."""
    plan = dataclasses.replace(request.plan, outputs=_outputs(request.plan, flags))
    _check_totals(plan)
    _check_patterns_for_values(plan)
    if folder := outputs_parent(plan):
        _check_room_for_outputs(folder)
    if plan.ship and plan.files is None and not request.ships_for:
        raise InputError("--ship adds to a folder that is shipped, and none is. To ship this one, add `--files .`")
    written, passed = _variables(flags.env or [])
    replaced = {each.name for each in (*written, *passed)}
    kept = (each for each in plan.job.common_environment_settings if each.name not in replaced)
    job = replace(plan.job, common_environment_settings=(*kept, *written))
    return dataclasses.replace(request, plan=dataclasses.replace(plan, job=job), passed=passed)


def _outputs(plan: Plan, flags: Flags) -> OutputPatterns | None:
    for pattern in flags.output or ():
        try:
            check_output_pattern(pattern)
        except ValueError as fault:
            raise InputError(f"--output {fault}, not {pattern!r}") from None
    if flags.output and plan.cwd:
        raise InputError(f"--output cannot be combined with cwd: what the tasks write stays in {plan.cwd}")
    written = plan.outputs
    patterns = tuple(dict.fromkeys((*(written.patterns if written else ()), *(flags.output or ()))))
    if not patterns:
        if flags.output_dir:
            raise InputError("--output-dir needs --output, which says what to bring back")
        return None
    return OutputPatterns(
        patterns, flags.output_dir.absolute() if flags.output_dir else written.to if written else None
    )


def _check_totals(plan: Plan) -> None:
    """A job file and the flags may each be within a limit that they exceed together."""
    after = [{"jobId": job} for job in (*plan.after, *plan.after_any)]
    try:
        wire.decode(RunSettings, {"outputs": list(plan.outputs.patterns if plan.outputs else ()), "after": after})
    except PropertyError as error:
        raise InputError(error.reason) from None


def _check_patterns_for_values(plan: Plan) -> None:
    """Otherwise the whole sweep would run, succeed and bring nothing back."""
    names = sweep_values.variables_of({"metadata": [asdict(item) for item in plan.job.metadata]})
    for pattern in plan.outputs.patterns if plan.outputs else ():
        general = re.sub(r"\{([^{}]+)\}", lambda match: "*" if match[1] in names else match[0], pattern)
        if general != pattern:
            raise InputError(
                f"a sweep's values are not put into the pattern of an output, so {pattern!r} would match nothing. "
                f"Write {general!r}, as each task has a directory of its own"
            )


def _check_room_for_outputs(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"the outputs cannot go to {folder}, as {nearest} is no folder that you may write to")


def _variables(texts: list[str]) -> tuple[tuple[EnvironmentSetting, ...], tuple[EnvironmentSetting, ...]]:
    """Those given with a value, and those taken from the environment. The last mention of a name counts."""
    latest = {text.partition("=")[0]: text for text in texts}
    written, passed = [], []
    for name, text in latest.items():
        if not environment.is_unicode(text):
            raise InputError(f"--env: the variable {name} is not UTF-8")
        if "=" in text:
            written.append({"name": name, "value": text.partition("=")[2]})
        elif name not in os.environ:
            raise InputError(f"--env takes NAME=VALUE, or the name of a variable that is set here, not {text!r}")
        elif not environment.is_unicode(os.environ[name]):
            raise InputError(f"--env: the value of {name} is not UTF-8")
        else:
            passed.append(EnvironmentSetting(name=name, value=os.environ[name]))
    try:
        job = wire.decode(JobSpec, {"id": "job", "poolInfo": {"poolId": "pool"}, "commonEnvironmentSettings": written})
    except PropertyError as error:
        raise InputError(f"--env: {error.problem}") from None
    return job.common_environment_settings, tuple(passed)
