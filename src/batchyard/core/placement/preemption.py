"""Requeues the tasks of jobs that allow it, to make room for their owner's jobs of a higher priority.

The lowest priority goes first, and then the youngest. None is stopped that the waiting tasks can do without, counting
the room that is already coming free. A task that would not fit even then displaces nothing, and neither does one
that a cap holds back. Until the victims are gone the room is kept from other users, or they would stop in vain.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import takewhile
from math import floor
from operator import attrgetter

from batchyard.core.placement import backfill, binpack, caps, feasibility, sizing
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.core.state.room import Room
from batchyard.core.state.work import Job
from batchyard.core.tasks import task_lifecycle
from batchyard.model.records import GangRecord, Need, OrderKind, OrderRecord, StopReason, TaskRecord
from batchyard.model.times import UNLIMITED


def reconcile(state: State, pool: Pool) -> bool:
    """Precedes placement. Returns whether it has stopped a task."""
    if not pool.nominated:
        return _make_room(state, pool)
    before, pool.nominated = (pool.nominated, pool.preempting), {}
    # If the last victim has just gone, its room is kept for the rest of this operation.
    pool.preempting = {owner: state.now for owner, until in pool.preempting.items() if until >= state.now}
    has_stopped = _make_room(state, pool)
    if state.settings.is_cluster and (pool.nominated, pool.preempting) != before:
        # Other pools were kept from those cores too.
        state.mark_all_to_fill()
    return has_stopped


def release_unused_room(state: State, pool: Pool) -> None:
    """Follows placement. Once a user's victims are gone, what the user's tasks have not taken is open to others."""
    if not pool.nominated or pool.name in state.pools_to_fill:
        return
    if any(until == state.now for until in pool.preempting.values()):
        pool.preempting = {owner: until for owner, until in pool.preempting.items() if until > state.now}
        state.mark_all_to_fill()


def _make_room(state: State, pool: Pool) -> bool:
    if pool.name not in state.preemptible:
        return False
    by_owner: dict[int, list[Job]] = {}
    for job in state.preemptible[pool.name].values():
        by_owner.setdefault(job.owner, []).append(job)
    owners = [owner for owner in fair_share.owners_in(state, pool.name) if owner in by_owner]
    return sum(_make_room_for(state, pool, owner, by_owner[owner]) for owner in owners) > 0


def _make_room_for(state: State, pool: Pool, owner: int, preemptible: list[Job]) -> bool:
    least = min(job.spec.priority for job in preemptible)
    claimants = list(takewhile(lambda job: job.spec.priority > least, queues.jobs_of(state, pool.name, owner)))
    if not claimants:
        return False
    ending = [order for order in _ending_tasks(state, pool) if order.owner == owner]
    plan = _Plan.of(state, pool, preemptible, ending)
    for job in claimants:
        limit = job.spec.max_parallel_tasks
        allowed = limit - len(job.task_orders) if limit > 0 else len(job.tasks)
        for task in queues.next_tasks(job):
            wanted = min(allowed, 1 if task.gang or job.waiting_manager else len(queues.line_of(job, task)))
            if (wanted := min(wanted, caps.room_for(state, pool, job, task))) > 0:
                allowed -= plan.make_room(job, task, wanted)
    has_victims = plan.evicted or any(order.stop is StopReason.INTERRUPTED for order in ending)
    if has_victims and plan.served and len(state.users) > 1:
        pool.preempting[owner] = UNLIMITED
    for victim in plan.evicted:
        task_lifecycle.stop(state, victim, StopReason.INTERRUPTED)
    return bool(plan.evicted)


@dataclass
class _Plan:
    state: State
    pool: Pool
    # The room that is free or coming free, less what claimants have been promised.
    coming: Room
    # The tasks that could be stopped, each with its job's priority, in the order in which they would be.
    victims: list[tuple[int, OrderRecord]]
    evicted: list[OrderRecord] = field(default_factory=list)
    served: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, state: State, pool: Pool, preemptible: list[Job], ending: list[OrderRecord]) -> "_Plan":
        coming = Room.of(pool.nodes.values(), attrgetter("free"))
        _shift(state, coming, ending, +1)
        leaving = {order.task for order in ending}
        # A job manager goes last.
        ranked = sorted(
            (job.spec.priority, order.task == job.record.manager, -order.key)
            for job in preemptible
            for order in job.placed.values()
            if not order.prefetch and order.task not in leaving and _is_in_reach(state, order)
        )
        return cls(state, pool, coming, [(priority, state.orders[-key]) for priority, _, key in ranked])

    def make_room(self, job: Job, task: TaskRecord, wanted: int) -> int:
        """Returns for how many tasks like this one there will be room."""
        state, room = self.state, self._room_for(job, task)
        victims = [order for priority, order in self.victims if priority < job.spec.priority]
        need = Need.of(wanted, sizing.resources_of(state, self.pool, job, task))
        gang = task.gang and sizing.request_of(state, self.pool, job, task)

        def choose(stopped: int) -> list[Node]:
            return _choose(state, gang or need, room, victims[:stopped])

        enough, chosen = 0, choose(0)
        if victims and len(chosen) < (1 if task.gang else wanted):
            most = len(choose(len(victims)))
            enough = bisect_left(range(len(victims)), most, key=lambda stopped: len(choose(stopped)))
            chosen = choose(enough)
        if not chosen:
            return 0
        claims = binpack.room_taken(gang, chosen) if gang else Room.taken_by((node, need.resources) for node in chosen)
        self._evict(_indispensable(state, victims[:enough], room, claims))
        self._nominate(job, task, claims)
        return 1 if task.gang else len(chosen)

    def _room_for(self, job: Job, task: TaskRecord) -> Room:
        """What is kept for a gang is of no use to the task, so it is not worth a victim."""
        nodes = feasibility.eligible_nodes(self.state, job, task, self.pool.nodes.values())
        if queues.is_exclusive(job, task):
            slots = sizing.resources_of(self.state, self.pool, job, task).slots
            nodes = (node for node in nodes if node.slots == slots)
        room = Room({node: self.coming.slots[node] for node in nodes}, dict(self.coming.shared))
        for kept in backfill.unreserved(self.state, job, task).binding:
            if kept.task is not task and kept.task.key not in self.served:
                room.deduct(kept.claim)
                for node in room.slots if kept.job.pool_name != job.pool_name else ():
                    room.slots[node] += floor(node.spare - kept.slots_on(node)) - node.free_slots
        return room

    def _evict(self, victims: list[OrderRecord]) -> None:
        keys = {victim.key for victim in victims}
        self.victims = [pair for pair in self.victims if pair[1].key not in keys]
        self.evicted += victims
        _shift(self.state, self.coming, _holdings(self.state, victims), +1)

    def _nominate(self, job: Job, task: TaskRecord, claims: Room) -> None:
        self.served.add(task.key)
        self.coming.deduct(claims)
        sources: list[Node | Machine] = [*claims.slots, *claims.shared]
        for source in sources:
            self.pool.nominated.setdefault(source, {}).setdefault(job.owner, job.spec.priority)


def _choose(state: State, shape: GangRecord | Need, room: Room, victims: list[OrderRecord]) -> list[Node]:
    """Where the claimant would go without these victims. It takes the room that is free anyway first."""
    freed = room.copy()
    _shift(state, freed, _holdings(state, victims), +1)
    freed.slots = {node: slots for node, slots in freed.slots.items() if slots > 0}
    occupied = {node: slots - room.slots[node] for node, slots in freed.slots.items()}

    def least_harm(node: Node, left: int) -> int:
        return occupied[node] - left

    if isinstance(shape, Need):
        return binpack.take(shape, freed, least_harm, one_per_node=False)
    return binpack.fit(shape, freed, least_harm) or []


def _indispensable(state: State, victims: list[OrderRecord], room: Room, claims: Room) -> list[OrderRecord]:
    """Spare each that the claims can do without, beginning with the one that has most to lose."""
    left, needed = room.copy(), []
    _shift(state, left, _holdings(state, victims), +1)

    def is_short(node: Node) -> bool:
        return not claims.on(node).fits(left.on(node))

    for victim in reversed(victims):
        holdings = _holdings(state, [victim])
        _shift(state, left, holdings, -1)
        if any(is_short(state.nodes[order.node_id]) for order in holdings):
            _shift(state, left, holdings, +1)
            needed.append(victim)
    return needed


def _ending_tasks(state: State, pool: Pool) -> list[OrderRecord]:
    """The orders whose slots come free without more ado. A gang ends as a whole."""
    orders = [order for node in pool.nodes.values() for order in node.orders.values() if not order.prefetch]
    uploads = (OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD)
    ending = {order.task for order in orders if order.kind in uploads or (order.slots and order.stop is not None)}
    return [order for order in orders if order.task in ending and order.resources]


def _is_in_reach(state: State, victim: OrderRecord) -> bool:
    return all(state.nodes[order.node_id].machine.connected for order in _holdings(state, [victim]))


def _holdings(state: State, victims: list[OrderRecord]) -> list[OrderRecord]:
    return [
        order
        for victim in victims
        for order in (
            state.gangs[victim.task].allocations.values() if victim.kind is OrderKind.ALLOCATION else (victim,)
        )
    ]


def _shift(state: State, room: Room, orders: list[OrderRecord], sign: int) -> None:
    """Add what these orders hold to a room, or take it out."""
    for order in orders:
        node = state.nodes[order.node_id]
        room.add(node, node.held_by(order), sign)
