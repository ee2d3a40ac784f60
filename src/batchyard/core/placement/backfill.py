"""Keeps room for the first waiting gang or wide task of each pool, so that a stream of small tasks cannot starve it.

The first gang is the one of the highest priority, and then the oldest, that would fit if its pool were empty.
It claims the resources that come free soonest. Those go to another task only if that has a higher priority, or
a time limit that ends before the gang can start. Tasks older than the gang get one more turn, so that a stream of
gangs cannot starve them either.

A task that asks for memory or for several GPUs is wide, and so is one that asks for any GPU while others take shares.
The first of those counts like a gang, from when it finds the memory or the GPUs taken. While it lacks only a slot it
needs no claim, and its job takes turns as usual.

The default pool is shared by jobs that take turns, so age does not count there. Room is kept for the job that is first
in the queue, if its next task is wide or needs several slots. A job that runs nothing keeps that room until it starts.

Across pools a claim is on what machines share: memory, GPUs and, in a cluster, cores. There any task may need one, as a
slot can be a whole machine, so room is also kept for a pool's next task while others hold cores that it is owed. Each
other pool gets one more turn for the tasks that it had when the claim's wait began. That is no earlier than the last
start of the claim's job, so a long queue of large tasks cannot shut others out. The earlier of two claims goes first.

All that orders one user's work. Between users, the claim goes to the first by fair share who has use for one, and it
binds those who have used more. A user who waits gains on everyone who runs, so sooner or later it binds them all.

Claims hold no slots and are not stored: they follow from the queue, and are made again after a restart.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from heapq import merge
from itertools import islice
from math import floor

from batchyard.core.placement import binpack, caps, feasibility, forecasts, queue_index, sizing, turns
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.room import Reservation, Room
from batchyard.core.state.work import Job, LeastRequest
from batchyard.core.tasks import preparation
from batchyard.model.records import OrderRecord, TaskRecord
from batchyard.model.resources import Resources, total
from batchyard.model.times import UNLIMITED, Instant

# A plan may look at every node, so a larger pool looks for a better one less often.
_NODES_PER_RECONCILE = 64
# Behind so many users who would take the next slot, nobody makes a new claim yet.
_MOST_AHEAD = 3


@dataclass(slots=True)
class Unreserved:
    """The capacity that the reservations leave for one task."""

    job: Job
    binding: list[Reservation]
    # Those that it would delay even on a node where it can start at once.
    firm: list[Reservation]

    def on(self, node: Node) -> Resources:
        free, withheld = node.free, list[Fraction | int]()
        for reservation in self.firm if not self.binding or preparation.is_done(self.job, node) else self.binding:
            if shared := reservation.claim.shared.get(node.machine):
                free -= shared
            if slots := _withheld(reservation, node) if node in reservation.claim.slots else reservation.slots_on(node):
                withheld.append(slots)
        return free.with_slots(floor(node.spare - sum(withheld))) if withheld else free


def unreserved(state: State, job: Job, task: TaskRecord) -> Unreserved:
    if not state.reservations:
        return Unreserved(job, [], [])
    binding = [
        reservation
        for name, reservation in state.reservations.items()
        if _competes(reservation, name, job, task) and _binds(state, reservation, job, task)
    ]
    if task.longest is None:
        return Unreserved(job, binding, binding)
    end = state.now + task.longest
    return Unreserved(job, binding, [claim for claim in binding if not end <= starts_by(state, claim) < UNLIMITED])


def note_placement(state: State, job: Job, task: TaskRecord) -> None:
    for name, reservation in state.reservations.items():
        is_older = task.key <= reservation.since
        if name == job.pool_name:
            is_older = task.gang is None and task.key < reservation.task.key
        if is_older and job.owner == reservation.job.owner and _competes(reservation, name, job, task):
            reservation.yielded.setdefault(job.pool_name, state.now)


def barred_to(state: State, pool: Pool, owner: int, priority: int) -> list[Reservation]:
    """Other pools' claims on cores that bind all a user's jobs here up to a priority, unless they have managers."""
    own = state.reservations.get(pool.name)

    def binds(kept: Reservation) -> bool:
        if kept.job.owner != owner:
            return fair_share.may_reserve_against(state, kept.job.owner, owner)
        if priority > kept.job.spec.priority or (own and _is_earlier(own, kept)):
            return False
        return priority < kept.job.spec.priority or not kept.lets_pass(pool.name, state.now)

    others = (kept for kept in state.reservations.values() if kept.cores and kept is not own)
    return [kept for kept in others if binds(kept) and starts_by(state, kept) == UNLIMITED]


def hopeful_owners(state: State, pool: Pool, any_job: Job) -> set[int]:
    """The users who may find room in a pool, in one look for all of them."""
    claims = list(state.reservations.values())
    starts = [start for claim in claims if (start := starts_by(state, claim)) < UNLIMITED]
    return queue_index.hopeful_owners(state, pool, Unreserved(any_job, claims, claims).on, max(starts, default=0))


def withheld_slots(reservation: Reservation) -> dict[Node, int]:
    if not reservation.nodes[0].pool.record.is_default:
        return reservation.claim.slots
    return {node: _withheld(reservation, node) for node in reservation.claim.slots}


def _withheld(reservation: Reservation, node: Node) -> int:
    """Of a machine's cores, those are not withheld that will be left over whichever tasks end to make the room."""
    claimed = reservation.claim.slots.get(node, 0)
    missing = claimed - node.free_slots
    if missing <= 0 or not node.pool.record.is_default or node.is_crowded:
        return claimed
    # Bit N is set if some of the node's tasks hold N slots together.
    sums = 1
    for order in node.orders.values():
        sums |= sums << (0 if order.prefetch else order.slots)
    enough = sums >> missing
    left_over = (enough & -enough).bit_length() - 1
    return max(node.free_slots - left_over, 0)


