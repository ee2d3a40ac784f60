"""The orderings that placement reads: a job's ready tasks, a pool's jobs, and a pool's nodes."""

from __future__ import annotations

from collections.abc import Iterator
from sys import maxsize
from typing import Any

from sortedcontainers import SortedList

from batchyard.core.state import fair_share
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.indexes import LazyIndex
from batchyard.core.state.state import State
from batchyard.core.state.work import Job, JobRank, SizeClass
from batchyard.model.records import JobState, TaskRecord
from batchyard.model.resources import ONE_GPU, ONE_SLOT, Resources
from batchyard.model.specs.pools import FillType, JobOrder

_ONE_OF_EACH = ONE_SLOT + ONE_GPU
_TIERS = 3


def add_ready(job: Job, task: TaskRecord) -> None:
    size = _size_of(task)
    if size not in job.ready:
        job.ready[size] = SortedList()
    job.ready[size].add(task.key)


def remove_ready(job: Job, task: TaskRecord) -> None:
    size = _size_of(task)
    line = job.ready[size]
    line.remove(task.key)
    if not line:
        del job.ready[size]


def line_of(job: Job, task: TaskRecord) -> SortedList[int]:
    """The ready tasks of this one's size."""
    return job.ready[_size_of(task)]


def _size_of(task: TaskRecord) -> SizeClass:
    limit_class = (task.longest or 0).bit_length()
    if task.gang is None:
        return SizeClass(task.resources, limit_class)
    gang = task.gang
    return SizeClass(task.resources, limit_class, gang.needs, gang.one_per_node, gang.oversubscribes, gang.nodes)


def next_tasks(job: Job) -> list[TaskRecord]:
    """The oldest ready task of each size, oldest first, so that a small task can pass one that does not fit."""
    if job.record.manager is not None and (manager := job.waiting_manager):
        return [manager]
    return [job.tasks[key] for key in sorted(keys[0] for keys in job.ready.values())]


def resources_on(where: Pool | Node, job: Job, task: TaskRecord) -> Resources:
    """An exclusive job manager keeps its node to itself by holding every slot."""
    return task.resources.with_slots(max(task.slots, where.slots)) if is_exclusive(job, task) else task.resources


def is_exclusive(job: Job, task: TaskRecord) -> bool:
    manager = job.spec.job_manager_task if task.key == job.record.manager else None
    return manager is not None and manager.run_exclusive


def is_wide(state: State, asked: Resources) -> bool:
    """Whether one task's end may free too little for it. Even one GPU is that much, where others take shares."""
    return not asked.fits(_ONE_OF_EACH) or (asked.has_gpus and state.gpu_shares > 0)


def needs_dedicated_node(job: Job, task: TaskRecord) -> bool:
    manager = job.spec.job_manager_task if task.key == job.record.manager else None
    return manager is not None and not manager.allow_low_priority_node


def is_at_parallel_limit(job: Job) -> bool:
    return 0 < job.spec.max_parallel_tasks <= len(job.task_orders) - len(job.prefetch)


def rank_job(state: State, job: Job) -> None:
    """Move a job to its place in its pool's queue, or out of the queue if it cannot start a task."""
    has_waiting = bool(job.ready or job.prefetch)
    wants_room = job.record.state is JobState.ACTIVE and has_waiting and not (job.is_held or is_at_parallel_limit(job))
    wants_room = wants_room and not state.is_shut_out(job)
    entry = (job.pool_name, _job_rank(state, job)) if wants_room else None
    _note(state, state.wide_jobs, job, belongs=wants_room and _has_wide_task(state, job))
    # One that only waits counts too, or it would take back the room that it has just given up.
    _note(state, state.preemptible, job, belongs=job.spec.allow_task_preemption and (wants_room or bool(job.placed)))
    if (run := job.spec.run) and run.parent and state.settings.is_cluster:
        _note(state, state.nested, job, belongs=wants_room or bool(job.placed))
    if job.queued_as is not None and (entry is None or entry[0] != job.queued_as[0]):
        for index in _index_of(state, job.queued_as[0]):
            index.discard(job)
    if entry is not None:
        for index in _index_of(state, entry[0]):
            index.touch(job)
    if entry != job.queued_as:
        _move(state, job, entry)


def _move(state: State, job: Job, entry: tuple[str, JobRank] | None) -> None:
    if (was_in := job.queued_as and job.queued_as[0]) != (is_in := entry and entry[0]):
        if is_in is not None:
            fair_share.join(state, job.owner, is_in)
        if was_in is not None:
            fair_share.leave(state, job.owner, was_in)
    if job.queued_as is not None:
        name, rank = job.queued_as
        state.queues[name].remove(rank)
        if not state.queues[name]:
            del state.queues[name]
    job.queued_as = entry
    if entry is not None:
        name, rank = entry
        if name not in state.queues:
            state.queues[name] = SortedList()
            _question_prefetch(state, name)
        state.queues[name].add(rank)


def jobs_of(state: State, pool_name: str, owner: int) -> Iterator[Job]:
    """One user's part of a pool's queue."""
    if queue := state.queues.get(pool_name):
        for rank in queue.irange((owner,), (owner + 1,)):
            yield state.jobs_by_key[rank[-1]]


