"""Who may have which room. The core states its reservations; whether they are justified is judged here."""

from math import floor

from batchyard.model.records import JobState, OrderKind, TaskState
from batchyard.model.specs.gangs import Framework
from batchyard.model.specs.pools import FillType, JobOrder
from batchyard.model.times import UNLIMITED
from tests.simulator.checks.room import (
    awaited_the_start,
    could_start,
    fits,
    has_ending_work,
    is_at_parallel_limit,
    is_capped,
    less,
    longest,
    may_be_kept_by_preemption,
    may_use,
    nodes_shared,
    precedence,
    room_for,
    sizes,
    slots_of,
    waiting_tasks,
)


def no_slot_idles(world, before):
    """Room may wait for a reservation, or for tasks that are on their way back from prefetch."""
    view = world.view
    awaited = {view.nodes[order.node_id].pool for order in view.prefetch if order.key in world.unwanted}
    for job in view.jobs.values():
        if (pool := view.pool_of(job)) and pool.key not in awaited and not is_capped(world, job):
            makes_way = _is_outranked(view, job) and has_ending_work(view, pool)
            makes_way = makes_way or _may_await_a_neighbour(world, job) or may_be_kept_by_preemption(world, job)
            assert makes_way or not could_start(world, job, view.allocations), f"a slot idles while a task fits: {job}"


def _may_await_a_neighbour(world, job):
    """Whether another pool of a cluster may be preempting tasks, to give their cores to a job above this one."""
    view = world.view
    rivals = (rival for rival in view.jobs.values() if rival.spec.allow_task_preemption and world.settings.is_cluster)
    pools = {rival.pool_id.lower() for rival in rivals}
    above = (rival for rival in view.jobs.values() if rival.spec.priority > job.spec.priority)
    return any(rival.task_counts.active and rival.pool_id.lower() in pools - {job.pool_id.lower()} for rival in above)


def the_first_gang_has_the_reservation(world, before):
    view = world.view
    for pool in view.pools.values():
        jobs = [job for job in view.jobs.values() if job.task_counts.active and view.pool_of(job) is pool]
        if len({job.owner for job in jobs}) > 1 or any(is_capped(world, job) for job in jobs):
            kept = world.reservations.get(pool.key)
            waiting = (task.key for job in jobs for task in waiting_tasks(world, job, view.allocations))
            assert kept is None or kept.task in waiting, f"room is kept in vain: {kept}"
            continue
        if pool.is_default:
            _the_job_whose_turn_it_is_has_room(world, pool, jobs)
            continue
        waiting = [task for job in jobs for task in waiting_tasks(world, job, view.allocations)]
        wide = [task for task in waiting if task.gang or task.resources.shared]
        # In a cluster, any task may have to win its cores from another pool.
        waiting = waiting if world.settings.is_cluster else wide
        fitting = [task for task in wide if fits(world, task, room_for(world, view.jobs[task.job], [], idle=True))]
        fitting = [task for task in fitting if task.gang] + _first_if_blocked(world, fitting)
        first = min((precedence(view, task) for task in fitting), default=None)
        if (kept := world.reservations.get(pool.key)) is None:
            assert first is None, f"no room is kept for a gang or a wide task: {fitting}"
            continue
        task, report = view.tasks.get(kept.task), kept.report
        assert task in waiting, f"room is kept for a gang that does not wait: {kept}"
        assert first is None or precedence(view, task) <= first, f"room is kept for the wrong gang: {kept}"
        claimed = [round(sum(getattr(node, name) for node in report.nodes), 3) for name in ("slots", "gpus", "memory")]
        slots = nodes_shared(view, task) * pool.spec.task_slots_per_node or task.slots
        slots = slots if task.gang else max(sizes(view, task))[0]
        assert claimed == [slots, task.resources.gpu_count, task.resources.memory], f"the wrong room is kept: {kept}"
        slots, spare = less(world, room_for(world, view.jobs[task.job], [], idle=True), report.nodes, task)
        left = [*slots.values(), *(amount for each in spare.values() for amount in (each.memory, each.gpus))]
        assert min(left) >= 0, f"the wrong room is kept: {kept}"


