"""Says what keeps a ready task from being placed, by putting into words what feasibility and placement answer."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, islice
from math import ceil
from operator import itemgetter

from msgspec.structs import replace

from batchyard.core.explain import parents, remedies, sharing
from batchyard.core.explain.reasons import Reason, count_of, node_reasons, tally
from batchyard.core.placement import backfill, binpack, caps, placer, sizing
from batchyard.core.placement.backfill import Unreserved
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.core.state.room import Reservation, Room
from batchyard.core.state.work import Job
from batchyard.core.tasks import capacity, eligibility
from batchyard.model.records import AllocationState, GangRecord, MachineRecord, Need, PoolState, TaskRecord
from batchyard.model.resources import WHOLE_GPU, Resources
from batchyard.model.sizes import format_bytes
from batchyard.model.specs.pools import JobOrder
from batchyard.model.specs.runs import DEFAULT_POOL
from batchyard.model.times import UNLIMITED, format_instant

_SAMPLES = 10
_NAMED_HOLDERS = 3


def why_not_placed(state: State, job: Job, task: TaskRecord) -> Reason:
    if state.is_shut_out(job):
        return sharing.shut_out(state, job)
    pool = state.pools.get(job.pool_name)
    if pool is not None and pool.record.is_wanted_again and job.spec.run is not None:
        remedy = f"{remedies.command('nodes', pool.spec.id)} shows how far they are."
        return Reason("WaitingForNodes", f"Pool {pool.spec.id} is made again once its nodes have left.", remedy=remedy)
    if pool is None or pool.record.state is PoolState.DELETING:
        message = f"There is no pool {job.record.pool_id}."
        return Reason("PoolMissing", message, stuck=True, remedy=remedies.create_pool(state, job))
    queues.catch_up(pool)
    if (manager := job.waiting_manager) and manager is not task:
        cause = why_not_placed(state, job, manager)
        message = f"The job manager {manager.id} must start first. {cause.message}"
        return replace(cause, code="WaitingForManager", message=message)
    reasons = node_reasons(state, pool, job, task)
    capped = sharing.why_capped(state, pool, job, task)
    if reason := _why_unfit(state, pool, job, task, reasons):
        # No machine that may yet come would help a task that is larger than a cap.
        return capped if capped and capped.stuck and not reason.stuck else reason
    if state.paused:
        return paused(job)
    if queues.is_at_parallel_limit(job):
        message = f"The job already runs its limit of {count_of(job.spec.max_parallel_tasks, 'task')}."
        return Reason("MaxParallelTasks", message, remedy="Raise the job's maxParallelTasks (Batch's Update Job).")
    if capped and capped.stuck:
        return capped
    if reason := _why_held_by_parents(state, job, task, capped) or capped or _why_kept(state, pool, job, task):
        return reason
    reason = _why_no_room(state, pool, job, task, reasons)
    if reason.code != "BehindOtherJob" and (rival := _user_ahead(state, pool, job, task)) is not None:
        return sharing.behind(state, job, rival, reason)
    return reason


def paused(job: Job) -> Reason:
    message = "The server was stopped with `batchyard stop`, and starts no work until it is asked to."
    return Reason("Paused", message, stuck=True, remedy=remedies.resume(job))


def _why_unfit(state: State, pool: Pool, job: Job, task: TaskRecord, reasons: dict[Node, Reason]) -> Reason | None:
    """None if the task would fit once the pool's usable nodes were empty."""
    request = sizing.request_of(state, pool, job, task)
    counts_cores = capacity.counts_cores(state, pool)
    if not counts_cores and (most := max(need.slots for need in request.needs)) > (slots := pool.slots):
        who = "A member" if task.gang else "The task"
        message = f"{who} needs {most} slots, but the nodes of pool {job.record.pool_id} have only {slots} each."
        return Reason("NeverFits", message, stuck=True, remedy=remedies.larger_nodes(pool, most))
    usable = [node for node, reason in reasons.items() if not reason.stuck]
    if binpack.fit(request, Room.of_empty(usable)) is not None:
        return _why_down(state, request, usable)
    whole = Room.of_empty(list(reasons))
    if counts_cores and (reason := _why_no_machine(state, task, request, whole)):
        return reason
    if reason := _why_growing(pool, request, whole):
        return reason
    if not reasons:
        remedy = remedies.grow(pool, _nodes_for(pool, request))
        return Reason("PoolEmpty", f"Pool {pool.spec.id} has no nodes.", stuck=True, remedy=remedy)
    if binpack.fit(request, whole) is None:
        return _shortage(state, pool, task, request, whole)
    lasting = {node: reason for node, reason in reasons.items() if reason.stuck}
    node, first = next(iter(lasting.items()))
    subject = "Too few nodes" if usable else "No node"
    message = f"{subject} of pool {pool.spec.id} can take the task. {tally(list(lasting.values()))}"
    return replace(first, message=message, remedy=remedies.for_node(first.code, job, node), node_id=node.id)


