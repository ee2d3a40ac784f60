"""Fills in what a job file may leave out, and Batch's API may not: ids, sizes, and a pool that its tasks fit."""

import math
import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from batchyard.model.errors import PropertyError
from batchyard.model.specs.jobs import ManagerTask, PoolLifetime
from batchyard.model.specs.pools import MOST_SLOTS, PoolSpec
from batchyard.model.specs.runs import DEFAULT_POOL
from batchyard.model.specs.tasks import TaskSpec

_SIZE_KEYS = {"targetDedicatedNodes", "targetLowPriorityNodes"}
_JOB_COMMANDS = ("jobManagerTask", "jobPreparationTask", "jobReleaseTask")


def section(content: dict[str, Any], name: str) -> dict[str, Any]:
    section = content.get(name)
    if not isinstance(section, dict | None):
        raise PropertyError(name, "expected an object")
    return _given(section or {})


def _given(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value is not None}


def with_defaults(content: dict[str, Any], run_id: str) -> dict[str, Any]:
    pool, tasks = section(content, "pool"), content.get("tasks")
    tasks = [] if tasks is None else tasks
    image, counts_cores = content.get("image"), _is_for_the_default_pool(content)
    if isinstance(tasks, list):
        tasks = [
            {"id": str(number)} | _with_image(_with_gang_defaults(_given(task), counts_cores), image)
            if isinstance(task, dict)
            else task
            for number, task in enumerate(tasks, start=1)
        ]
    job: dict[str, Any] = {"id": run_id, "poolInfo": {"poolId": pool.get("id", run_id)}} | section(content, "job")
    job |= {key: _with_image(_given(job[key]), image) for key in _JOB_COMMANDS if isinstance(job.get(key), dict)}
    job.setdefault("usesTaskDependencies", "jobManagerTask" in job or _any_depends(tasks))
    # An exclusive job manager leaves no room on its node.
    nodes = 2 if _has_exclusive_manager(job) else 1
    if isinstance(info := job["poolInfo"], dict) and isinstance(auto := info.get("autoPoolSpecification"), dict):
        auto = {"poolLifetimeOption": PoolLifetime.JOB.value, "pool": {}} | _given(auto)
        if isinstance(auto["pool"], dict):
            auto["pool"] = _with_size(_given(auto["pool"]), nodes)
        job["poolInfo"] = info | {"autoPoolSpecification": auto}
    return {"pool": {"id": run_id} | _with_size(pool, nodes) if pool else None, "job": job, "tasks": tasks}


def _is_for_the_default_pool(content: dict[str, Any]) -> bool:
    info = section(content, "job").get("poolInfo", {"poolId": DEFAULT_POOL})
    return not section(content, "pool") and isinstance(info, dict) and str(info.get("poolId")).lower() == DEFAULT_POOL


def _with_image(command: dict[str, Any], image: str | None) -> dict[str, Any]:
    own = command.get("containerSettings", {})
    if image is None or not isinstance(own, dict):
        return command
    return command | {"containerSettings": {"imageName": image} | _given(own)}


def _with_gang_defaults(task: dict[str, Any], counts_cores: bool) -> dict[str, Any]:
    """Only the default pool's slots are cores. Whoever sized another pool meant its slots as a limit."""
    if not isinstance(gang := task.get("gang"), dict):
        return task
    defaults = {"oversubscribe": counts_cores and not names_cores(task), "sharedDirectory": True}
    return task | {"gang": defaults | _given(gang)}


def names_cores(task: dict[str, Any]) -> bool:
    """Whether the task or one of its roles says how many cores it takes, even if that is one."""
    gang = task.get("gang")
    roles = gang["roles"] if isinstance(gang, dict) and isinstance(gang.get("roles"), list) else []
    return any(part.get("requiredSlots") is not None for part in (task, *roles) if isinstance(part, dict))


def _any_depends(tasks: object) -> bool:
    parents = (task.get("dependsOn") for task in (tasks if isinstance(tasks, list) else ()) if isinstance(task, dict))
    return any(any(given.values()) for given in parents if isinstance(given, dict))


def _has_exclusive_manager(job: dict[str, Any]) -> bool:
    manager = job.get("jobManagerTask")
    return isinstance(manager, dict) and str(manager.get("runExclusive")).lower() != "false"


def _with_size(pool: dict[str, Any], nodes: int) -> dict[str, Any]:
    if pool.get("autoScaleFormula"):
        # The first evaluation comes before the tasks do, and Batch's default puts the second 15 minutes later.
        return {"enableAutoScale": True, "autoScaleEvaluationInterval": "PT1S"} | pool
    return pool if pool.keys() & _SIZE_KEYS else {"targetDedicatedNodes": nodes} | pool


def fitting_pool(pool_id: str, tasks: tuple[TaskSpec, ...], manager: ManagerTask | None) -> PoolSpec:
    """The fewest nodes that each task fits beside the job manager, with at least a slot for each core."""
    slots = min(max([len(os.sched_getaffinity(0)), *map(_slots_on_one_node, tasks)]), MOST_SLOTS)
    nodes = max((_nodes_for(task, slots) for task in tasks), default=1)
    if manager is not None:
        if manager.run_exclusive or slots + manager.required_slots > MOST_SLOTS:
            nodes, slots = nodes + 1, min(max(slots, manager.required_slots), MOST_SLOTS)
        else:
            slots += manager.required_slots
    return PoolSpec(id=pool_id, target_dedicated_nodes=nodes, task_slots_per_node=slots)


def fits_one_node(tasks: Iterable[TaskSpec], manager: ManagerTask | None, slots: int) -> bool:
    if manager is not None:
        slots -= manager.required_slots
        # The manager may add tasks of its own, so it must leave a slot even if the file has none.
        if manager.run_exclusive or slots < 1:
            return False
    return all(_fits(task, slots, has_the_pool=manager is None) for task in tasks)


def _fits(task: TaskSpec, slots: int, *, has_the_pool: bool) -> bool:
    if task.multi_instance_settings and task.multi_instance_settings.number_of_instances > 1:
        return False
    return _slots_on_one_node(task) <= slots or bool(task.gang and task.gang.oversubscribe and has_the_pool)


def _slots_on_one_node(task: TaskSpec) -> int:
    return sum(part.resources.slots for part in task.parts()) if task.gang else task.required_slots


def _nodes_for(task: TaskSpec, slots: int) -> int:
    if task.multi_instance_settings:
        return task.multi_instance_settings.number_of_instances
    if _slots_on_one_node(task) <= slots or not task.gang:
        return 1
    # Each size of member gets nodes of its own, which is enough in whatever order they are placed.
    sizes = Counter(min(part.resources.slots, slots) for part in task.parts())
    return sum(math.ceil(count / (slots // size)) for size, count in sizes.items())