def reconcile_before_fill(state: State, pool_name: str) -> None:
    """A task that has only now come to wait in another pool may have a better claim on what the machine shares."""
    if state.wide_jobs or state.reservations or state.busy_pools:
        for name in [pool_name, *(name for name in state.pools_to_fill if name not in state.reservations)]:
            reconcile(state, name)


def reconcile(state: State, pool_name: str) -> None:
    pool, before = state.pools.get(pool_name), state.reservations.get(pool_name)
    if before is None and pool_name not in state.wide_jobs and not state.has_rivals(pool_name):
        return
    after = None
    if pool is not None:
        queues.catch_up(pool)
        after = _choose_among_users(state, pool, before)
    if after is None:
        state.reservations.pop(pool_name, None)
    else:
        state.reservations[pool_name] = after
    if len(state.queues) == (pool_name in state.queues):
        return
    # Claims on what machines share bind other pools, which must look again whenever those may let more through.
    terms = before and before.terms
    if after is not None and (after.claim.shared or after.cores):
        after.terms = after.job.spec.priority, starts_by(state, after)
    if before is not None and (before.claim.shared or before.cores) and (after is not before or before.terms != terms):
        state.mark_all_to_fill()


def starts_by(state: State, reservation: Reservation) -> Instant:
    return forecasts.when_free(state, reservation.claim)


def _competes(reservation: Reservation, pool_name: str, job: Job, task: TaskRecord) -> bool:
    """Across pools, only for what their machines share."""
    return pool_name == job.pool_name or bool(reservation.cores or (reservation.claim.shared and task.resources.shared))


def _binds(state: State, reservation: Reservation, job: Job, task: TaskRecord) -> bool:
    is_other_pool = job.pool_name != reservation.job.pool_name
    # A manager keeps its slots until its tasks have run, so to hold those back could be a deadlock.
    manager = job.placed.get(job.record.manager or 0)
    if is_other_pool and manager and state.nodes[manager.node_id].machine in reservation.cores:
        return False
    if job.owner != reservation.job.owner:
        if manager and _is_in_the_way(state.nodes[manager.node_id], manager, reservation):
            return False
        return fair_share.may_reserve_against(state, reservation.job.owner, job.owner)
    if job.spec.priority != reservation.job.spec.priority:
        return job.spec.priority < reservation.job.spec.priority
    if task is reservation.task:
        return False
    if is_other_pool:
        # Two that keep room in different pools would otherwise wait for each other for ever.
        own = state.reservations.get(job.pool_name)
        if own is not None and own.task is task and _is_earlier(own, reservation):
            return False
        return task.key > reservation.since or not reservation.lets_pass(job.pool_name, state.now)
    if reservation.nodes[0].pool.record.is_default:
        return job is reservation.job or manager is None
    return task.key > reservation.task.key or not (task.gang or reservation.lets_pass(job.pool_name, state.now))


