"""The queued jobs, indexed by the least that their next tasks ask for, so that one look can rule out many."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import chain, islice
from math import isqrt

from batchyard.core.placement import caps, vacancies
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Node, Pool, QueueIndex
from batchyard.core.state.indexes import LazyIndex
from batchyard.core.state.room import Reservation
from batchyard.core.state.work import Job, JobRank, LeastRequest
from batchyard.model.records import TaskRecord
from batchyard.model.resources import Resources
from batchyard.model.times import UNLIMITED, Instant


def waiting_gangs(state: State, pool: Pool, owner: int) -> Iterator[tuple[Job, TaskRecord]]:
    """Those that the owner's caps allow. Highest priority first, and then oldest first."""
    return _by_age(state, pool, owner, lambda least: least.members > 0)


def waiting_wide_tasks(state: State, pool: Pool, owner: int) -> Iterator[tuple[Job, TaskRecord]]:
    """Likewise the ordinary tasks that smaller ones could keep from their memory or GPUs."""
    return _by_age(state, pool, owner, lambda least: queues.is_wide(state, least.shared))


def _by_age(
    state: State, pool: Pool, owner: int, wanted: Callable[[LeastRequest], bool]
) -> Iterator[tuple[Job, TaskRecord]]:
    lines = [
        line.irange((owner,), (owner + 1,))
        for least, line in _index_of(state, pool).by_age.lines().items()
        if wanted(least) and not caps.rule_out(state, owner, least)
    ]
    for *_, task, job_key in merge(*lines):
        job = state.jobs_by_key[job_key]
        if caps.allow(state, pool, job, job.tasks[task]):
            yield job, job.tasks[task]


def hopeful_owners(state: State, pool: Pool, unclaimed: Callable[[Node], Resources], kept_until: Instant) -> set[int]:
    """The users who cannot be ruled out for the room that is free.

    `unclaimed` is what all reservations together leave. None whose start is known starts after `kept_until`.
    """
    index, hopeful, behind_claims = _index_of(state, pool), set[int](), set[int]()
    for least, line in index.by_rank.lines().items():
        if least is not None and not _has_room(state, pool, least, [], {}):
            continue
        owners = {rank[0] for rank in line}
        if least is None or not state.reservations or _has_room_in(state, pool, least, unclaimed):
            hopeful |= owners
            continue
        behind_claims |= owners
        if (gap := kept_until - state.now) >= 0:
            hopeful.update(owner for owner, longest, _ in index.by_limit.lines()[least] if longest <= gap)
    for kept in state.reservations.values():
        hopeful |= fair_share.not_bound_by(state, kept.job.owner, behind_claims)
    return hopeful


def next_hopeful(
    state: State, pool: Pool, first: JobRank, barred: list[Reservation], claimed: dict[Node, int], kept_until: Instant
) -> JobRank | None:
    """The first of its owner's jobs, from this one on, that cannot be ruled out for the room that is free.

    `barred` is what other pools keep from all these jobs, and `claimed` what this pool keeps from some.
    """
    kept, owner, hopefuls = state.reservations.get(pool.name), first[0], []
    if kept and kept.job.owner != owner and not fair_share.may_reserve_against(state, kept.job.owner, owner):
        kept = None
    for least, line in _index_of(state, pool).by_rank.lines().items():
        rank = next(line.irange(first, (owner + 1,)), None)
        if rank is None:
            continue
        if least is not None and (caps.rule_out(state, owner, least) or not _has_room(state, pool, least, barred, {})):
            continue
        if (
            least is None
            or kept is None
            or (owner == kept.job.owner and -rank[1] > kept.job.spec.priority)
            or _has_room(state, pool, least, barred, claimed)
        ):
            hopefuls.append(rank)
            continue
        many = isqrt(len(line)) + 1
        exempt = list(islice(_exempt(state, _index_of(state, pool), owner, least, kept, kept_until), many))
        # Where there are many, the queue soon leads to one anyway.
        hopefuls += [rank] if len(exempt) == many else [other for other in exempt if other >= first]
    return min(hopefuls, default=None)


def _exempt(
    state: State, index: QueueIndex, owner: int, least: LeastRequest, kept: Reservation, kept_until: Instant
) -> Iterator[JobRank]:
    """The jobs that may take kept room without a higher priority: its own, or their task is older or ends in time."""
    entries: Iterable[tuple[int, ...]] = ()
    is_own = owner == kept.job.owner
    if is_own and (least.members or kept.lets_pass(kept.job.pool_name, state.now)):
        priority = -kept.job.spec.priority
        entries = index.by_age.lines()[least].irange((owner, priority), (owner, priority, kept.task.key + 1))
    elif is_own and kept.task.gang is None and kept.job.queued_as is not None:
        entries = [(kept.job.key,)]
    if kept_until < UNLIMITED:
        entries = chain(
            entries,
            index.by_limit.lines()[least].irange(
                (owner,),
                (
                    owner,
                    kept_until - state.now + 1,
                ),
            ),
        )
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


def _has_room_in(state: State, pool: Pool, least: LeastRequest, room: Callable[[Node], Resources]) -> bool:
    missing, asked = least.members or 1, least.shared.with_slots(least.slots)
    for node in vacancies.nodes_for(state, pool, asked):
        if asked.fits(left := room(node)) and (missing := missing - left.slots // least.slots) <= 0:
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


def _entries_by_limit(job: Job) -> list[tuple[LeastRequest, tuple[int, ...]]]:
    tasks = queues.next_tasks(job)
    return [
        (_least_request(task), (job.owner, UNLIMITED if task.longest is None else task.longest, job.key))
        for task in tasks
    ]


def _entries_by_age(job: Job) -> list[tuple[LeastRequest, tuple[int, ...]]]:
    return [
        (_least_request(task), (job.owner, -job.spec.priority, task.key, job.key)) for task in queues.next_tasks(job)
    ]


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