def _why_down(state: State, request: GangRecord, usable: list[Node]) -> Reason | None:
    """None unless it needs a machine that is down."""
    down = [node.machine.record for node in usable if node.machine.record.lost]
    if not down or binpack.fit(request, Room.of_empty(node for node in usable if not node.machine.record.lost)):
        return None
    return _waits_for_machines(state, down)


def _waits_for_machines(state: State, down: list[MachineRecord]) -> Reason:
    names = ", ".join(record.hostname or record.name for record in down[:_SAMPLES])
    remedy = remedies.CHECK_RAY if state.settings.is_elastic else f"It starts when that returns. {remedies.ADD_MACHINE}"
    return Reason("WaitingForNodes", f"It cannot run without a machine that is down: {names}.", remedy=remedy)


def _why_no_machine(state: State, task: TaskRecord, request: GangRecord, whole: Room) -> Reason | None:
    """For a cluster's default pool, which has every machine that there is."""
    if binpack.fit(request, whole) is not None:
        return None
    lack = "The cluster has no machine yet."
    if known := [machine for machine in state.machines.values() if not machine.record.is_leaving]:
        gang = task.gang or request
        needs, sizes = capacity.least_needs(gang, counts_cores=True), capacity.Sizes(map(capacity.size_of, known))
        lack = capacity.shortfall(needs, sizes, apart=gang.one_per_node or bool(gang.nodes))
        # A machine gets its node only once it is up.
        if not lack and (down := [each.record for each in known if each not in whole.shared and not each.connected]):
            return _waits_for_machines(state, down)
        if not lack and len(whole.shared) < len(known):
            remedy = f"{remedies.command('nodes', DEFAULT_POOL)} shows how far they are."
            return Reason("WaitingForNodes", "Some machines are still getting their nodes.", remedy=remedy)
        lack = lack or "The gang's members do not fit the machines together."
    if state.settings.is_elastic:
        return Reason("WaitingForNodes", f"{lack} It waits for Ray to provide more.", remedy=remedies.CHECK_RAY)
    if not known:
        return Reason("WaitingForNodes", lack, remedy=remedies.ADD_MACHINE)
    return Reason("NeverFits", lack, stuck=True, remedy=f"Submit it again, asking for less. {remedies.ADD_MACHINE}")


def _why_growing(pool: Pool, request: GangRecord, whole: Room) -> Reason | None:
    name = pool.spec.id
    if pool.lacking:
        message = f"Pool {name} waits for {count_of(pool.lacking, 'machine')}."
        return Reason("WaitingForNodes", message, remedy=remedies.ADD_MACHINE)
    if pool.record.allocation_state is AllocationState.RESIZING and len(whole.slots) < pool.target_nodes:
        remedy = f"{remedies.command('nodes', name)} shows how far they are."
        return Reason("WaitingForNodes", f"Pool {name} is still getting its nodes.", remedy=remedy)
    run = pool.record.auto_scale_run
    if run is None or binpack.fit(_slots_alone(request), whole) is not None:
        return None
    if run.error is not None:
        causes = " ".join(detail.value for detail in run.error.details)
        message = f"Pool {name} is too small, and its autoscale formula fails. {causes}"
    else:
        message = f"Pool {name} is too small so far. Its autoscale formula last gave {run.results}."
    return Reason("WaitingForNodes", message, remedy=remedies.CHANGE_FORMULA)


