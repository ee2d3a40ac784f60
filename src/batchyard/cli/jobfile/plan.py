"""Turns a job file or a command into a pool, a job and tasks that the server will accept."""

import secrets
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile.sizing import default_pool
from batchyard.model import wire
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.fields import EnvironmentSetting, split_command_line
from batchyard.model.jobs import JobSpec, PoolLifetime
from batchyard.model.pools import PoolSpec, PoolTemplate
from batchyard.model.processes import CommandSpec
from batchyard.model.tasks import TaskSpec

_Steps: TypeAlias = tuple[str | int, ...]

LARGEST_REQUEST = 1_000_000
# Leaves room for what a request puts around a task.
_LARGEST_PART = LARGEST_REQUEST - 1000
_SIZE_KEYS = {"targetDedicatedNodes", "targetLowPriorityNodes"}


class _JobFile(wire.Spec, frozen=True, kw_only=True):
    pool: PoolSpec | None = None
    job: JobSpec
    tasks: tuple[TaskSpec, ...] = ()


@dataclass(frozen=True)
class Outputs:
    # Relative to each task's working directory.
    patterns: tuple[str, ...]
    # An absolute path, or None if the user named no folder.
    to: Path | None


@dataclass(frozen=True)
class Plan:
    # None if the job has an auto pool, or names a pool that must exist already.
    pool: PoolSpec | None
    # A pool that the user gave no id, or an auto pool without keepAlive, serves this run alone.
    pool_is_temporary: bool
    job: JobSpec
    tasks: Sequence[TaskSpec]
    # What relative paths start from: the job file's folder.
    folder: Path
    # The absolute path of a folder whose contents each task is to find in its working directory.
    files: Path | None = None
    outputs: Outputs | None = None

    @property
    def task_count(self) -> int:
        """A job manager is a task too."""
        return len(self.tasks) + (self.job.job_manager_task is not None)

    @property
    def new_pool(self) -> PoolTemplate | None:
        auto_pool = self.job.pool_info.auto_pool_specification
        return auto_pool.pool if auto_pool else self.pool

    @property
    def new_pool_steps(self) -> _Steps:
        return ("pool",) if self.pool else ("job", "poolInfo", "autoPoolSpecification", "pool")

    def commands(self) -> dict[_Steps, CommandSpec]:
        """Every kind of task, by its place in the file."""
        special: dict[_Steps, CommandSpec | None] = {
            (*self.new_pool_steps, "startTask"): self.new_pool.start_task if self.new_pool else None,
            ("job", "jobManagerTask"): self.job.job_manager_task,
            ("job", "jobPreparationTask"): self.job.job_preparation_task,
            ("job", "jobReleaseTask"): self.job.job_release_task,
        }
        found = {steps: command for steps, command in special.items() if command}
        return found | {("tasks", position): task for position, task in enumerate(self.tasks)}


def from_command(arguments: list[str]) -> Plan:
    try:
        return _plan({"tasks": [{"commandLine": shlex.join(arguments)}]}, Path.cwd())
    except PropertyError as error:
        raise InputError(f"cannot run this command: {error.problem}") from None


def from_content(content: dict[str, Any], folder: Path) -> Plan:
    """The plan for what a job file in `folder` would hold."""
    try:
        return _plan(content, folder.absolute())
    except PropertyError as error:
        raise InputError(error.reason) from None


def from_file(path: Path) -> Plan:
    from batchyard.cli.jobfile.document import Document

    document = Document(path)
    content = document.content(msgspec.inspect.type_info(_JobFile))
    if not isinstance(content, dict):
        cause = "a job file is a mapping with the key tasks, and optionally pool and job"
        raise InputError(f"{document.locate(())}: {cause}")
    try:
        plan = _plan(content, path.absolute().parent)
        _check_programs(plan)
        _check_formula(plan)
    except PropertyError as error:
        raise InputError(f"{document.locate(error.path)}: {error.reason}") from None
    return plan


def _plan(content: dict[str, Any], folder: Path) -> Plan:
    content = dict(content)
    files, wanted = content.pop("files", None), content.pop("outputs", None)
    wanted = {"patterns": wanted} if isinstance(wanted, list) else wanted
    outputs = wanted and Outputs(tuple(wanted["patterns"]), folder / wanted["to"] if wanted.get("to") else None)
    run_id = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    pool, job = _section(content, "pool"), _section(content, "job")
    file = wire.decode(_JobFile, _with_defaults(content, run_id))
    job_spec, pool_spec, manager = file.job, file.pool, file.job.job_manager_task
    if not file.tasks and manager is None:
        raise PropertyError("tasks", "must list at least one task, unless the job has a jobManagerTask")

    if "usesTaskDependencies" not in job:
        may_depend = manager is not None or any(task.depends_on for task in file.tasks)
        job_spec = replace(job_spec, uses_task_dependencies=may_depend)
    job_spec = _with_variable(job_spec, "BATCHYARD_JOB_FILE_DIR", str(folder))
    if not pool and "poolInfo" not in job:
        pool_spec = default_pool(run_id, file.tasks, manager)
    if pool_spec and pool_spec.id.lower() != (job_spec.pool_info.pool_id or "").lower():
        raise PropertyError("job.poolInfo", "names another pool than this file's; leave out one of the two")

    _check_sendable(pool_spec, "pool")
    _check_sendable(job_spec, "job")
    _check_tasks(file.tasks, job_spec)
    auto_pool = job_spec.pool_info.auto_pool_specification
    is_temporary = not auto_pool.keep_alive if auto_pool else pool_spec is not None and "id" not in pool
    return Plan(
        pool_spec, is_temporary, job_spec, file.tasks, folder, folder / files if files else None, outputs or None
    )


