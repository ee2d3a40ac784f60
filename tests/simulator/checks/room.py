"""Which tasks wait and what room they have, worked out from the store alone."""

from collections import Counter
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from batchyard.model.records import JobState, NodeIntent, NodePhase, OrderKind, Readiness, StopReason, TaskState
from batchyard.model.specs.runs import After
from batchyard.model.times import UNLIMITED, parse_duration


class Spare(NamedTuple):
    """What a machine has free. The gaps, in thousandths, are on the GPUs that are in use in part."""

    memory: int
    gpus: int
    gaps: tuple

    def places(self, gpus, memory):
        """For how many processes of this size."""
        counts = [UNLIMITED, *([max(self.memory, 0) // memory] if memory else [])]
        if gpus >= 1:
            counts.append(max(self.gpus, 0) // int(gpus))
        elif gpus:
            gaps = (*self.gaps, *[1000] * self.gpus) if self.gpus >= 0 else ()
            counts.append(sum(gap // round(gpus * 1000) for gap in gaps))
        return min(counts)


def could_start(world, job, allocations, *, shared=True):
    view, waiting = world.view, waiting_tasks(world, job, allocations)
    if not waiting or view.pool_of(job) is None:
        return False
    room = room_for(world, job, allocations)
    for task in {(task.gang and task.key, task.slots, task.gpus, task.memory): task for task in waiting}.values():
        left = room
        for kept in world.reservations.values():
            ours, theirs = precedence(view, task), precedence(view, view.tasks[kept.task])
            is_other_pool = view.pool_of(view.jobs[view.tasks[kept.task].job]) is not view.pool_of(job)
            takes_turns = view.pool_of(job).is_default or is_other_pool
            is_foreign = view.jobs[view.tasks[kept.task].job].owner != job.owner
            if (
                is_foreign
                or ours > theirs
                or (ours[0] == theirs[0] and kept.task != task.key and (takes_turns or not task.gang))
            ):
                left = less(world, left, kept.report.nodes, view.tasks[kept.task], at_worst=True)
        if (shared or not task.resources.shared) and fits(world, task, left):
            return True
    return False


def awaited_the_start(before, job, order):
    """Whether it was this very placement that the job waited for."""
    awaited = before.jobs[job.key].awaits if job.key in before.jobs else ()
    return any(
        each.condition is After.START and each.key == order.job and each.task in (0, order.task) for each in awaited
    )


def is_capped(world, job):
    user = world.core.state.users[job.owner]
    return (user.max_cores, user.max_memory, user.max_gpus) != (None, None, None)


def may_be_kept_by_preemption(world, job):
    """Whether another user may be stopping tasks for one of their own."""
    view = world.view
    stopping = {order.owner for order in view.allocations if order.stop is StopReason.INTERRUPTED}
    return any(each.spec.allow_task_preemption for each in view.jobs.values() if each.owner in stopping - {job.owner})


def fits(world, task, room):
    """Members of mixed sizes count as if each were of the largest, since the core's search is not exhaustive."""
    (slots, spare), places = room, Counter()
    if whole := _unequal_nodes_taken_whole(world.view, task):
        is_free = [
            slots.get(node.id) == slots_of(world.view, node) and may_use(world.view, task, node.id) for node in whole
        ]
        return all(is_free) and not task.resources.shared
    most_slots, most_gpus, most_memory = map(max, zip(*sizes(world.view, task), strict=True))
    # A gang that names its number of nodes needs room for its largest share on each.
    named = task.gang.nodes if task.gang else 0
    together, is_apart = (max(task.gang.even_shares) if named else 1), named or (task.gang and task.gang.one_per_node)
    for node_id, free in slots.items():
        count = max(free, 0) // (most_slots * together) if may_use(world.view, task, node_id) else 0
        places[world.view.nodes[node_id].machine] += min(count, 1) if is_apart else count
    places = {
        name: min(count, spare[name].places(most_gpus, most_memory) // together) for name, count in places.items()
    }
    members = named or (task.gang.size if task.gang else 1)
    return sum(places.values()) >= (nodes_shared(world.view, task) or members)


def may_pass_the_queue(view, order):
    """Whether it is of the one task that holds slots among all the jobs that a running task has submitted."""

    def parent_of(each):
        job = view.jobs.get(each.job)
        return job and job.spec.run and job.spec.run.parent

    if not (parent := parent_of(order)):
        return False
    held = [each for each in view.allocations if each.task in view.tasks]
    runs = any((view.jobs[it.job].spec.id, view.tasks[it.task].id) == (parent.job_id, parent.task_id) for it in held)
    return runs and all(each.task == order.task for each in held if parent_of(each) == parent)


def slots_of(view, node):
    return node.slots or view.pools[node.pool].spec.task_slots_per_node


def nodes_shared(view, task):
    """How many nodes a gang takes whole, as it has more members than they have slots. Else 0."""
    if not (task.gang and task.gang.oversubscribes):
        return 0
    slots = _pool_slots(view, task)
    return len(slots) if task.gang.size > sum(slots) else 0


def _pool_slots(view, task):
    """Of each node that counts towards the size of the task's pool."""
    pool = view.pool_of(view.jobs[task.job])
    if pool is None:
        return []
    if pool.is_default:
        return [slots_of(view, node) for node in _usable_nodes(view, task)]
    return [pool.spec.task_slots_per_node] * (pool.spec.target_dedicated_nodes + pool.spec.target_low_priority_nodes)


def _usable_nodes(view, task):
    job = view.jobs[task.job]
    staying = [node for node in view.nodes_of(view.pool_of(job)) if node.intent is not NodeIntent.REMOVE]
    return [
        node
        for node in staying
        if node.phase in (NodePhase.BOOTING, NodePhase.START_TASK, NodePhase.UP) and node.scheduling_enabled
        if not view.machines[node.machine].lost and may_run(view, job, view.machines[node.machine])
        if not ((job_node := view.job_nodes.get((job.key, node.id))) and job_node.readiness is Readiness.FAILED)
    ] or staying


def _unequal_nodes_taken_whole(view, task):
    """The nodes, if the task needs each of them to itself, and others of another size would not do."""
    pool, manager = view.pool_of(view.jobs[task.job]), _manager(view, task)
    if not pool.is_default or len(view.nodes_of(pool)) < 2:
        return []
    if manager and manager.run_exclusive:
        large_enough = [node for node in _usable_nodes(view, task) if slots_of(view, node) >= task.slots]
        return sorted(large_enough, key=lambda node: slots_of(view, node))[:1]
    return _usable_nodes(view, task) if nodes_shared(view, task) else []


def sizes(view, task):
    """Slots, GPUs and memory."""
    if (manager := _manager(view, task)) and manager.run_exclusive and (pool := view.pool_of(view.jobs[task.job])):
        large_enough = (slots for slots in _pool_slots(view, task) if slots >= task.slots)
        return {(min(large_enough, default=max(task.slots, pool.spec.task_slots_per_node)), 0, 0)}
    if nodes := nodes_shared(view, task):
        members = ceil(sum(need.count for need in task.gang.needs) / nodes)
        slots = max(_pool_slots(view, task))
        gpus = max(ceil(need.resources.gpu_count) for need in task.gang.needs)
        return {(slots, members * gpus, members * max(need.memory for need in task.gang.needs))}
    if task.gang:
        return {(need.slots, need.resources.gpu_count, need.memory) for need in task.gang.needs}
    return {(task.slots, task.gpus, task.memory)}


def precedence(view, task):
    return -view.jobs[task.job].spec.priority, task.key


def longest(view, key):
    constraints = view.specs[key].constraints
    retries = constraints.max_task_retry_count
    return UNLIMITED if retries == -1 else (retries + 1) * parse_duration(constraints.max_wall_clock_time)


def waiting_tasks(world, job, allocations):
    view = world.view
    if job.state is not JobState.ACTIVE or not job.task_counts.active or is_at_parallel_limit(job, allocations):
        return []
    if job.awaits or world.settings.paused:
        return []
    if (pool := view.pool_of(job)) and pool.owner != job.owner and not world.core.state.users[pool.owner].is_admin:
        return []
    manager = view.tasks.get(job.manager)
    if (
        manager
        and manager.state is not TaskState.COMPLETED
        and all(allocation.task != manager.key for allocation in allocations)
    ):
        return [manager] if manager.state is TaskState.ACTIVE else []
    out_of_reach = {order.task for order in view.prefetch if view.nodes[order.node_id].machine not in world.in_reach}
    ready = (
        task for task in view.tasks_of(job) if task.state is TaskState.ACTIVE and not (task.blocked or task.skipped)
    )
    return [task for task in ready if task.key not in out_of_reach]


def is_at_parallel_limit(job, allocations):
    return (
        0
        < job.spec.max_parallel_tasks
        <= sum(allocation.job == job.key and allocation.rank == 0 for allocation in allocations)
    )


def room_for(world, job, allocations, *, idle=False):
    """The free slots, in fractions, of each node that would take the job's task, and what each machine has spare."""
    view, slots = world.view, {}
    pool = view.pool_of(job)
    prefetching = {order.node_id for order in view.prefetch if order.key not in world.unwanted}
    emptying = set() if idle else {order.node_id for order in view.prefetch} - prefetching
    for node in view.nodes_of(pool) if pool else ():
        job_node = view.job_nodes.get((job.key, node.id))
        serves = node.phase is NodePhase.UP and node.scheduling_enabled and node.intent is None
        serves = serves and view.machines[node.machine].shortage is None
        serves = serves and may_run(view, job, view.machines[node.machine])
        has_failed = job_node and job_node.readiness is Readiness.FAILED
        if serves and node.machine in world.in_reach and not has_failed and node.id not in emptying:
            slots[node.id] = slots_of(view, node) - sum(_worth(world, each, node) for each in allocations)
    memory, used = Counter(), Counter()
    for allocation in allocations:
        machine = view.nodes[allocation.node_id].machine
        memory[machine] += allocation.memory
        for gpu in allocation.gpus:
            used[machine, gpu] += allocation.gpu_share or 1000
    spare = {}
    for name, machine in view.machines.items():
        left = [1000 - used[name, gpu] for gpu in machine.gpus]
        spare[name] = Spare(machine.memory - memory[name], left.count(1000), tuple(gap for gap in left if gap < 1000))
    return slots, spare


def _worth(world, holding, node):
    """How many of a node's slots an allocation or a claim takes. In a cluster a slot is a part of its machine."""
    view, other = world.view, world.view.nodes[holding.node_id]
    if other is node:
        return holding.slots
    is_neighbour = world.settings.is_cluster and other.machine == node.machine
    return Fraction(holding.slots * slots_of(view, node), slots_of(view, other)) if is_neighbour else 0


def may_run(view, job, machine):
    return _has_account(view.users.get(job.owner), machine) and is_submitters(job, machine)


def _has_account(user, machine):
    if user is None or user.unix_user is None:
        return True
    if machine.uid != 0:
        return user.is_trusted
    check = machine.accounts.get(user.unix_user)
    return check is not None and not check.unusable and (user.is_trusted or not check.unsafe)


def is_submitters(job, machine):
    run = job.spec.run
    if run is None or run.submitter is None:
        return True
    if run.submitter.uid != str(machine.uid):
        return run.cwd is None
    return any(host.host_id == machine.host_id and not (host.problem and run.cwd) for host in run.submitter.hosts)


def less(world, room, claims, holder, *, at_worst=False):
    """A claim does not say into which gaps its shares would go. So they count as nothing, or at worst as all GPUs."""
    view, (slots, spare) = world.view, map(dict, room)
    has_shares = bool(holder.resources.shares)
    for claim in claims:
        slots.setdefault(claim.node_id, 0)
        slots = {key: free - _worth(world, claim, view.nodes[key]) for key, free in slots.items()}
        memory, gpus, gaps = spare[machine := view.nodes[claim.node_id].machine]
        if not has_shares:
            gpus -= claim.gpus
        elif at_worst and claim.gpus:
            gpus = -1
        spare[machine] = Spare(memory - claim.memory, gpus, gaps)
    return slots, spare


def may_use(view, task, node_id):
    manager = _manager(view, task)
    return manager is None or manager.allow_low_priority_node or view.nodes[node_id].dedicated


def has_ending_work(view, pool):
    uploads = OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD
    ending = (
        order
        for order in view.orders.values()
        if order.kind in uploads or order.prefetch or (order.slots and order.stop)
    )
    return any(view.nodes[order.node_id].pool == pool.key for order in ending)


def _manager(view, task):
    job = view.jobs[task.job]
    return job.spec.job_manager_task if job.manager == task.key else None