def _shortage(state: State, pool: Pool, task: TaskRecord, request: GangRecord, whole: Room) -> Reason:
    name, nodes, members = pool.spec.id, len(whole.slots), request.size
    remedy = remedies.grow(pool, max(_nodes_for(pool, request) - nodes, 1))
    sizes = capacity.Sizes(whole.shared.values())
    needs = capacity.least_needs(request, counts_cores=False)
    if message := capacity.shortfall(needs, sizes):
        message = f"Pool {name} cannot run it. {message}"
        alone = [replace(need, count=1) for need in needs]
        # Local nodes share one machine, so more of them bring no more memory or GPUs.
        if not state.settings.is_cluster or any(capacity.shortfall((need,), sizes) for need in alone):
            lacks_gpus = capacity.shortfall(tuple(replace(need, memory=0) for need in needs), sizes)
            gpus = max(need.gpus for need in alone) if state.settings.is_cluster else task.resources.gpu_count
            remedy = remedies.more_gpus(state, ceil(gpus) or 1) if lacks_gpus else remedies.MORE_MEMORY
    elif request.one_per_node and members > nodes:
        message = f"The task needs {members} nodes, but pool {name} has only {nodes}."
    else:
        room = f"{count_of(nodes, 'node')} of {count_of(pool.slots, 'slot')}"
        message = f"The gang's {members} members need {task.slots} slots at once, and do not fit pool {name}'s {room}."
        if shared := task.resources.shared:
            message += f" They also need {capacity.in_words(shared)}."
    return Reason("NeverFits", message, stuck=True, remedy=remedy)