def _first_if_blocked(world, tasks):
    """The first ordinary task that smaller ones could starve, if no machine of its pool has what it asks for."""
    view = world.view
    for task in sorted((task for task in tasks if not task.gang), key=lambda task: precedence(view, task)):
        if _is_wide_in_what_is_shared(view, task):
            job = view.jobs[task.job]
            spare = room_for(world, job, view.allocations)[1]
            machines = {node.machine for node in view.nodes_of(view.pool_of(job))}
            return [] if any(spare[machine].places(task.gpus, task.memory) for machine in machines) else [task]
    return []


def _is_wide_in_what_is_shared(view, task):
    asked = task.resources
    return asked.memory or asked.gpus > 1 or (asked.has_gpus and any(order.gpu_share for order in view.allocations))


def _the_job_whose_turn_it_is_has_room(world, pool, jobs):
    """Judged where one job is plainly first: it has the highest priority, and then the fewest slots in use."""
    view, kept = world.view, world.reservations.get(pool.key)
    waiting = {job.key: tasks for job in jobs if (tasks := waiting_tasks(world, job, view.allocations))}
    ranks = sorted((-view.jobs[key].spec.priority, view.jobs[key].slot_counts.running, key) for key in waiting)
    if kept is not None:
        assert any(view.tasks.get(kept.task) in tasks for tasks in waiting.values()), f"room is kept in vain: {kept}"
    by_age = pool.spec.task_scheduling_policy.job_default_order is JobOrder.CREATION_TIME
    if not ranks or by_age or (len(ranks) > 1 and ranks[0][:2] == ranks[1][:2]):
        return
    first = view.jobs[ranks[0][2]]
    task = waiting[first.key][0]
    if not fits(world, task, room_for(world, first, [], idle=True)) or any(
        order.job == first.key for order in view.prefetch
    ):
        return
    is_wide = task.slots > 1 and (nodes_shared(view, task) != 1 or max(sizes(view, task))[0] > 1)
    is_wide = is_wide or _is_wide_in_what_is_shared(view, task)
    assert kept is not None or not is_wide, f"no room is kept for the job whose turn it is: {task}"
    holder = kept and view.jobs[view.tasks[kept.task].job]
    if holder and holder is not first and not task.resources.has_gpus:
        has_waited = not holder.slot_counts.running and (holder.spec.priority == first.spec.priority or not is_wide)
        assert has_waited or holder.spec.priority > first.spec.priority, f"room is kept out of turn: {kept}"


def prefetch_is_what_would_be_placed(world, before):
    view = world.view
    for order in view.prefetch:
        node = view.nodes[order.node_id]
        if order.key in world.unwanted or node.machine not in world.in_reach:
            continue
        job, pool = view.jobs[order.job], view.pools[node.pool]
        assert view.tasks[order.task].state is TaskState.ACTIVE, f"{order} waits for a task that is not active"
        assert (job.state, job.spec.max_parallel_tasks) == (JobState.ACTIVE, -1), f"{order} waits for {job}"
        assert not is_capped(world, job), f"{order} waits for a user with a cap"
        assert order.stop is None, f"{order} waits though it is to be stopped"
        assert pool.key not in world.reservations, f"{order} waits for room that is kept for a gang"
        free = {key: floor(slots) for key, slots in room_for(world, job, view.allocations)[0].items()}
        neighbours = {each.pool for each in view.nodes.values() if each.machine == node.machine} - {pool.key}
        assert free.get(node.id) == 0, f"{order} waits on {node}"
        assert max(free.values()) <= 0, f"{order} waits while there is room: {free}"
        by_age = pool.spec.task_scheduling_policy.job_default_order is JobOrder.CREATION_TIME
        for rival in view.jobs.values():
            if world.settings.is_cluster and (other := view.pool_of(rival)) and other.key in neighbours:
                assert not waiting_tasks(world, rival, view.allocations), f"{order} would pass {rival} of another pool"
            if rival is not job and view.pool_of(rival) is pool and waiting_tasks(world, rival, view.allocations):
                leads = job.spec.priority - rival.spec.priority or (by_age and rival.key - job.key)
                assert rival.owner == job.owner, f"{order} would pass {rival} of another user"
                assert leads > 0, f"{order} would pass {rival}"


