"""What must hold of gangs after every commit."""

from collections import Counter, defaultdict

from batchyard.model.records import OrderKind, TaskState
from batchyard.model.times import SECOND, parse_duration
from tests.simulator.agent import PEER_LOST
from tests.simulator.checks import uploads
from tests.simulator.checks.room import slots_of

_CAUSE_WAIT = 5 * SECOND


def allocations_are_whole(world, before):
    view, allocations = world.view, defaultdict(list)
    for order in view.allocations:
        if order.kind is OrderKind.ALLOCATION:
            allocations[order.task].append(order)
    for key, held in allocations.items():
        if spec := world.witness.specs.get(key):
            wanted = [(rank, part.resources.slots, part.resources.gpu_count) for rank, part in enumerate(spec.parts())]
            if spec.gpus is None and view.pools[view.nodes[held[0].node_id].pool].node_gpus and key in view.tasks:
                wanted = [(rank, slots, view.tasks[key].gang.needs[0].resources.gpu_count) for rank, slots, _ in wanted]
            allocated = [(s.rank, s.slots, s.gpu_share / 1000 or len(s.gpus)) for s in held]
            if allocated != wanted and spec.gang and spec.gang.oversubscribe:
                is_new = held[0].key not in before.orders
                assert not is_new or _shares_whole_nodes(view, held), f"a gang oversubscribes part of a node: {held}"
                allocated, wanted = ([(rank, gpus) for rank, _, gpus in members] for members in (allocated, wanted))
            assert allocated == wanted, f"a gang is placed in part: {held}"
            is_apart = len({allocation.node_id for allocation in held}) == len(held)
            assert is_apart or spec.gang, f"two instances share a node: {held}"
    for order in view.orders.values():
        if order.kind is OrderKind.MEMBER:
            places = {(allocation.rank, allocation.node_id) for allocation in allocations[order.task]}
            assert (order.rank, order.node_id) in places, f"a member has no allocation: {order}"


def _shares_whole_nodes(view, held):
    """In proportion to their slots, and only if it has more members than they have slots, or than fit otherwise."""
    members = Counter(allocation.node_id for allocation in held)
    slots = {node_id: slots_of(view, view.nodes[node_id]) for node_id in members}
    if sum(allocation.slots for allocation in held) != sum(min(members[key], slots[key]) for key in members):
        return False
    if view.tasks[held[0].task].gang.nodes:
        return max(members.values()) - min(members.values()) <= 1
    # Among unequal machines, memory and GPUs limit what each takes.
    pool = view.pools[view.nodes[held[0].node_id].pool]
    if pool.is_default and len(view.nodes_of(pool)) > 1 and view.tasks[held[0].task].resources.shared:
        return True
    fullest = max(members[key] / slots[key] for key in members)
    return sum(slots.values()) < len(held) and all((members[key] + 1) / slots[key] >= fullest for key in members)


def nothing_outlives_the_allocations(world, before):
    for allocation in before.allocations:
        if allocation.kind is OrderKind.ALLOCATION and allocation.key not in world.view.orders:
            agent = next(
                (agent for agent in world.agents if agent.name == before.nodes[allocation.node_id].machine), None
            )
            if agent is None:
                continue
            left = [key for key in agent.processes if world.witness.orders[key].task == allocation.task]
            # The directory of a deleted task may have passed to another of its name.
            if allocation.task in world.view.tasks and before.tasks[allocation.task].state is TaskState.RUNNING:
                place = allocation.node_id, allocation.directory.rpartition("/")[0]
                left += [port for port, lease in agent.leases.items() if lease == place]
            assert not left, f"a gang leaves something behind: {left} of {allocation}"


def every_node_is_prepared(world, before):
    for order in world.view.orders.values():
        if order.kind is OrderKind.MEMBER and order.key not in before.orders and order.stop is None:
            preparation = world.view.jobs[order.job].spec.job_preparation_task
            for member in world.view.tasks[order.task].gang.members:
                if preparation and preparation.wait_for_success:
                    is_prepared = world.witness.is_prepared(order.job, member.node_id)
                    assert is_prepared, f"a member starts before preparation on {member.node_id}: {order}"


def attempts_are_counted(world, before):
    for task, old in _changed_gangs(world, before):
        assert task.gang.attempt >= old.gang.attempt, f"the attempt number does not grow: {task}"
        if task.retry_count > old.retry_count:
            limits = [view.specs[task.key].constraints.max_task_retry_count for view in (before, world.view)]
            is_allowed = -1 in limits or task.retry_count <= max(limits) or task.modified != old.modified
            assert is_allowed, f"a gang exceeds its retries: {task}"
        if task.gang.attempt > old.gang.attempt and old.state is TaskState.RUNNING and task.modified == old.modified:
            counts = [each.retry_count + each.requeue_count for each in (old, task)]
            assert counts[1] == counts[0] + 1, f"an attempt is neither a retry nor a requeue: {task}"


