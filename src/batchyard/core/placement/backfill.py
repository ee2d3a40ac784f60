"""Keeps room for the first waiting gang of each pool, so that a stream of small tasks cannot starve it.

The first gang is the one of the highest priority, and then the oldest, that would fit if its pool were empty.
It claims the slots and GPUs that come free soonest. Those go to another task only if that has a higher priority, or
a time limit that ends before the gang can start. Tasks older than the gang get one more turn, so that a stream of
gangs cannot starve them either.

The default pool is shared by jobs that take turns, so age does not count there. Room is kept for the job that is first
in the queue, if its next task needs several slots or GPUs. A job that runs nothing keeps that room until it starts.

Claims hold no slots and are not stored: they follow from the queue, and are made again after a restart.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from batchyard.core.placement import binpack, forecasts, queue_index, sizing
from batchyard.core.placement.binpack import Space
from batchyard.core.state import State, queues
from batchyard.core.state.entities import Job, Node, Pool, Reservation
from batchyard.core.tasks import preparation
from batchyard.model.records import TaskRecord
from batchyard.model.times import UNLIMITED, Instant

# A plan may look at every node, so a larger pool looks for a better one less often.
_NODES_PER_RECONCILE = 64


@dataclass(slots=True)
class Allowance:
    """What the reservations leave for one task."""

    job: Job
    binding: list[Reservation]
    # Those that it would delay even on a node where it can start at once.
    firm: list[Reservation]

    def slots(self, node: Node) -> int:
        if not self.binding:
            return node.free_slots
        return node.free_slots - sum(_withheld(reservation, node) for reservation in self._on(node))

    def gpus(self, node: Node) -> int:
        claimed = sum(reservation.gpus.get(node.machine, 0) for reservation in self._on(node))
        return max(len(node.machine.free_gpus) - claimed, 0)

    def _on(self, node: Node) -> list[Reservation]:
        return self.firm if not self.binding or preparation.is_done(self.job, node) else self.binding


def allowance(state: State, job: Job, task: TaskRecord) -> Allowance:
    if not state.reservations:
        return Allowance(job, [], [])
    binding = [
        reservation
        for name, reservation in state.reservations.items()
        if (name == job.pool_name or (task.gpus and reservation.gpus)) and _binds(state, reservation, job, task)
    ]
    if task.longest is None:
        return Allowance(job, binding, binding)
    end = state.now + task.longest
    return Allowance(job, binding, [claim for claim in binding if not end <= starts_by(state, claim) < UNLIMITED])


def note_placement(state: State, job: Job, task: TaskRecord) -> None:
    for name, reservation in state.reservations.items():
        competes = name == job.pool_name or (task.gpus and reservation.gpus)
        if competes and reservation.yielded is None and task.key < reservation.task.key:
            reservation.yielded = state.now


def withheld_slots(reservation: Reservation) -> dict[Node, int]:
    if not reservation.nodes[0].pool.record.is_default:
        return reservation.slots
    return {node: _withheld(reservation, node) for node in reservation.slots}


def _withheld(reservation: Reservation, node: Node) -> int:
    """Of a machine's cores, those are not withheld that will be left over whichever tasks end to make the room."""
    claimed = reservation.slots.get(node, 0)
    missing = claimed - node.free_slots
    if missing <= 0 or not node.pool.record.is_default:
        return claimed
    # Bit N is set if some of the node's tasks hold N slots together.
    sums = 1
    for order in node.orders.values():
        sums |= sums << (0 if order.prefetch else order.slots)
    enough = sums >> missing
    left_over = (enough & -enough).bit_length() - 1
    return max(node.free_slots - left_over, 0)


def reconcile(state: State, pool_name: str) -> None:
    pool, before = state.pools.get(pool_name), state.reservations.get(pool_name)
    if before is None and pool_name not in state.wide_jobs:
        return
    after = None if pool is None else (_choose_by_turn if pool.record.is_default else _choose)(state, pool, before)
    if after is None:
        state.reservations.pop(pool_name, None)
    else:
        state.reservations[pool_name] = after
    # Claims on GPUs bind other pools, which must look again whenever those may let more through.
    terms = before and before.terms
    if after is not None and after.gpus:
        after.terms = after.job.spec.priority, starts_by(state, after)
    if before is not None and before.gpus and (after is not before or before.terms != terms):
        state.fill_every_pool()


def starts_by(state: State, reservation: Reservation) -> Instant:
    """When the time limits of the tasks in its way will have freed all that it claims."""
    times = [forecasts.when_slots_are_free(state, node, slots) for node, slots in reservation.slots.items()]
    times += [forecasts.when_gpus_are_free(state, machine, gpus) for machine, gpus in reservation.gpus.items()]
    return max(times)


def _binds(state: State, reservation: Reservation, job: Job, task: TaskRecord) -> bool:
    if job.spec.priority != reservation.job.spec.priority:
        return job.spec.priority < reservation.job.spec.priority
    if task is reservation.task:
        return False
    if job.pool_name == reservation.job.pool_name and reservation.nodes[0].pool.record.is_default:
        # A manager keeps its slot until its tasks have run, so to hold those back could be a deadlock.
        return job is reservation.job or job.record.manager not in job.placed
    if task.key > reservation.task.key:
        return True
    # Two that keep GPUs in different pools would otherwise wait for each other for ever.
    own = state.reservations.get(job.pool_name)
    keeps_room = task.gang is not None or (own is not None and own.task is task)
    return not keeps_room and reservation.yielded not in (None, state.now)


