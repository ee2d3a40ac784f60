"""The GPUs of tasks that name none, in a pool whose vmSize has some.

On Azure such a task sees its node's GPUs. Here nodes share a machine, so it asks for its slots' part of them as any
other task would, and waits while they are taken.
"""

import re
from math import ceil

from batchyard.core.state import State, queues
from batchyard.core.state.compute import Pool
from batchyard.core.state.gang_state import GangState
from batchyard.core.state.work import Job
from batchyard.model.records import Need, TaskRecord
from batchyard.model.resources import WHOLE_GPU, Resources
from batchyard.model.specs.tasks import TaskSpec

_GPU_SIZE = re.compile(r"standard_n[cdv]c?(\d+)\w*")
# By a part of the name: how many of a size's cores go with each GPU. The first that matches holds.
_CORES_PER_GPU = (
    (r"nd(96|40)", None),
    (r"_t4_", 16),
    (r"_a100_", 24),
    (r"_h100_", 40),
    (r"_a10_", 36),
    (r"nv\d+s_v3", 12),
    (r"nv\d+as_v4", 32),
)
_USUAL_CORES_PER_GPU = 6
_MOST_GPUS = 8


def of_size(vm_size: str) -> int:
    if (match := _GPU_SIZE.fullmatch(vm_size[:64])) is None:
        return 0
    each = next((cores for part, cores in _CORES_PER_GPU if re.search(part, vm_size)), _USUAL_CORES_PER_GPU)
    return _MOST_GPUS if each is None else min(max(int(match[1]) // each, 1), _MOST_GPUS)


def follow_machines(state: State, pool: Pool) -> None:
    """Tasks may be older than their pool's nodes, and a machine may come back with other GPUs."""
    count = None
    if (most := of_size(pool.spec.vm_size)) and pool.nodes:
        counts = (len(node.machine.record.gpus) for node in pool.nodes.values())
        count = min(most, min(filter(None, counts), default=0))
    if count == pool.record.node_gpus:
        return
    pool.record.node_gpus = count
    state.unit_of_work.save(pool.record)
    for job in state.jobs.values() if count is not None else ():
        if state.pool_of(job) is pool:
            _ask_again(state, job, pool)


def ask_for(state: State, job: Job, pool: Pool, task: TaskRecord, spec: TaskSpec) -> None:
    """A manager gets none, as on a machine with one GPU it would keep that from the tasks that it waits for."""
    if spec.gpus is not None or spec.gang is not None or task.key == job.record.manager:
        return
    gpus = _part(pool.record.node_gpus or 0, spec.required_slots, pool.slots)
    if task.gang is None:
        task.gpus = gpus
        state.unit_of_work.save(task)
        return
    (need,) = task.gang.needs
    if gpus and not state.settings.is_cluster:
        # All its instances run at once on the one machine.
        gpus = min(gpus, _part(len(next(iter(pool.nodes.values())).machine.record.gpus), 1, need.count))
    GangState(state, task).resize((Need.of(need.count, Resources.of(need.slots, need.memory, gpus)),))


def _ask_again(state: State, job: Job, pool: Pool) -> None:
    ready = {key for line in job.ready.values() for key in line}
    for task in job.tasks.values():
        if task.key in job.placed:
            continue
        if task.key in ready:
            queues.remove_ready(job, task)
        ask_for(state, job, pool, task, state.unit_of_work.task_spec(task.key))
        if task.key in ready:
            queues.add_ready(job, task)
    state.mark_dirty(job)
    state.mark_to_fill(pool.name)


def _part(gpus: int, slots: int, of_slots: int) -> int | float:
    """Whole GPUs or a share of one, such that all the slots can be in use at once."""
    slots = min(slots, of_slots)
    if not gpus or gpus * slots >= of_slots:
        return gpus * slots // of_slots
    return max(WHOLE_GPU * slots // ceil(of_slots / gpus), 1) / WHOLE_GPU
