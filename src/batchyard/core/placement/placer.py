"""Chooses which task runs next, and on which nodes."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from batchyard.core.gangs import gang_lifecycle
from batchyard.core.placement import (
    backfill,
    binpack,
    caps,
    feasibility,
    nesting,
    preemption,
    queue_index,
    sizing,
    turns,
    vacancies,
)
from batchyard.core.placement.backfill import Unreserved
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.room import Room
from batchyard.core.state.work import Job
from batchyard.core.tasks import prefetch, preparation, task_lifecycle
from batchyard.model.records import GangRecord, TaskRecord
from batchyard.model.resources import Resources


def fill(state: State, pool_name: str) -> None:
    """Place tasks until the pool is full or nothing that waits fits."""
    if state.paused:
        return
    backfill.reconcile_before_fill(state, pool_name)
    pool = state.pools.get(pool_name)
    if pool is None:
        return
    queues.catch_up(pool)
    if preemption.reconcile(state, pool):
        # A task that had not begun is back in its queue already, so its job is reconciled first.
        state.mark_to_fill(pool_name)
        return
    if not _serve(state, pool):
        return
    preemption.release_unused_room(state, pool)
    if pool_name in state.nested:
        _place_nested(state, pool)
    prefetch.reconcile_pool(state, pool)
    if pool.prefetching and pool.queue_index:
        # Prefetch has taken its next tasks.
        queues.rank_job(state, state.jobs_by_key[pool.prefetch_job])


def choose_nodes(state: State, pool: Pool, task: TaskRecord, unreserved: Unreserved) -> list[Node] | None:
    """Where a task would go now: a node for each part of its request."""
    if task.gang is not None:
        return _choose_for_gang(state, pool, task, sizing.request_of(state, pool, unreserved.job, task), unreserved)
    node = _choose_node(state, pool, task, unreserved)
    return [node] if node else None


def _serve(state: State, pool: Pool) -> bool:
    """False if it has broken off, and the pool is marked to be filled again."""
    # How many of each owner's jobs, or None for all. One that is served moves only backwards, so these stay in front.
    passed_over: dict[int, int | None] = {}
    served: Job | None = None
    while pool.vacancies and (places := _next_in_line(state, pool, passed_over)):
        first, position = places
        job = state.jobs_by_key[state.queues[pool.name][position][-1]]
        steps_down = served is not None and (served.spec.priority > job.spec.priority or served.owner != job.owner)
        if pool.nominated and steps_down:
            # A claimant may have gone elsewhere than was planned, so the plan is made again.
            state.mark_to_fill(pool.name)
            return False
        if (served is None or steps_down or state.meters.is_contended) and turns.gives_way(state, job):
            return False
        if task := _place_one(state, pool, job):
            served = job
            if _changes_reservations(state, job, task):
                # Other room is kept now, so what was passed over may fit.
                backfill.reconcile(state, pool.name)
                passed_over.clear()
        elif prefetch.is_on_its_way_back(state, job):
            break
        else:
            if not passed_over:
                passed_over = _hopeless_owners(state, pool, job)
            passed_over[job.owner] = _next_to_try(state, pool, position + 1) - first
    if served is not None and pool.nominated and len(state.users) > 1:
        # The room that a claimant counted on may have gone to another user.
        state.mark_to_fill(pool.name)
    return True


def _next_in_line(state: State, pool: Pool, passed_over: dict[int, int | None]) -> tuple[int, int] | None:
    """Where in the queue the jobs of the user whose turn it is begin, and where their next one to try is."""
    for owner in fair_share.owners_in(state, pool.name):
        if (passed := passed_over.get(owner, 0)) is not None:
            if passed < state.meters.waiting[owner].queued[pool.name]:
                first = state.queues[pool.name].bisect_left((owner,))
                return first, first + passed
            passed_over[owner] = None
    return None


def _hopeless_owners(state: State, pool: Pool, job: Job) -> dict[int, int | None]:
    if not fair_share.is_shared(state, pool.name):
        return {}
    return dict.fromkeys(state.meters.waiting.keys() - backfill.hopeful_owners(state, pool, job))


def _next_to_try(state: State, pool: Pool, position: int) -> int:
    """Skip those of one owner's jobs for which there is surely no room."""
    queue, kept = state.queues[pool.name], state.reservations.get(pool.name)
    if position == len(queue) or pool.nominated or (owner := queue[position][0]) != queue[position - 1][0]:
        return position
    claimed, until = (backfill.withheld_slots(kept), backfill.starts_by(state, kept)) if kept else ({}, 0)
    barred = backfill.barred_to(state, pool, owner, -queue[position][1])
    return queue.bisect_left(
        queue_index.next_hopeful(state, pool, queue[position], barred, claimed, until) or (owner + 1,)
    )


