"""Keeps what each user holds, across all pools, within their caps.

A task that a cap holds back is passed over and reserves nothing. If it is its owner's next in the pool, their other
tasks there take no more of that resource, or a stream of small ones would keep the cap full for ever.
"""

from collections.abc import Iterable
from functools import reduce
from sys import maxsize
from typing import NamedTuple

from batchyard.core.placement import binpack, feasibility, sizing
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Pool
from batchyard.core.state.meters import Amounts
from batchyard.core.state.room import Room
from batchyard.core.state.work import Job, LeastRequest
from batchyard.model.records import OrderRecord, TaskRecord
from batchyard.model.resources import WHOLE_GPU


class Excess(NamedTuple):
    """A task that would take its owner past a cap."""

    job: Job
    task: TaskRecord
    # A place in `Amounts`.
    resource: int
    asked: float
    cap: float


def allow(state: State, pool: Pool, job: Job, task: TaskRecord) -> bool:
    return check(state, pool, job, task) is None


def check(state: State, pool: Pool, job: Job, task: TaskRecord) -> Excess | None:
    """What holds the task back: its own excess, or that of its owner's task that goes first."""
    if (caps := fair_share.caps_of(state, job.owner)) is None:
        return None
    asked = _asked(state, pool, job, task)
    if own := _excesses(state, job, task, asked, caps):
        return max(own, key=lambda each: each.asked > each.cap)
    # A manager or a parent holds its part of the cap until these have run.
    if job.record.manager in job.placed or (job.spec.run and job.spec.run.parent):
        return None
    first = next(queues.jobs_of(state, pool.name, job.owner), job)
    if not (tasks := queues.next_tasks(first)) or (head := tasks[0]) is task:
        return None
    ahead = _excesses(state, first, head, _asked(state, pool, first, head), caps)
    rival = next((each for each in ahead if asked[each.resource]), None)
    if rival is None or any(each.asked > each.cap for each in ahead):
        return None
    empty = Room.of_empty(feasibility.eligible_nodes(state, first, head, pool.nodes.values()))
    return rival if binpack.fit(sizing.request_of(state, pool, first, head), empty) else None


def room_for(state: State, pool: Pool, job: Job, task: TaskRecord) -> int:
    """How many tasks like this one the caps would let start now."""
    if (caps := fair_share.caps_of(state, job.owner)) is None:
        return maxsize
    if not allow(state, pool, job, task):
        return 0
    each = zip(_asked(state, pool, job, task), state.meters.of(job.owner).held, caps, strict=True)
    return int(min([maxsize, *((cap - held) / asked for asked, held, cap in each if asked)]))


def allow_beside(state: State, pool: Pool, job: Job, task: TaskRecord, orders: Iterable[OrderRecord]) -> bool:
    """Whether the caps would let the task start if its owner held only what they hold through these."""
    if (caps := fair_share.caps_of(state, job.owner)) is None:
        return True
    held = reduce(Amounts.plus, (Amounts.held_by(each) for each in orders if each.owner == job.owner), Amounts())
    each = zip(_asked(state, pool, job, task), held, caps, strict=True)
    return all(not asked or asked + taken <= cap for asked, taken, cap in each)


def rule_out(state: State, owner: int, least: LeastRequest) -> bool:
    """Whether nothing at all is left of something that such tasks need."""
    if (caps := fair_share.caps_of(state, owner)) is None:
        return False
    needs = True, least.shared.memory, least.shared.has_gpus
    return any(need and held >= cap for need, held, cap in zip(needs, state.meters.of(owner).held, caps, strict=True))


def _excesses(state: State, job: Job, task: TaskRecord, asked: Amounts, caps: Amounts) -> list[Excess]:
    held = state.meters.of(job.owner).held
    return [
        Excess(job, task, resource, amount, caps[resource])
        for resource, amount in enumerate(asked)
        if amount and held[resource] + amount > caps[resource]
    ]


def _asked(state: State, pool: Pool, job: Job, task: TaskRecord) -> Amounts:
    """Where a slot is a part of a machine, the task counts as on the largest, so it is within the cap on any."""
    slots = sum(need.count * need.slots for need in sizing.request_of(state, pool, job, task).needs)
    millicores = 1000 * slots
    if state.settings.is_cluster and not pool.record.is_default and state.users[job.owner].max_cores is not None:
        millicores = max((state.millicores_for(node, slots) for node in pool.nodes.values()), default=0)
    return Amounts(millicores, task.resources.memory, round(WHOLE_GPU * task.resources.gpu_count))