def _choose(state: State, pool: Pool, before: Reservation | None) -> Reservation | None:
    for job, task in queue_index.waiting_gangs(state, pool):
        if before is not None and before.task is task and _still_stands(state, pool, before):
            return _improve(state, pool, before)
        if plan := _plan(state, pool, job, task):
            return plan
    return None


def _choose_by_turn(state: State, pool: Pool, before: Reservation | None) -> Reservation | None:
    if before is not None and not (_still_waits(pool, before) and _still_stands(state, pool, before)):
        before = None
    holder = before if before is not None and not before.job.record.slot_counts.running else None
    for job, task in _turns(state, pool):
        if holder is not None and job.spec.priority <= holder.job.spec.priority:
            break
        if before is not None and before.task is task:
            return _improve(state, pool, before)
        if sizing.is_wide(sizing.request_of(pool, job, task)):
            if plan := _plan(state, pool, job, task):
                return plan
        elif _lacks_only_a_slot(state, pool, job, task):
            break
    return holder and _improve(state, pool, holder)


def _turns(state: State, pool: Pool) -> Iterator[tuple[Job, TaskRecord]]:
    for *_, key in state.queues.get(pool.name, ()):
        job = state.jobs_by_key[key]
        for task in queues.next_tasks(job):
            yield job, task


def _lacks_only_a_slot(state: State, pool: Pool, job: Job, task: TaskRecord) -> bool:
    nodes = forecasts.serving_nodes(state, job, pool.nodes.values())
    return any(len(node.machine.free_gpus) >= task.gpus for node in nodes)


def _still_waits(pool: Pool, reservation: Reservation) -> bool:
    job = reservation.job
    is_queued = job.queued_as is not None and job.queued_as[0] == pool.name
    return is_queued and any(task is reservation.task for task in queues.next_tasks(job))


def _still_stands(state: State, pool: Pool, reservation: Reservation) -> bool:
    if sizing.request_of(pool, reservation.job, reservation.task).needs != reservation.request.needs:
        return False
    nodes = forecasts.serving_nodes(state, reservation.job, reservation.slots)
    return Space.of_empty(nodes).holds(Space(reservation.slots, reservation.gpus))


def _improve(state: State, pool: Pool, present: Reservation) -> Reservation:
    """Claims move only to a plan that is strictly better; else they could wander for ever, and never fill."""
    present.reconciliations += 1
    if present.reconciliations % (len(pool.nodes) // _NODES_PER_RECONCILE + 1):
        return present
    rival = _plan(state, pool, present.job, present.task)
    if rival is None or _distance(state, rival) >= _distance(state, present):
        return present
    rival.yielded = present.yielded
    return rival


def _distance(state: State, reservation: Reservation) -> tuple[Instant, int, int]:
    gpus = sum(max(count - len(machine.free_gpus), 0) for machine, count in reservation.gpus.items())
    slots = sum(max(count - node.free_slots, 0) for node, count in reservation.slots.items())
    return starts_by(state, reservation), gpus, slots


def _plan(state: State, pool: Pool, job: Job, task: TaskRecord) -> Reservation | None:
    gang = sizing.request_of(pool, job, task)
    if sum(need.count * need.slots for need in gang.needs) > len(pool.nodes) * pool.spec.task_slots_per_node:
        return None
    nodes = forecasts.shortlist(state, pool, job, gang)
    holders = [order for node in nodes for order in node.orders.values() if order.slots]
    holders += [order for machine in {node.machine for node in nodes} for order in forecasts.gpu_holders(machine)]
    times = sorted({0, UNLIMITED, *(forecasts.end_of(state, order) for order in holders)})

    def fit_at(time: Instant) -> list[Node] | None:
        space = _space_at(state, nodes, time)
        in_use_now = {node: slots - node.free_slots for node, slots in space.slots.items()}
        return binpack.fit(
            gang, space, lambda node, left: in_use_now[node] - left - forecasts.gpu_bonus(node, task.gpus)
        )

    if fit_at(UNLIMITED) is None:
        return None
    chosen = fit_at(times[bisect_left(times[:-1], True, key=lambda time: fit_at(time) is not None)])
    assert chosen is not None
    claims = binpack.space_taken(gang, chosen)
    return Reservation(job, task, gang, chosen, claims.slots, claims.gpus)


def _space_at(state: State, nodes: list[Node], time: Instant) -> Space:
    space = Space.of_empty(nodes)
    for node in nodes:
        busy = (order for order in node.orders.values() if order.slots and not order.prefetch)
        space.slots[node] -= sum(order.slots for order in busy if forecasts.end_of(state, order) > time)
    for machine in space.gpus:
        space.gpus[machine] -= sum(forecasts.end_of(state, order) > time for order in forecasts.gpu_holders(machine))
    return space