def _is_in_the_way(node: Node, order: OrderRecord, reservation: Reservation) -> bool:
    return node in reservation.claim.slots or (order.resources.has_shared and node.machine in reservation.claim.shared)


def _is_earlier(one: Reservation, other: Reservation) -> bool:
    return (one.since, one.task.key) < (other.since, other.task.key)


def _choose_among_users(state: State, pool: Pool, before: Reservation | None) -> Reservation | None:
    choose, ahead = _choose_by_turn if pool.record.is_default else _choose, 0
    for owner in list(fair_share.owners_in(state, pool.name)):
        own = before if before is not None and before.job.owner == owner else None
        if ahead == _MOST_AHEAD and own is None:
            continue
        if plan := choose(state, pool, owner, own):
            return plan
        if ahead < _MOST_AHEAD and fair_share.is_shared(state, pool.name):
            ahead += any(
                task.gang is None and task.slots == 1 and _lacks_only_a_slot(state, pool, job, task)
                for job, task in islice(_turns(state, pool, owner), 1)
            )
    return None


def _choose(state: State, pool: Pool, owner: int, before: Reservation | None) -> Reservation | None:
    kept = _choose_by_age(state, pool, owner, before)
    if state.has_rivals(pool.name):
        for job, task in _turns(state, pool, owner):
            if kept is not None and job.spec.priority <= kept.job.spec.priority:
                break
            if task.gang is None and (nodes := _shortlist(state, pool, job, task)):
                return _plan(state, pool, job, task) if _is_crowded_out(state, job, task, nodes) else kept
    return kept


def _choose_by_age(state: State, pool: Pool, owner: int, before: Reservation | None) -> Reservation | None:
    if before is not None and not (_still_waits(state, pool, before) and _still_stands(state, pool, before)):
        before = None
    # A task keeps its claim even when no share is left to make it wide.
    holders = [(before.job, before.task)] if before is not None and before.task.gang is None else []
    waiting = queue_index.waiting_gangs(state, pool, owner), holders, _first_blocked_task(state, pool, owner, before)
    for job, task in merge(*waiting, key=lambda each: (-each[0].spec.priority, each[1].key)):
        if before is not None and before.task is task:
            return _improve(state, pool, before)
        if plan := _plan(state, pool, job, task):
            return plan
    return None


def _first_blocked_task(
    state: State, pool: Pool, owner: int, before: Reservation | None
) -> Iterator[tuple[Job, TaskRecord]]:
    """The first wide task that some node could take, unless it lacks only a slot. The others' turn will come."""
    for job, task in queue_index.waiting_wide_tasks(state, pool, owner):
        if before is not None and before.task is task:
            return
        asked = task.resources
        nodes = _shortlist(state, pool, job, task)
        if any(asked.fits(node.capacity) for node in nodes):
            if asked.slots > 1 or not any(asked.shared.fits(node.machine.free) for node in nodes):
                yield job, task
            return


def _choose_by_turn(state: State, pool: Pool, owner: int, before: Reservation | None) -> Reservation | None:
    if before is not None and not (_still_waits(state, pool, before) and _still_stands(state, pool, before)):
        before = None
    holder = before if before is not None and not before.job.record.slot_counts.running else None
    for job, task in _turns(state, pool, owner):
        if holder is not None and job.spec.priority <= holder.job.spec.priority:
            break
        if before is not None and before.task is task:
            return _improve(state, pool, before)
        if sizing.is_wide(state, sizing.request_of(state, pool, job, task)):
            if plan := _plan(state, pool, job, task):
                return plan
        elif state.has_rivals(pool.name) and _is_crowded_out(state, job, task, _shortlist(state, pool, job, task)):
            return _plan(state, pool, job, task)
        elif _lacks_only_a_slot(state, pool, job, task):
            break
    return holder and _improve(state, pool, holder)