def placement_is_exact(world, order, before):
    view, job, task = world.view, world.view.jobs[order.job], world.view.tasks[order.task]
    earlier = [
        allocation for allocation in view.allocations if allocation.key < order.key or allocation.key in before.orders
    ]
    # A task that still waits for preparation leaves at once if it is preempted, which may be later in this commit.
    earlier += [
        allocation
        for allocation in before.allocations
        if allocation.key not in view.orders and allocation.key in world.open_at[order.key]
    ]
    assert job.state is JobState.ACTIVE, f"{order} was placed for {job}"
    assert order.rank or not is_at_parallel_limit(job, earlier), f"{order} exceeds maxParallelTasks"
    _has_a_right_to_the_room(world, order, earlier)
    if _may_have_met_a_reservation(world, task, before) or _is_outranked(view, job) or _is_outranked(before, job):
        return
    if _may_await_a_neighbour(world, job):
        return
    if len(sizes(view, task)) == 1 and not nodes_shared(view, task):
        _is_on_the_best_node(world, order, earlier)
    for rival in view.jobs.values() if order.rank == 0 else ():
        if rival.spec.priority > job.spec.priority and view.pool_of(rival) is view.pool_of(job):
            could = could_start(world, rival, earlier, shared=False) and not awaited_the_start(before, rival, order)
            assert not could, f"{order} goes before a job of higher priority: {rival}"


def _is_on_the_best_node(world, order, earlier):
    gang, left = world.view.specs[order.task].gang, [order]
    if gang and gang.framework is Framework.PYTORCH:
        # Its nodes are chosen as any gang's are, and its ranks are then dealt out node by node.
        left = [each for each in world.view.allocations if each.task == order.task and not order.rank]
    while left:
        best = _best_nodes(world, order, earlier)
        chosen = next((each for each in left if each.node_id in best), None)
        assert chosen, f"{left[0]} is on the wrong node: the choice is among {best}"
        left.remove(chosen)
        earlier = [*earlier, chosen]


def _best_nodes(world, order, earlier):
    view, job, spec = world.view, world.view.jobs[order.job], world.view.specs[order.task]
    slots, spare = room_for(world, job, earlier)
    spare = {node_id: spare[view.nodes[node_id].machine] for node_id in slots}
    taken = {
        allocation.node_id for allocation in earlier if allocation.task == order.task and spec.multi_instance_settings
    }
    room = {
        node_id: floor(free)
        for node_id, free in slots.items()
        if may_use(view, view.tasks[order.task], node_id)
        if free >= order.slots and spare[node_id].places(_gpus(order), order.memory) and node_id not in taken
    }
    sign = 1 if view.pool_of(job).spec.task_scheduling_policy.node_fill_type is FillType.PACK else -1
    packs_tightly = world.settings.is_cluster and (order.memory or order.gpu_share)
    returns = world.settings.is_cluster and view.tasks[order.task].tries
    if returns or (packs_tightly and order.kind is OrderKind.ALLOCATION):
        # A gang chooses among the nodes that were best for its first member, and a task may go back to its files.
        return set(room)

    def preference(node_id):
        fill = sign * room[node_id], bool(view.machines[view.nodes[node_id].machine].gpus)
        if not packs_tightly:
            return fill, node_id
        gap = max(spare[node_id].gaps, default=0)
        gap = 0 if not order.gpu_share else gap if gap >= order.gpu_share else 1000
        return gap, fill, order.memory and spare[node_id].memory, node_id

    best = min(room, key=preference, default=None)
    affinity = spec.affinity_info if order.kind is OrderKind.TASK else None
    if affinity and (liked := affinity.affinity_id.removeprefix("TVM:")) in room:
        best = liked
    return {best}