def _with_variable(job: JobSpec, name: str, value: str) -> JobSpec:
    settings = job.common_environment_settings
    # A path that is not UTF-8 cannot be sent, and most jobs run well without it.
    if any(setting.name == name for setting in settings) or value.encode(errors="replace").decode() != value:
        return job
    return replace(job, common_environment_settings=(*settings, EnvironmentSetting(name=name, value=value)))


def _section(content: dict[str, Any], name: str) -> dict[str, Any]:
    section = content.get(name)
    if not isinstance(section, dict | None):
        raise PropertyError(name, "expected an object")
    return _given(section or {})


def _given(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def _with_defaults(content: dict[str, Any], run_id: str) -> dict[str, Any]:
    pool, tasks = _section(content, "pool"), content.get("tasks")
    if isinstance(tasks, list):
        tasks = [
            {"id": str(number)} | _given(task) if isinstance(task, dict) else task
            for number, task in enumerate(tasks, start=1)
        ]
    job: dict[str, Any] = {"id": run_id, "poolInfo": {"poolId": pool.get("id", run_id)}} | _section(content, "job")
    # An exclusive job manager leaves no room on its node.
    nodes = 2 if _has_exclusive_manager(job) else 1
    if isinstance(info := job["poolInfo"], dict) and isinstance(auto := info.get("autoPoolSpecification"), dict):
        auto = {"poolLifetimeOption": PoolLifetime.JOB.value, "pool": {}} | _given(auto)
        if isinstance(auto["pool"], dict):
            auto["pool"] = _with_size(_given(auto["pool"]), nodes)
        job["poolInfo"] = info | {"autoPoolSpecification": auto}
    # The pool goes before the job, so that a bad id is reported where it was written.
    filled = {"pool": {"id": run_id} | _with_size(pool, nodes) if pool else None, "job": job, "tasks": tasks}
    return {key: value for key, value in content.items() if key not in filled} | filled


def _has_exclusive_manager(job: dict[str, Any]) -> bool:
    manager = job.get("jobManagerTask")
    return isinstance(manager, dict) and str(manager.get("runExclusive")).lower() != "false"


def _with_size(pool: dict[str, Any], nodes: int) -> dict[str, Any]:
    if pool.get("autoScaleFormula"):
        # The first evaluation comes before the tasks do, and Batch's default puts the second 15 minutes later.
        return {"enableAutoScale": True, "autoScaleEvaluationInterval": "PT1S"} | pool
    return pool if pool.keys() & _SIZE_KEYS else {"targetDedicatedNodes": nodes} | pool


def _check_tasks(tasks: tuple[TaskSpec, ...], job: JobSpec) -> None:
    manager = job.job_manager_task
    positions: dict[str, int] = {}
    for position, task in enumerate(tasks):
        if manager and manager.id.lower() == task.id.lower():
            raise PropertyError(("tasks", position, "id"), f"the job manager has the id {manager.id} too")
        first = positions.setdefault(task.id.lower(), position)
        if first != position:
            problem = f"tasks[{first}] has the id {tasks[first].id} too (case is ignored; a missing id is a number)"
            raise PropertyError(("tasks", position, "id"), problem)
    for position, task in enumerate(tasks):
        _check_sendable(task, "tasks", position)
        try:
            task.check_for(job)
            # A job manager may add the parents that the file lacks.
            if manager is None:
                _check_parents(task, positions)
        except PropertyError as error:
            raise error.under("tasks", position) from None
        except BatchError as error:
            raise PropertyError(("tasks", position), error.message) from None


def _check_parents(task: TaskSpec, known: dict[str, int]) -> None:
    for position, parent in enumerate(task.depends_on.task_ids if task.depends_on else ()):
        if parent.lower() not in known:
            raise PropertyError(("dependsOn", "taskIds", position), f"no task has the id {parent}")


def _check_programs(plan: Plan) -> None:
    """Commands pasted from a web page may have no-break spaces, which look like spaces but do not part words."""
    for steps, line in _command_lines(plan):
        if "\xa0" in line and "\xa0" in split_command_line(line)[0]:
            problem = "the program's name has a no-break space (U+00A0); use ordinary spaces between words"
            raise PropertyError(steps, problem)


def _check_formula(plan: Plan) -> None:
    if plan.new_pool is None or not plan.new_pool.auto_scale_formula:
        return
    from batchyard.autoscale import formulas

    try:
        formulas.check(plan.new_pool.auto_scale_formula)
    except BatchError as error:
        raise PropertyError((*plan.new_pool_steps, "autoScaleFormula"), error.message) from None


def _command_lines(plan: Plan) -> Iterator[tuple[_Steps, str]]:
    yield from (((*steps, "commandLine"), command.command_line) for steps, command in plan.commands().items())
    for position, task in enumerate(plan.tasks):
        for index, role in enumerate(task.gang.roles if task.gang else ()):
            yield ("tasks", position, "gang", "roles", index, "commandLine"), role.command_line or ""
        if settings := task.multi_instance_settings:
            steps = ("tasks", position, "multiInstanceSettings", "coordinationCommandLine")
            yield steps, settings.coordination_command_line


def _check_sendable(spec: wire.Spec | None, *steps: str | int) -> None:
    try:
        size = len(msgspec.json.encode(spec))
    except UnicodeEncodeError:
        raise PropertyError(steps, "it holds text that is not valid Unicode") from None
    if size > _LARGEST_PART:
        raise PropertyError(steps, f"it takes {size} bytes as JSON, and the limit is {_LARGEST_PART}")