def jobs_in(state: State, pool_name: str) -> Iterator[Job]:
    """A pool's queue, in the order in which it is served."""
    for owner in fair_share.owners_in(state, pool_name):
        yield from jobs_of(state, pool_name, owner)


def _question_prefetch(state: State, pool_name: str) -> None:
    """A pool has begun to wait, so tasks in others may no longer hand their cores straight on."""
    if state.settings.is_cluster and (waiting := state.pools.get(pool_name)):
        for pool in filter(None, map(state.pools.get, state.queues)):
            for node in pool.prefetching.values():
                if any(other.pool is waiting for other in node.machine.nodes.values()):
                    state.mark_dirty(node)


def _has_wide_task(state: State, job: Job) -> bool:
    """Any pool may keep room for gangs, memory and GPUs. The default pool also does for several slots."""
    for size in job.ready:
        if size.needs or size.resources.has_shared:
            return True
    pool = state.pools.get(job.pool_name)
    if pool is None or not pool.record.is_default:
        return False
    return job.waiting_manager is not None or any(size.resources.slots > 1 for size in job.ready)


def _index_of(state: State, pool_name: str) -> tuple[LazyIndex[Job, Any], ...]:
    pool = state.pools.get(pool_name)
    return pool.queue_index if pool and pool.queue_index else ()


def _note(state: State, index: dict[str, dict[int, Job]], job: Job, *, belongs: bool) -> None:
    if belongs:
        index.setdefault(job.pool_name, {})[job.key] = job
    elif index and job.key in index.get(name := job.pool_name, ()):
        del index[name][job.key]
        if not index[name]:
            del index[name]
        # Room may have been kept for it, or from it.
        state.mark_to_fill(name)


def sure_next_job(state: State, pool: Pool) -> Job | None:
    """The job that gets the next free slot, whichever task ends to free it."""
    queue = state.queues.get(pool.name)
    if not queue or fair_share.is_shared(state, pool.name):
        return None
    takes_turns = len(queue) > 1 and queue[0][1] == queue[1][1] and not _serves_oldest_first(pool)
    return None if takes_turns else state.jobs_by_key[queue[0][-1]]


def _serves_oldest_first(pool: Pool) -> bool:
    return pool.spec.task_scheduling_policy.job_default_order is JobOrder.CREATION_TIME


def _job_rank(state: State, job: Job) -> JobRank:
    pool = state.pools.get(job.pool_name)
    if pool is not None and _serves_oldest_first(pool):
        return (job.owner, -job.spec.priority, 0, 0, job.key)
    return (job.owner, -job.spec.priority, job.record.slot_counts.running, job.last_served, job.key)


def rank_node(node: Node) -> None:
    """Move a node to its place among its pool's vacancies, or out of them if it cannot take a task."""
    node.machine.watchers[node] = None
    # Prefetched tasks there are older than those in the queue, so a free slot waits until they are back.
    free = node.free_slots if node.is_schedulable and not node.prefetch else 0
    rank = None
    if free > 0:
        rank = _tier(node, free), free if packs(node.pool) else -free, bool(node.machine.record.gpus), node.id
    if rank != node.rank:
        if node.rank is not None:
            node.pool.vacancies.remove(node.rank)
        if rank is not None:
            node.pool.vacancies.add(rank)
        node.rank = rank
        if node.pool.vacancies_by_room:
            node.touch()


def _tier(node: Node, free: int) -> int:
    """Work without GPUs goes to machines without any, and last to where it would leave an idle GPU with no core.

    In other pools than the default one, the fill type has the first word, as it does on Azure.
    """
    machine = node.machine
    if not (machine.record.gpus and node.pool.record.is_default):
        return 0
    return 1 if free > len(machine.record.gpus) - len(machine.used_gpus) else 2


def tell_neighbours(state: State, node: Node) -> None:
    """The room on a node has changed, or the time at which it comes free, and so has that of its machine's others."""
    watchers = node.machine.watchers
    if len(watchers) > (node in watchers):
        for other in [other for other in watchers if other is not node]:
            del watchers[other]
            other.pool.stale[other] = None
            if other.prefetch:
                # It may no longer be full.
                state.mark_dirty(other)
            if other.pool.name in state.queues:
                state.mark_to_fill(other.pool.name)


def catch_up(pool: Pool) -> None:
    """Precedes any look at a pool's vacancies or forecasts."""
    for node in pool.stale:
        node.touch()
        rank_node(node)
    pool.stale.clear()


def forget_node(node: Node) -> None:
    pool = node.pool
    node.machine.watchers.pop(node, None)
    pool.stale.pop(node, None)
    if node.rank is not None:
        pool.vacancies.remove(node.rank)
        node.rank = None
    for forecast in pool.forecasts.values():
        forecast.discard(node)
    for vacancies in pool.vacancies_by_room.values():
        vacancies.discard(node)


def nodes_with_room(pool: Pool, slots: int) -> Iterator[Node]:
    """Within each tier: fullest first under pack, emptiest first under spread, and by id among equals."""
    for tier in range(_TIERS if pool.record.is_default else 1):
        low, high = (slots, maxsize) if packs(pool) else (-maxsize, 1 - slots)
        for rank in pool.vacancies.irange((tier, low, False, ""), (tier, high, False, "")):
            yield pool.nodes[rank[-1]]


def packs(pool: Pool) -> bool:
    return pool.spec.task_scheduling_policy.node_fill_type is FillType.PACK