def _gpus(order):
    return order.gpu_share / 1000 or len(order.gpus)


def _has_a_right_to_the_room(world, order, earlier):
    """Judged by what was kept at that moment: within a commit, room can pass to an older gang and back."""
    view, task = world.view, world.view.tasks[order.task]
    for gang, claims, since in world.kept_at[order.key].values():
        # Its node may have been sent tasks ahead since, and been asked to give them back.
        room = room_for(world, view.jobs[order.job], earlier, idle=True)
        slots, spare = less(world, room, claims, view.tasks[gang])
        takes_shared = not spare[view.nodes[order.node_id].machine].places(_gpus(order), order.memory)
        takes_slots = slots[order.node_id] < order.slots
        is_own = any(claim.node_id == order.node_id for claim in claims)
        if takes_slots and is_own and view.pool_of(view.jobs[order.job]).is_default:
            takes_slots = _could_delay(view, order, claims, earlier)
        if (takes_slots or takes_shared) and _must_make_way(world, order, view.tasks[gang], since, earlier):
            others = [
                allocation
                for allocation in earlier
                if allocation.sent and allocation.task in view.specs and allocation.task != task.key
            ]
            ends = [allocation.sent + longest(view, allocation.task) for allocation in others]
            latest = max((end for end in ends if end < UNLIMITED), default=0)
            end = world.core.state.now + longest(view, task.key)
            assert end <= latest, f"{order} has no right to the room that is kept for {gang}: {claims}"


def _must_make_way(world, order, holder, since, earlier):
    view, task, job = world.view, world.view.tasks[order.task], world.view.jobs[order.job]
    ours, theirs = precedence(view, task), precedence(view, holder)
    if view.pool_of(view.jobs[holder.job]) is not view.pool_of(job):
        is_managed = world.settings.is_cluster and any(allocation.task == job.manager for allocation in earlier)
        return not is_managed and ours > (theirs[0], since)
    if not view.pool_of(job).is_default:
        return ours > theirs
    if ours[0] == theirs[0] and holder.job != job.key and any(allocation.task == job.manager for allocation in earlier):
        return False
    return ours[0] >= theirs[0] and task is not holder


def _could_delay(view, order, claims, earlier):
    """Whether some tasks' ends would have made the room on its node, and now do not."""
    staying = {0}
    for allocation in earlier:
        if allocation.node_id == order.node_id:
            staying |= {slots + allocation.slots for slots in staying}
    room = slots_of(view, view.nodes[order.node_id])
    room -= sum(claim.slots for claim in claims if claim.node_id == order.node_id)
    return any(slots <= room < slots + order.slots for slots in staying)


def _is_outranked(view, job):
    """Whether room may be on its way from a job that allows preemption to one above this job."""
    rivals = [rival for rival in view.jobs.values() if rival.pool_id.lower() == job.pool_id.lower()]
    least = min((rival.spec.priority for rival in rivals if rival.spec.allow_task_preemption), default=UNLIMITED)
    return any(rival.task_counts.active and rival.spec.priority > max(least, job.spec.priority) for rival in rivals)


def _may_have_met_a_reservation(world, task, before):
    """One can come and go within a commit."""
    view, pool = world.view, world.view.pool_of(world.view.jobs[task.job])
    if pool.is_default:
        return True
    rivals = {kept.task for kept in world.reservations.values()}
    rivals |= {key for moment in world.kept_at.values() for key, *_ in moment.values() if key in view.tasks}
    rivals |= {
        allocation.task
        for allocation in view.allocations
        if allocation.kind is OrderKind.ALLOCATION and allocation.key not in before.orders
    }
    for job in view.jobs.values():
        if is_at_parallel_limit(job, view.allocations):
            rivals |= {other.key for other in view.tasks_of(job) if other.gang and other.state is TaskState.ACTIVE}
    others = [view.tasks[key] for key in rivals - {task.key}]
    if others and world.settings.is_cluster:
        return True
    shared = task.resources.shared
    return any(view.pool_of(view.jobs[other.job]) is pool or (shared and other.resources.shared) for other in others)
