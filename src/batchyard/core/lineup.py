"""The queued jobs' next tasks, lined up by shape, so that one look can rule out any number of jobs."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from math import isqrt

from sortedcontainers import SortedList

from batchyard.core import queues
from batchyard.core.entities import Job, JobRank, Node, Pool, Reservation, Shape
from batchyard.core.indexes import LazyIndex
from batchyard.core.state import State
from batchyard.model.records import TaskRecord
from batchyard.model.times import UNLIMITED, Instant


def waiting_gangs(state: State, pool: Pool) -> Iterator[tuple[Job, TaskRecord]]:
    """Highest priority first, and then oldest first."""
    lines = [line for shape, line in _by_age(state, pool).items() if shape.members]
    for _, task, job_key in merge(*lines):
        job = state.jobs_by_key[job_key]
        yield job, job.tasks[task]


def next_hopeful(state: State, pool: Pool, first: JobRank, kept_until: Instant) -> JobRank | None:
    """The first job in the queue, from this one on, that cannot be ruled out for the room that is free."""
    if pool.by_rank is None:
        pool.by_rank = LazyIndex(_queued(state, pool), _entries_by_rank)
    kept, hopefuls = state.reservations.get(pool.name), []
    for shape, line in pool.by_rank.lines().items():
        rank = next(line.irange(first), None)
        if rank is None or (shape is not None and not _has_room(pool, shape, {})):
            continue
        if shape is None or kept is None or -rank[0] > kept.job.spec.priority:
            hopefuls.append(rank)
            continue
        may_fill_in = state.now + shape.least_limit <= kept_until < UNLIMITED
        if may_fill_in or _has_room(pool, shape, kept.slots):
            hopefuls.append(rank)
        elif shape.members or kept.yielded in (None, state.now):
            hopefuls += _not_behind(state, _by_age(state, pool)[shape], kept, rank)
    return min(hopefuls, default=None)


def _not_behind(
    state: State, line: "SortedList[tuple[int, int, int]]", kept: Reservation, first: JobRank
) -> list[JobRank]:
    """The jobs whose task is no younger than the gang. If they are many, the queue soon leads to one anyway."""
    priority, many = -kept.job.spec.priority, isqrt(len(line)) + 1
    elders = list(islice(line.irange((priority, 0, 0), (priority, kept.task.key + 1, 0)), many))
    if len(elders) == many:
        return [first]
    places = (state.jobs_by_key[job].queued_as for _, _, job in elders)
    return [place[1] for place in places if place is not None and place[1] >= first]


def _has_room(pool: Pool, shape: Shape, claimed: dict[Node, int]) -> bool:
    missing = shape.members or 1
    for node in queues.nodes_with_room(pool, shape.slots):
        places = max(node.free_slots - claimed.get(node, 0), 0) // shape.slots
        missing -= min(places, 1) if shape.one_per_node else places
        if missing <= 0:
            return True
    return False


def _by_age(state: State, pool: Pool) -> "dict[Shape, SortedList[tuple[int, int, int]]]":
    if pool.by_age is None:
        pool.by_age = LazyIndex(_queued(state, pool), _entries_by_age)
    return pool.by_age.lines()


def _queued(state: State, pool: Pool) -> list[Job]:
    return [state.jobs_by_key[rank[-1]] for rank in state.queues.get(pool.name, ())]


def _entries_by_age(job: Job) -> list[tuple[Shape, tuple[int, int, int]]]:
    return [(_shape(task), (-job.spec.priority, task.key, job.key)) for task in queues.next_tasks(job)]


def _entries_by_rank(job: Job) -> list[tuple[Shape | None, JobRank]]:
    """A job with tasks on standby may hold up those behind it, so it is in a line that is never ruled out."""
    assert job.queued_as is not None
    rank = job.queued_as[1]
    return [(None, rank)] if job.standby else [(_shape(task), rank) for task in queues.next_tasks(job)]


def _shape(task: TaskRecord) -> Shape:
    least_limit = UNLIMITED if task.longest is None else (1 << task.longest.bit_length()) // 2
    if (gang := task.gang) is None:
        return Shape(task.slots, least_limit)
    slots, members = min(need.slots for need in gang.needs), sum(need.count for need in gang.needs)
    return Shape(slots, least_limit, members, gang.one_per_node)
