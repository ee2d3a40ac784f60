"""What `run` says before it starts a plan that is valid, but may not do what its author expects."""

from collections.abc import Iterator

from batchyard.cli.jobfile.plan import Plan
from batchyard.model.processes import WorkSpec
from batchyard.model.transfers import OWN_SCHEME, ResourceFile


def cautions(plan: Plan, *, server_is_temporary: bool) -> Iterator[str]:
    if server_is_temporary and _uses_own_storage(plan):
        yield (
            "This job uses the account's storage or packages. A temporary server starts with none, and what the job "
            "stores there vanishes at the end. To supply or keep files, start `batchyard serve` first."
        )
    manager, pool = plan.job.job_manager_task, plan.new_pool
    if manager and manager.run_exclusive and pool and pool.target_dedicated_nodes + pool.target_low_priority_nodes == 1:
        yield (
            "The job manager has the pool's only node to itself, so no other task can start before it ends. "
            "Add a node, or set runExclusive to false."
        )


def _uses_own_storage(plan: Plan) -> bool:
    commands = plan.commands().values()
    work = [command for command in commands if isinstance(command, WorkSpec)]
    inputs = [file for command in commands for file in command.resource_files]
    for task in plan.typical_tasks:
        inputs += task.multi_instance_settings.common_resource_files if task.multi_instance_settings else ()
    return (
        any(map(_is_stored, inputs))
        or any(_is_own(file.destination.container.container_url) for task in work for file in task.output_files)
        or any(spec.application_package_references for spec in (*work, plan.new_pool) if spec)
    )


def _is_stored(file: ResourceFile) -> bool:
    return bool(file.auto_storage_container_name) or _is_own(file.http_url or file.storage_container_url or "")


def _is_own(url: str) -> bool:
    return url.lower().startswith(f"{OWN_SCHEME}://")
