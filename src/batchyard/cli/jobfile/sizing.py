"""Chooses the pool for a job file that leaves it out."""

import math
import os
from collections import Counter
from collections.abc import Iterable

from batchyard.model.specs.jobs import ManagerTask
from batchyard.model.specs.pools import MOST_SLOTS, PoolSpec
from batchyard.model.specs.tasks import TaskSpec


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
    return sum(part.slots for part in task.parts()) if task.gang else task.required_slots


def _nodes_for(task: TaskSpec, slots: int) -> int:
    if task.multi_instance_settings:
        return task.multi_instance_settings.number_of_instances
    if _slots_on_one_node(task) <= slots or not task.gang:
        return 1
    # Each size of member gets nodes of its own, which is enough in whatever order they are placed.
    sizes = Counter(min(part.slots, slots) for part in task.parts())
    return sum(math.ceil(count / (slots // size)) for size, count in sizes.items())