def _changes_reservations(state: State, job: Job, placed: TaskRecord) -> bool:
    if placed.gang is not None or placed.key == job.record.manager or _has_lost_its_reservation(state, job, placed):
        return True
    # Its owner may have fallen behind another user, or reached a cap.
    has_moved = state.meters.is_contended or fair_share.caps_of(state, job.owner) is not None
    return has_moved and (state.has_claims(job.pool_name) or state.has_rivals(job.pool_name))


def _has_lost_its_reservation(state: State, job: Job, placed: TaskRecord) -> bool:
    kept = state.reservations.get(job.pool_name)
    return kept is not None and kept.job is job and (kept.task is placed or queues.is_at_parallel_limit(job))


def _place_one(state: State, pool: Pool, job: Job) -> TaskRecord | None:
    for task in queues.next_tasks(job):
        if not caps.allow(state, pool, job, task):
            continue
        if nodes := choose_nodes(state, pool, task, backfill.unreserved(state, job, task)):
            _place(state, pool, job, task, nodes)
            return task
    return None


def _place_nested(state: State, pool: Pool) -> None:
    for job, task, nodes in nesting.overdue(state, pool):
        _place(state, pool, job, task, nodes, overdraws=True)
        # Room may have been kept for it.
        state.mark_to_fill(pool.name)


def _place(state: State, pool: Pool, job: Job, task: TaskRecord, nodes: list[Node], *, overdraws: bool = False) -> None:
    queues.remove_ready(job, task)
    if task.gang is not None:
        slots = {node: node.slots if overdraws else node.free_slots for node in nodes}
        gang_lifecycle.allocate(state, job, task, sizing.nodes_by_rank(state, pool, job, task, nodes), slots)
    else:
        preparation.launch_when_prepared(state, job, nodes[0], task_lifecycle.allocate(state, job, task, nodes[0]))
    backfill.note_placement(state, job, task)
    job.last_served = job.placed[task.key].key
    queues.rank_job(state, job)
    for node in nodes:
        queues.rank_node(node)


def _choose_node(state: State, pool: Pool, task: TaskRecord, unreserved: Unreserved) -> Node | None:
    asked = sizing.resources_of(state, pool, unreserved.job, task)
    best = next(_takers(state, task, asked, unreserved, vacancies.nodes_for(state, pool, asked)), None)
    if best is None or len(pool.vacancies) == 1:
        return best
    affinity = state.unit_of_work.task_spec(task.key).affinity_info
    liked = affinity and pool.nodes.get(affinity.affinity_id.lower().removeprefix("tvm:"))
    preferred = [liked] if liked and liked.rank is not None else _near_its_files(state, pool, task)
    return next(_takers(state, task, asked, unreserved, preferred), best)


def _near_its_files(state: State, pool: Pool, task: TaskRecord) -> list[Node]:
    """The vacancies on the machines where it last ran, to which its private directory need not be copied."""
    machines = filter(None, map(state.machines.get, task.private.last if state.settings.is_cluster else ()))
    return [node for each in machines for node in each.nodes.values() if node.pool is pool and node.rank is not None]


def _choose_for_gang(
    state: State, pool: Pool, task: TaskRecord, gang: GangRecord, unreserved: Unreserved
) -> list[Node] | None:
    near = _near_its_files(state, pool, task)
    if pool.record.is_default and not gang.one_per_node:
        whole = task.resources
        anywhere = chain(near, vacancies.nodes_for(state, pool, whole))
        if node := next(_takers(state, task, whole, unreserved, anywhere), None):
            return [node] * gang.size
    # No more nodes can matter than there are members, unless they compete for what one machine shares.
    enough = None if task.resources.shared and not state.settings.is_cluster else gang.size
    candidates: list[Node] = []
    for need in gang.needs:
        with_room = vacancies.nodes_for(state, pool, need.resources)
        candidates += islice(_takers(state, task, need.resources, unreserved, with_room), enough)
    preference = binpack.pack if queues.packs(pool) else binpack.spread
    near = list(_takers(state, task, gang.needs[0].resources, unreserved, near))
    for room in (Room.of(each, unreserved.on) for each in (near, candidates) if each):
        # Members talk to each other, so where the user chose no fill type they lie on as few machines as they can.
        if nodes := binpack.fit(gang, room, binpack.together(room) if pool.record.is_default else preference):
            return nodes
    # Fitting is not exhaustive, and may miss the very plan for which room was kept.
    kept = state.reservations.get(pool.name)
    if kept is None or kept.task is not task:
        return None
    room = Room.of((node for node in kept.claim.slots if node.rank is not None), unreserved.on)
    if not room.holds(kept.claim) or any(
        feasibility.is_nominated(state, unreserved.job, node, task.resources) for node in kept.nodes
    ):
        return None
    return kept.nodes


def _takers(
    state: State, task: TaskRecord, asked: Resources, unreserved: Unreserved, nodes: Iterable[Node]
) -> Iterator[Node]:
    for node in nodes:
        if feasibility.check(state, unreserved.job, task, node, asked, unreserved.on(node)) is None:
            yield node
