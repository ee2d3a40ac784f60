"""Turns a job file or a command into a pool, a job and tasks that the server will accept."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile import checks
from batchyard.cli.jobfile.defaults import fits_one_node, fitting_pool, names_cores, section, with_defaults
from batchyard.cli.jobfile.grammar import JOB_FILE
from batchyard.cli.jobfile.settings import OutputPatterns, read_cwd, read_files, read_outputs, read_settings, read_ship
from batchyard.cli.jobfile.shapes import Steps, under
from batchyard.cli.jobfile.tasklist import TaskList
from batchyard.model import sweep_values
from batchyard.model.errors import PropertyError
from batchyard.model.specs import wire
from batchyard.model.specs.fields import EnvironmentSetting, MetadataItem
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import PoolSpec, PoolTemplate
from batchyard.model.specs.processes import CommandSpec
from batchyard.model.specs.tasks import TaskSpec


@dataclass(frozen=True)
class Plan:
    # None if the job has an auto pool, or names a pool that must exist already.
    pool: PoolSpec | None
    # A pool that the user gave no id, or an auto pool without keepAlive, serves this run alone.
    pool_is_temporary: bool
    job: JobSpec
    # Going through these takes time in proportion to the sweeps.
    tasks: Sequence[TaskSpec]
    # Each task of the file, and of each sweep one of every size, with their positions in the file.
    examples: tuple[tuple[int, TaskSpec], ...]
    # What relative paths start from: the job file's folder.
    folder: Path
    # The absolute path of a folder whose contents each task is to find in its working directory.
    files: Path | None = None
    outputs: OutputPatterns | None = None
    # Whether the user neither described a pool nor named one. `pool` is then one that every task fits.
    pool_is_unspecified: bool = False
    # The absolute path of the folder in which the commands are to run in place.
    cwd: Path | None = None
    # Absolute paths that are shipped even if they would be withheld.
    ship: tuple[Path, ...] = ()
    clean_env: bool = False
    # Whether any task says how many cores it takes.
    names_cores: bool = False
    # In ISO 8601.
    grace: str | None = None
    # The ids of the jobs that must first succeed, and of those that must first end.
    after: tuple[str, ...] = ()
    after_any: tuple[str, ...] = ()
    notify: str | None = field(default=None, repr=False)

    @property
    def task_count(self) -> int:
        """A job manager is a task too."""
        return len(self.tasks) + (self.job.job_manager_task is not None)

    @property
    def typical_tasks(self) -> list[TaskSpec]:
        return [task for _, task in self.examples]

    @property
    def new_pool(self) -> PoolTemplate | None:
        auto_pool = self.job.pool_info.auto_pool_specification
        return auto_pool.pool if auto_pool else self.pool

    @property
    def new_pool_steps(self) -> Steps:
        return ("pool",) if self.pool else ("job", "poolInfo", "autoPoolSpecification", "pool")

    def fits_one_node(self, slots: int) -> bool:
        """Whether each task can run, beside the job manager, on a lone node with this many slots."""
        return fits_one_node(self.typical_tasks, self.job.job_manager_task, slots)

    def commands(self) -> dict[Steps, CommandSpec]:
        """Every kind of task, by its place in the file."""
        special: dict[Steps, CommandSpec | None] = {
            (*self.new_pool_steps, "startTask"): self.new_pool.start_task if self.new_pool else None,
            ("job", "jobManagerTask"): self.job.job_manager_task,
            ("job", "jobPreparationTask"): self.job.job_preparation_task,
            ("job", "jobReleaseTask"): self.job.job_release_task,
        }
        found = {steps: command for steps, command in special.items() if command}
        return found | {("tasks", position): task for position, task in self.examples}


def from_content(content: dict[str, Any], folder: Path) -> Plan:
    """The plan for what a job file in `folder` would hold."""
    try:
        return _plan(content, folder.absolute())
    except PropertyError as error:
        raise InputError(error.reason) from None


def from_file(path: Path, overrides: dict[str, Any] | None = None) -> Plan:
    """`overrides` take the place of keys at the top of the file, or of keys in `job`. None removes one."""
    from batchyard.cli.jobfile.document import Document

    document = Document(path)
    content = document.content()
    if not isinstance(content, dict):
        cause = "a job file is a mapping with the key tasks, and optionally others such as cwd, files, outputs and job"
        raise InputError(f"{document.locate(())}: {cause}")
    try:
        plan = _plan(content, path.absolute().parent, overrides)
        for steps, command in plan.commands().items():
            with under(*steps):
                checks.check_programs(command)
        with under(*plan.new_pool_steps):
            checks.check_formula(plan.new_pool)
    except PropertyError as error:
        raise InputError(f"{document.locate(error.path)}: {error.reason}") from None
    return plan


def _plan(written: dict[str, Any], folder: Path, overrides: dict[str, Any] | None = None) -> Plan:
    run_id = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    content = _overridden(JOB_FILE.read(written), JOB_FILE.read(overrides or {}))
    settings = read_settings(content)
    filled = with_defaults(content, run_id)
    files, outputs = read_files(content.get("files"), folder), read_outputs(content.get("outputs"), folder)
    cwd, ship = read_cwd(content, folder), read_ship(content.get("ship"), folder)
    # The pool goes before the job, so that a bad id is reported where it was written.
    with under("pool"):
        pool = wire.decode(PoolSpec, filled["pool"]) if filled["pool"] else None
        checks.check_sendable(pool)
    with under("job"):
        job = _with_variable(wire.decode(JobSpec, filled["job"]), "BATCHYARD_JOB_FILE_DIR", str(folder))
        checks.check_sendable(job)
    if pool and pool.id.lower() != (job.pool_info.pool_id or "").lower():
        raise PropertyError("job.poolInfo", "names another pool than this file's; leave out one of the two")

    tasks = TaskList(filled["tasks"], job, folder, files)
    if not tasks and job.job_manager_task is None:
        raise PropertyError("tasks", "must list at least one task, unless the job has a jobManagerTask")
    examples = tuple(tasks.checked())
    if tasks.sweep_names:
        job = _with_item(job, sweep_values.NAMES_ITEM, sweep_values.encode_names(tasks.sweep_names))
    if tasks.has_sweep or len(tasks) > 1:
        job = _with_item(job, sweep_values.COMMANDS_ITEM, sweep_values.encode_commands(_commands(filled["tasks"])))
    typical = tuple(task for _, task in examples)
    if pool_is_unspecified := pool is None and "poolInfo" not in section(content, "job"):
        pool = fitting_pool(run_id, typical, job.job_manager_task)
    auto_pool = job.pool_info.auto_pool_specification
    is_temporary = not auto_pool.keep_alive if auto_pool else pool is not None and "id" not in section(content, "pool")
    return Plan(
        pool=pool,
        pool_is_temporary=is_temporary,
        pool_is_unspecified=pool_is_unspecified,
        job=job,
        tasks=tasks if tasks.has_sweep else typical,
        examples=examples,
        folder=folder,
        files=files,
        outputs=outputs,
        cwd=cwd,
        ship=ship,
        clean_env=settings.clean_env,
        names_cores=any(map(names_cores, filled["tasks"])),
        grace=settings.grace,
        after=settings.after,
        after_any=settings.after_any,
        notify=settings.notify,
    )


def _overridden(content: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    return content | overrides | {"job": section(content, "job") | (overrides.get("job") or {})}


def _commands(tasks: list[dict[str, Any]]) -> Iterator[str]:
    """As they were written. The tasks must have been checked."""
    for task in tasks:
        for part in (task, *(task.get("gang") or {}).get("roles", ())):
            yield part.get("commandLine") or ""


def _with_item(job: JobSpec, name: str, value: str) -> JobSpec:
    item = MetadataItem(name=name, value=value)
    return replace(job, metadata=(*(other for other in job.metadata if other.name != item.name), item))


def _with_variable(job: JobSpec, name: str, value: str) -> JobSpec:
    settings = job.common_environment_settings
    # A path that is not UTF-8 cannot be sent, and most jobs run well without it.
    if any(setting.name == name for setting in settings) or value.encode(errors="replace").decode() != value:
        return job
    return replace(job, common_environment_settings=(*settings, EnvironmentSetting(name=name, value=value)))