def _turns(state: State, pool: Pool, owner: int) -> Iterator[tuple[Job, TaskRecord]]:
    if caps.rule_out(state, owner, LeastRequest(1)):
        return
    for job in queues.jobs_of(state, pool.name, owner):
        for task in queues.next_tasks(job):
            if caps.allow(state, pool, job, task):
                yield job, task


def _shortlist(state: State, pool: Pool, job: Job, task: TaskRecord) -> list[Node]:
    return forecasts.shortlist(state, pool, job, task, sizing.request_of(state, pool, job, task))


def _is_crowded_out(state: State, job: Job, task: TaskRecord, nodes: list[Node]) -> bool:
    """Whether it fits none of these nodes, and other pools hold cores there that it is owed."""
    asked = [(node, queues.resources_on(node, job, task)) for node in nodes]
    if any(each.fits(node.free) for node, each in asked):
        return False
    return any(each.slots > node.spare and turns.is_owed_cores(state, job, node, each.slots) for node, each in asked)


def _lacks_only_a_slot(state: State, pool: Pool, job: Job, task: TaskRecord) -> bool:
    if shared := task.resources.shared:
        return any(shared.fits(node.machine.free) for node in _shortlist(state, pool, job, task))
    return any(feasibility.eligible_nodes(state, job, task, pool.nodes.values()))


def _still_waits(state: State, pool: Pool, reservation: Reservation) -> bool:
    job = reservation.job
    is_queued = job.queued_as is not None and job.queued_as[0] == pool.name
    is_next = is_queued and any(task is reservation.task for task in queues.next_tasks(job))
    return is_next and caps.allow(state, pool, job, reservation.task)


def _still_stands(state: State, pool: Pool, reservation: Reservation) -> bool:
    if sizing.request_of(state, pool, reservation.job, reservation.task).needs != reservation.request.needs:
        return False
    nodes = feasibility.eligible_nodes(state, reservation.job, reservation.task, reservation.claim.slots)
    return Room.of_empty(nodes).holds(reservation.claim)


def _improve(state: State, pool: Pool, present: Reservation) -> Reservation:
    """Claims move only to a plan that is strictly better; else they could wander for ever, and never fill."""
    present.times_reconciled += 1
    if present.times_reconciled % (len(pool.nodes) // _NODES_PER_RECONCILE + 1):
        return present
    rival = _plan(state, pool, present.job, present.task)
    if rival is None or _distance(state, rival) >= _distance(state, present):
        return present
    rival.since, rival.yielded = present.since, present.yielded
    return rival


def _distance(state: State, reservation: Reservation) -> tuple[Instant, tuple[float, ...]]:
    claim = reservation.claim
    shared = total(part.beyond(machine.free) for machine, part in claim.shared.items())
    slots = sum(max(count - node.free_slots, 0) for node, count in claim.slots.items())
    return starts_by(state, reservation), shared.with_slots(slots).scarcest_first


def _plan(state: State, pool: Pool, job: Job, task: TaskRecord) -> Reservation | None:
    request, asked = sizing.request_of(state, pool, job, task), task.resources
    if sum(need.count * need.slots for need in request.needs) > len(pool.nodes) * pool.slots:
        return None
    nodes = forecasts.shortlist(state, pool, job, task, request)
    forecast = forecasts.Forecast(state, nodes)
    free_now = {node: forecasts.head_start(node, asked) for node in nodes}

    @cache
    def fit_at(time: Instant) -> list[Node] | None:
        room = forecast.at(time)
        return binpack.fit(request, room, lambda node, left: room.slots[node] - left - free_now[node])

    if fit_at(UNLIMITED) is None:
        return None
    times = forecast.times
    chosen = fit_at(times[bisect_left(times[:-1], True, key=lambda time: fit_at(time) is not None)])
    assert chosen is not None
    cores = {node.machine: node for node in chosen} if state.settings.is_cluster else {}
    since = max(task.key, job.last_served)
    return Reservation(job, task, request, chosen, binpack.room_taken(request, chosen), since, cores)