def success_is_true(world, before):
    witness = world.witness
    for task, old in _changed_gangs(world, before):
        if task.state is TaskState.COMPLETED and task.failure is None and old.state is not TaskState.COMPLETED:
            assert _has_succeeded(world, task), f"a gang succeeds though a member has not: {task}"
            assert uploads.has_delivered(world, task), f"a gang succeeds without its outputs: {task}"
            assert _run(task) not in witness.gangs.preempted, f"a gang succeeds after a preemption notice: {task}"
        elif old.gang.succeeded and old.state is TaskState.RUNNING and task.job not in witness.forced:
            # A client's requeue holds however the attempt ends.
            left = (
                order.key
                for order in before.allocations
                if order.task == task.key and order.key not in world.view.orders
            )
            if task.requeue_count > old.requeue_count and not witness.requeued.isdisjoint(left):
                continue
            assert task.gang.succeeded, f"a gang's success is lost: {task}"
            assert _message(task.failure) in (None, _message(task.gang.upload_failure)), (
                f"a gang's success is lost: {task}"
            )


def verdicts_are_true(world, before, *, is_alone):
    """Of several events in one commit, a later one may bring what the verdict could not know."""
    for task, old in _changed_gangs(world, before):
        verdict, rank = task.gang.verdict, task.gang.culprit
        if verdict is None or old.gang.verdict is not None:
            continue
        if verdict.code == "GangStalled":
            _stall_is_true(world, task)
        elif verdict.code == "GangStartupTimeout":
            assert None in world.witness.gangs.accused[_run(task)], f"a start-up timeout is made up: {task}"
        elif verdict.code == "GangMemberAbsent":
            assert rank in world.witness.gangs.absent[_run(task)], f"an absence is made up: {task}"
            assert any(map(_has_failed, _heard(world, task).values())), f"an absence alone fails a gang: {task}"
        elif rank is not None and rank not in world.witness.gangs.accused[_run(task)]:
            failures = {rank: result for rank, result in _heard(world, task).items() if _has_failed(result)}
            assert rank in failures, f"the verdict names a member that did not fail: {task}"
            if failures[rank].stderr_tail == PEER_LOST and is_alone:
                _secondary_failure_is_the_last_resort(world, task, failures)


def _secondary_failure_is_the_last_resort(world, task, failures):
    assert all(result.stderr_tail == PEER_LOST for result in failures.values()), (
        f"the verdict names a secondary failure: {task}"
    )
    own = [order for order in world.view.orders.values() if order.task == task.key]
    is_stopped = any(order.kind is OrderKind.ALLOCATION and order.stop for order in own)
    if not is_stopped and any(order.kind is OrderKind.MEMBER for order in own):
        first = min(world.witness.closed[result.order] for result in failures.values())
        assert world.core.state.now + SECOND >= first + _CAUSE_WAIT, (
            f"the verdict names a secondary failure too soon: {task}"
        )


def _stall_is_true(world, task):
    witness, timeout = world.witness, parse_duration(world.view.specs[task.key].gang.stall_timeout)
    own = [witness.orders[key] for key, run in witness.gangs.run_of.items() if run == _run(task)]
    last_looks = {order.node_id: witness.results[order.key] for order in own if order.kind is OrderKind.PROBE}
    silences = [look.end_time - output.time for look in last_looks.values() for output in look.outputs]
    assert len(silences) == len(task.gang.members), f"a stall is made up: {task}"
    assert min(silences) >= timeout, f"a stall is made up: {task}"


def _has_succeeded(world, task):
    results, spec = _heard(world, task), world.view.specs[task.key]
    awaited = [results.get(rank) for rank, part in enumerate(spec.parts()) if not part.background]
    if not all(result and result.exit_code == 0 and not result.stopped for result in awaited):
        return False
    return spec.gang is not None or awaited[0].order in world.witness.resumed


def _heard(world, task):
    """By rank, the true results of this attempt whose orders the core has closed."""
    launches, results = world.witness.gangs.launches[_run(task)], world.witness.results
    return {rank: results[key] for rank, key in launches.items() if key in results and key not in world.view.orders}


def _has_failed(result):
    return result.exit_code != 0 and not result.stopped


def _changed_gangs(world, before):
    return [(task, old) for task, old in world.view.tasks_changed_since(before) if task.gang and old is not None]


def _run(task):
    return task.key, task.gang.attempt


def _message(failure):
    return failure and failure.message
