"""What a job takes from the variables of its submitter."""

from collections.abc import Callable, Mapping

from batchyard.client.environment import inheritable, is_unicode
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.runs import ParentTask

__all__ = ["inherited", "is_unicode", "parent_task"]


def inherited(variables: Mapping[str, str], key: str, say: Callable[[str], None]) -> tuple[EnvironmentSetting, ...]:
    return tuple(EnvironmentSetting(name=name, value=value) for name, value in inheritable(variables, key, say).items())


def parent_task(variables: Mapping[str, str], *, waits: bool) -> ParentTask | None:
    """The task that has these variables, if any."""
    job, task, node = (variables.get(f"AZ_BATCH_{name}_ID") for name in ("JOB", "TASK", "NODE"))
    return ParentTask(job_id=job, task_id=task, node_id=node, waits=waits) if job and task and node else None
