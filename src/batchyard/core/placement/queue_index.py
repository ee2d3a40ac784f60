"""The queued jobs, indexed by the least that their next tasks ask for, so that one look can rule out many."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import chain, islice
from math import isqrt

from batchyard.core.placement import vacancies
from batchyard.core.state import State, queues
from batchyard.core.state.entities import Job, JobRank, LeastRequest, Node, Pool, QueueIndex
from batchyard.core.state.indexes import LazyIndex
from batchyard.core.state.room import Reservation
from batchyard.model.records import TaskRecord
from batchyard.model.resources import Resources
from batchyard.model.times import UNLIMITED, Instant


def waiting_gangs(state: State, pool: Pool) -> Iterator[tuple[Job, TaskRecord]]:
    """Highest priority first, and then oldest first."""
    return _by_age(state, pool, lambda least: least.members > 0)


def waiting_wide_tasks(state: State, pool: Pool) -> Iterator[tuple[Job, TaskRecord]]:
    """Likewise the ordinary tasks that smaller ones could keep from their memory or GPUs."""
    return _by_age(state, pool, lambda least: queues.is_wide(state, least.shared))


def _by_age(state: State, pool: Pool, wanted: Callable[[LeastRequest], bool]) -> Iterator[tuple[Job, TaskRecord]]:
    lines = [line for least, line in _index_of(state, pool).by_age.lines().items() if wanted(least)]
    for _, task, job_key in merge(*lines):
        job = state.jobs_by_key[job_key]
        yield job, job.tasks[task]


def next_hopeful(
    state: State, pool: Pool, first: JobRank, barred: list[Reservation], claimed: dict[Node, int], kept_until: Instant
) -> JobRank | None:
    """The first job in the queue, from this one on, that cannot be ruled out for the room that is free.

    `barred` is what other pools keep from all these jobs, and `claimed` what this pool keeps from some.
    """
    kept, hopefuls = state.reservations.get(pool.name), []
    for least, line in _index_of(state, pool).by_rank.lines().items():
        rank = next(line.irange(first), None)
        if rank is None or (least is not None and not _has_room(state, pool, least, barred, {})):
            continue
        if (
            least is None
            or kept is None
            or -rank[0] > kept.job.spec.priority
            or _has_room(state, pool, least, barred, claimed)
        ):
            hopefuls.append(rank)
            continue
        many = isqrt(len(line)) + 1
        exempt = list(islice(_exempt(state, _index_of(state, pool), least, kept, kept_until), many))
        # Where there are many, the queue soon leads to one anyway.
        hopefuls += [rank] if len(exempt) == many else [other for other in exempt if other >= first]
    return min(hopefuls, default=None)


def _exempt(
    state: State, index: QueueIndex, least: LeastRequest, kept: Reservation, kept_until: Instant
) -> Iterator[JobRank]:
    """The jobs that may take kept room without a higher priority: its own, or their task is older or ends in time."""
    entries: Iterable[tuple[int, ...]] = ()
    if least.members or kept.lets_pass(kept.job.pool_name, state.now):
        priority = -kept.job.spec.priority
        entries = index.by_age.lines()[least].irange((priority,), (priority, kept.task.key + 1))
    elif kept.task.gang is None and kept.job.queued_as is not None:
        entries = [(kept.job.key,)]
    if kept_until < UNLIMITED:
        entries = chain(entries, index.by_limit.lines()[least].irange(None, (kept_until - state.now + 1,)))
    return (_rank(state.jobs_by_key[entry[-1]]) for entry in entries)


def _has_room(
    state: State, pool: Pool, least: LeastRequest, barred: list[Reservation], claimed: dict[Node, int]
) -> bool:
    missing = least.members or 1
    for node in vacancies.nodes_for(state, pool, least.shared.with_slots(least.slots)):
        spare = node.spare - sum(kept.slots_on(node) for kept in barred) if barred else node.spare
        places = max(spare - claimed.get(node, 0), 0) // least.slots
        missing -= min(places, 1) if least.one_per_node else places
        if missing <= 0:
            return True
    return False


def _index_of(state: State, pool: Pool) -> QueueIndex:
    if pool.queue_index is None:
        jobs = [state.jobs_by_key[rank[-1]] for rank in state.queues.get(pool.name, ())]
        pool.queue_index = QueueIndex(
            LazyIndex(jobs, _entries_by_rank), LazyIndex(jobs, _entries_by_age), LazyIndex(jobs, _entries_by_limit)
        )
    return pool.queue_index


def _rank(job: Job) -> JobRank:
    assert job.queued_as is not None
    return job.queued_as[1]


def _entries_by_limit(job: Job) -> list[tuple[LeastRequest, tuple[int, int]]]:
    tasks = queues.next_tasks(job)
    return [(_least_request(task), (UNLIMITED if task.longest is None else task.longest, job.key)) for task in tasks]


def _entries_by_age(job: Job) -> list[tuple[LeastRequest, tuple[int, int, int]]]:
    return [(_least_request(task), (-job.spec.priority, task.key, job.key)) for task in queues.next_tasks(job)]


def _entries_by_rank(job: Job) -> list[tuple[LeastRequest | None, JobRank]]:
    """The line None is never ruled out. Prefetched tasks may hold up other jobs, and a manager's may take kept room."""
    rank = _rank(job)
    is_special = job.prefetch or job.record.manager in job.placed
    return [(None, rank)] if is_special else [(_least_request(task), rank) for task in queues.next_tasks(job)]


def _least_request(task: TaskRecord) -> LeastRequest:
    if (gang := task.gang) is None:
        memory = task.memory and 1 << task.memory.bit_length() - 1
        return LeastRequest(task.slots, shared=Resources.of(0, memory, task.gpus))
    if gang.oversubscribes:
        return LeastRequest(1, 1)
    return LeastRequest(min(need.slots for need in gang.needs), gang.size, gang.one_per_node)
