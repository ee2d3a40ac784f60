"""Completes a plan with all that makes its job one of `run`: its settings, its secrets and its origin."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile.checks import LARGEST_REQUEST
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.run import environment, job_dependencies
from batchyard.cli.run.flags import Request
from batchyard.cli.run.submission import outputs_parent
from batchyard.cli.run.workdir import has_passed
from batchyard.cli.status.origin import Origin, this_user
from batchyard.client.datadir import DataDirectory
from batchyard.host.linux import own_umask
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.runs import JobSecrets, RunSettings, Submitter
from batchyard.model.specs.terminals import TerminalSettings

if TYPE_CHECKING:
    from batchyard.cli.files.shipping import Shipment

# What a submission adds to a job: its final id, a mark and the name of the shipped folder.
_ROOM_TO_LEAVE = 500


def shipment_for(plan: Plan, data: Path | None, warn: Callable[[str], None]) -> "Shipment | None":
    if plan.files is None:
        return None
    # The data directory holds the account's key.
    from batchyard.cli.files.shipping import Shipment

    shipment = Shipment(plan.files, private=DataDirectory.find(data).path, ship=plan.ship)
    for warning in shipment.warnings(plan.tasks):
        warn(warning)
    return shipment


def secrets_for(request: Request, submitter: Submitter | None, key: str, warn: Callable[[str], None]) -> JobSecrets:
    """The environment leaves this process only for a machine that has passed the check."""
    inherits = has_passed(submitter) and not request.plan.clean_env
    return JobSecrets(
        inherited=environment.inherited(os.environ, key, warn) if inherits else (),
        variables=request.passed,
        notify_url=request.plan.notify,
    )


def origin_of(plan: Plan, shipment: "Shipment | None", *, is_command: bool) -> Origin:
    outputs = outputs_parent(plan)
    origin = Origin(
        name=plan.job.id,
        task_count=plan.task_count,
        user=this_user(),
        folder=str(plan.folder),
        outputs=str(outputs) if outputs else None,
        is_command=is_command,
    )
    return origin.with_files(plan.files, plan.ship, shipment.withheld) if plan.files and shipment else origin


def completed(
    plan: Plan,
    submitter: Submitter | None,
    secrets: JobSecrets,
    origin: Origin,
    terminal: TerminalSettings | None,
    *,
    detach: bool,
) -> Plan:
    settings = RunSettings(
        cwd=str(plan.cwd) if plan.cwd else None,
        outputs=plan.outputs.patterns if plan.outputs else (),
        submitter=submitter,
        umask=own_umask() if submitter else None,
        clean_env=plan.clean_env,
        # A lone command that names no cores may use the whole machine, as it would in a shell.
        limit_threads=plan.names_cores or plan.task_count > 1,
        after=job_dependencies.dependencies(plan),
        terminal=terminal,
        parent=environment.parent_task(os.environ, waits=not detach),
    )
    if plan.grace is not None:
        settings = replace(settings, grace_period=plan.grace)
    job = replace(plan.job, run=settings, secrets=secrets, metadata=(*plan.job.metadata, origin.metadata))
    if (size := len(msgspec.json.encode(job)) + _ROOM_TO_LEAVE) > LARGEST_REQUEST:
        raise InputError(
            f"the job takes {size:,} bytes with your environment, and the limit is {LARGEST_REQUEST:,}. "
            "Unset the largest variables, or use --clean-env"
        )
    return dataclasses.replace(plan, job=job)


def warnings_for(plan: Plan) -> Iterator[str]:
    """What to say of a plan that is valid, but may not do what its author expects."""
    manager, pool = plan.job.job_manager_task, plan.new_pool
    if manager and manager.run_exclusive and pool and pool.target_dedicated_nodes + pool.target_low_priority_nodes == 1:
        yield (
            "The job manager has the pool's only node to itself, so no other task can start before it ends. "
            "Add a node, or set runExclusive to false."
        )


def hidden_gpus(request: Request, gpus: int, *, is_cluster: bool) -> str | None:
    """What to say if tasks will not see the GPUs that their machine has. Whoever wrote `gpus: 0` knows."""
    plan = request.plan
    if not gpus or _names_devices((*plan.job.common_environment_settings, *request.passed)):
        return None
    # A job in which some tasks ask for GPUs leaves the others without on purpose.
    for task in plan.typical_tasks:
        asked = (task.gpus, *(role.gpus for role in (task.gang.roles if task.gang else ())))
        if any(each is not None for each in asked) or _names_devices(task.environment_settings):
            return None
    hidden = "The machine's GPU is" if gpus == 1 else f"The machine's {gpus} GPUs are"
    if is_cluster:
        # The count is that of one machine, to which the tasks may never go.
        hidden = "The cluster's GPUs are"
    return f"{hidden} hidden from tasks that ask for none. Ask with --gpus 1 (`gpus: 1` in a job file)."


def _names_devices(settings: tuple[EnvironmentSetting, ...]) -> bool:
    return any(setting.name == "CUDA_VISIBLE_DEVICES" for setting in settings)