def _nodes_for(pool: Pool, request: GangRecord) -> int:
    """So many empty nodes have the slots for it, filled with the largest members first."""
    if request.one_per_node:
        return request.size
    free: list[int] = []
    for need in sorted(request.needs, key=lambda need: -need.slots):
        left, place = need.count, 0
        while left:
            if place == len(free):
                free.append(pool.slots)
            taken = min(left, free[place] // need.slots)
            free[place] -= taken * need.slots
            left, place = left - taken, place + 1
    return len(free)


def _why_held_by_parents(state: State, job: Job, task: TaskRecord, capped: Reason | None) -> Reason | None:
    holders = parents.waiting_holders(state, job, task, lambda rooms, each: _would_hold(rooms, _needs_of(each)))
    if not holders:
        return None
    names = list(dict.fromkeys(_name(state.jobs_by_key.get(order.job)) for order in holders))[:_NAMED_HOLDERS]
    message = capped.message if capped else f"The {_kind(task)} needs {capacity.in_words(task.resources.shared)}."
    message += "".join(f" {name} holds that in tasks which wait for jobs that they submitted." for name in names)
    remedy = "Ask for less in the task that submits it, or let that task end after `batchyard run --detach`."
    return Reason("HeldByParent", message, stuck=True, remedy=remedy)


def _needs_of(task: TaskRecord) -> tuple[Need, ...]:
    return task.gang.needs if task.gang else (Need.of(1, task.resources),)


def _why_kept(state: State, pool: Pool, job: Job, task: TaskRecord) -> Reason | None:
    own = state.reservations.get(pool.name)
    if own is not None and own.task is task:
        message = f"The {_kind(task)} is first in line, and room is kept for it. {_prospect(state, own)}"
        if lack := _why_taken(state, job, task, own.claim.shared):
            # A gang's code says that it is first in line, whatever it waits for.
            return replace(lack, code="Reserving" if task.gang else lack.code, message=f"{lack.message} {message}")
        held, other = _who_holds_cores(state, job, own.claim.slots)
        held += _lack_beside_free_slots(state, pool, job, task)
        return Reason("Reserving", message + held, remedy=remedies.more_room(pool, job, other))
    binding = backfill.unreserved(state, job, task).binding
    # A gang is told of its own pool's claim even with no room free, as it is behind that one.
    if binding and ((task.gang and own in binding) or placer.choose_nodes(state, pool, task, Unreserved(job, [], []))):
        kept = next((each for each in binding if _is_in_the_way(state, pool, job, task, each)), binding[0])
        holder = f"{_kind(kept.task)} {kept.task.id} of job {kept.job.spec.id}"
        has_gap = backfill.starts_by(state, kept) < UNLIMITED
        remedy = remedies.pass_reservation(job, kept.job, kept.task, has_gap=has_gap)
        message = f"The free room is kept for the {holder}. {_prospect(state, kept)}"
        if kept.job.owner != job.owner:
            message += f" {sharing.comparison(state, job.owner, kept.job.owner)}"
        return Reason("Reserved", message, remedy=remedy)
    if pool.vacancies and any(owner != job.owner and until >= state.now for owner, until in pool.preempting.items()):
        message = "The free room is kept for another user, whose own tasks are making way there."
        return Reason("Reserved", message, remedy=remedies.WAIT_FOR_SHARE)
    own_priority = job.spec.priority
    if any(each.get(job.owner, own_priority) > own_priority for each in pool.nominated.values()) and pool.vacancies:
        rival = _job_ahead(state, pool, job)
        claimant = f"job {rival.spec.id}, which has" if rival else "a job of"
        message = f"The free room is kept for {claimant} a higher priority, and for which tasks make way."
        remedy = remedies.overtake(job, rival) if rival else remedies.more_room(pool, job, None)
        return Reason("Reserved", message, remedy=remedy)
    return None


def _is_in_the_way(state: State, pool: Pool, job: Job, task: TaskRecord, kept: Reservation) -> bool:
    return placer.choose_nodes(state, pool, task, Unreserved(job, [kept], [kept])) is None


def _who_holds_cores(state: State, job: Job, nodes: Iterable[Node]) -> tuple[str, Job | None]:
    """Sentences on the jobs that hold most of these nodes' cores, and the first of those that is not this one.

    In an ordinary pool they are given only if other pools have taken any, as else its slots say it all.
    """
    held: defaultdict[tuple[int, str], float] = defaultdict(float)
    for node in nodes:
        if node.pool.record.is_default or node.is_crowded:
            for each in {node: 0} | node.machine.busy:
                for order in each.orders.values():
                    if order.slots and not order.prefetch:
                        held[order.job, each.pool.spec.id] += each.cores_for(order.slots)
    text, other = "", None
    for (key, pool_id), cores in sorted(held.items(), key=itemgetter(1), reverse=True)[:_NAMED_HOLDERS]:
        holder = state.jobs_by_key.get(key)
        where = "" if pool_id.lower() == job.pool_name else f" in pool {pool_id}"
        text += f" {_name(holder)}{where} holds {capacity.cores_in_words(cores)}."
        other = other or (None if holder is job else holder)
    return text, other


def _name(holder: Job | None) -> str:
    return f"Job {holder.spec.id}" if holder else "A deleted job"


def _why_no_room(state: State, pool: Pool, job: Job, task: TaskRecord, reasons: dict[Node, Reason]) -> Reason:
    request = sizing.request_of(state, pool, job, task)
    able = [node for node in reasons if any(need.resources.fits(node.capacity) for need in request.needs)]
    able = [node for node in able if node.is_schedulable and not reasons[node].stuck]
    if task.resources.shared and placer.choose_nodes(state, pool, _with_slots_alone(task), Unreserved(job, [], [])):
        machines = dict.fromkeys(node.machine for node in able)
        if lack := _why_taken(state, job, task, machines):
            return lack
    if rival := _job_ahead(state, pool, job):
        if rival.spec.priority > job.spec.priority:
            cause = f"its priority is {rival.spec.priority}, and this job's is {job.spec.priority}"
        else:
            cause = "it is older, and the pool's jobDefaultOrder is creationTime"
        message = f"Job {rival.spec.id} is ahead in pool {pool.spec.id}, and gets the room that comes free: {cause}."
        return Reason("BehindOtherJob", message, remedy=remedies.overtake(job, rival))
    message = f"No node of pool {pool.spec.id} has room for it yet. {tally(list(reasons.values()))}"
    if able:
        held, holder = _who_holds_cores(state, job, able)
        held += _lack_beside_free_slots(state, pool, job, task)
        return Reason("WaitingForSlots", message + held, remedy=remedies.more_room(pool, job, holder))
    return Reason("WaitingForSlots", message, remedy=f"{remedies.command('nodes', pool.spec.id)} shows their states.")


def _lack_beside_free_slots(state: State, pool: Pool, job: Job, task: TaskRecord) -> str:
    """Sentences on the machines that have the slots for a task, but whose memory or GPUs are taken."""
    asked = task.resources
    if task.gang or not asked.shared:
        return ""
    nodes = (node for node in pool.nodes.values() if node.is_schedulable and asked.fits(node.capacity))
    machines = dict.fromkeys(
        node.machine
        for node in nodes
        if asked.slots <= node.free.slots and not eligibility.is_foreign(state, job, node)
    )
    if (lack := _why_taken(state, job, task, machines)) is None:
        return ""
    names = ", ".join(each.record.hostname or each.record.name for each in islice(machines, _SAMPLES))
    return f" On {names}, slots are free, but not the rest. {lack.message}"


def _job_ahead(state: State, pool: Pool, job: Job) -> Job | None:
    """Its owner's first job that is sure to be served before it. Jobs that take turns are not ahead of each other."""
    by_age = pool.spec.task_scheduling_policy.job_default_order is JobOrder.CREATION_TIME
    for rival in islice(queues.jobs_of(state, pool.name, job.owner), _SAMPLES):
        is_older = by_age and rival.spec.priority == job.spec.priority and rival.key < job.key
        if rival.spec.priority <= job.spec.priority and not is_older:
            return None
        if _could_use_room(state, pool, rival):
            return rival
    return None


def _user_ahead(state: State, pool: Pool, job: Job, task: TaskRecord) -> int | None:
    """The first user who is served before the job's owner, in its pool or in one with which it shares what it needs."""
    machines = (node.machine for node in pool.nodes.values() if state.settings.is_cluster or task.resources.shared)
    pools = {pool: None} | {node.pool: None for machine in machines for node in machine.nodes.values()}
    own = fair_share.rank_of(state, job.owner)
    ahead = sorted((rank, each.name) for each in pools for rank in state.meters.ranks.get(each.name, ()) if rank < own)
    for (*_, owner), name in ahead[:_SAMPLES]:
        for rival in islice(queues.jobs_of(state, name, owner), _SAMPLES):
            competes = name == pool.name or state.settings.is_cluster or any(s.resources.shared for s in rival.ready)
            if competes and _could_use_room(state, state.pools[name], rival):
                return owner
    return None


def _could_use_room(state: State, pool: Pool, job: Job) -> bool:
    tasks = queues.next_tasks(job)[:_SAMPLES]
    allowed = (task for task in tasks if caps.allow(state, pool, job, task))
    return not tasks or not all(
        _why_unfit(state, pool, job, task, node_reasons(state, pool, job, task)) for task in allowed
    )


def _why_taken(state: State, job: Job, task: TaskRecord, machines: Collection[Machine]) -> Reason | None:
    """Names the memory or the GPUs that the task lacks on these machines, and the jobs that hold them."""
    needs = _needs_of(task)
    rooms = [machine.free for machine in machines]
    if not rooms or _would_hold(rooms, needs):
        return None
    asked = task.resources
    if _would_hold(rooms, tuple(replace(need, memory=0) for need in needs)):
        code, key, spare = "WaitingForMemory", "memory", [max(room.memory, 0) for room in rooms]
        free, most, asked = format_bytes(sum(spare)), format_bytes(max(spare)), Resources(memory=asked.memory)
        apart = f", at most {most} on one machine" if most != free else ""
    else:
        code, key, asked = "WaitingForGpus", "gpus", replace(asked, memory=0)
        whole, gap = [room.gpus for room in rooms], max((gap.size for room in rooms for gap in room.shares), default=0)
        free = count_of(sum(whole), "whole GPU" if gap else "GPU")
        apart = f", at most {max(whole)} on one machine" if sum(whole) > max(whole) else ""
        apart += f", and at most {gap / WHOLE_GPU:g} of a shared one" if gap else ""
    held: defaultdict[int, Resources] = defaultdict(Resources)
    for order, each in chain.from_iterable(machine.holdings for machine in machines):
        if part := Resources(memory=each.memory) if asked.memory else Resources.of(0, 0, each.gpu_count):
            held[order.job] += part
    largest = sorted(held, key=lambda holder: held[holder].scarcest_first, reverse=True)[:_NAMED_HOLDERS]
    holders = [(state.jobs_by_key.get(holder), capacity.in_words(held[holder])) for holder in largest]
    sentences = [f"The {_kind(task)} needs {capacity.in_words(asked)}, with {free} free{apart}."]
    sentences += [f"{_name(by)} holds {amount}." for by, amount in holders]
    other = next((by for by, _ in holders if by is not None and by is not job), None)
    return Reason(code, " ".join(sentences), remedy=remedies.free_shared(key, job, other))


def _would_hold(rooms: list[Resources], needs: tuple[Need, ...]) -> bool:
    """Whether these rooms have the memory and the GPUs, whatever their slots."""
    left = list(rooms)
    for need in sorted(needs, key=lambda need: need.resources.scarcest_first, reverse=True):
        asked, missing = need.resources.shared, need.count
        for position in range(len(left)):
            while missing and asked.fits(left[position]):
                left[position], missing = left[position] - asked, missing - 1
        if missing:
            return False
    return True


def _slots_alone(request: GangRecord) -> GangRecord:
    return replace(request, needs=tuple(Need.of(need.count, Resources(need.slots)) for need in request.needs))


def _with_slots_alone(task: TaskRecord) -> TaskRecord:
    return replace(task, gang=task.gang and _slots_alone(task.gang), memory=0, gpus=0)


def _prospect(state: State, reservation: Reservation) -> str:
    start = backfill.starts_by(state, reservation)
    if start == UNLIMITED:
        return "It starts when the tasks in its way have ended; some have no time limit."
    return f"By the time limits of the tasks in its way, it starts by {format_instant(max(start, state.now))}."


def _kind(task: TaskRecord) -> str:
    return "gang" if task.gang else "task"
