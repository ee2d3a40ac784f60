"""A pool's size, and what clients can do to it."""

from msgspec.structs import fields, replace

from batchyard.autoscale import formulas
from batchyard.core.account import applications, certificates, ownership, quotas
from batchyard.core.pools import machines, node_lifecycle
from batchyard.core.state import State, events
from batchyard.core.state.compute import Node, Pool
from batchyard.core.tasks import node_gpus
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import ADMIN, AllocationState, Failure, NodeIntent, PoolRecord, PoolState
from batchyard.model.replies.events import DELETED
from batchyard.model.specs.pools import DrainOption, NodeRemoval, PoolPatch, PoolProperties, PoolSpec, Resize
from batchyard.model.specs.runs import DEFAULT_POOL
from batchyard.model.specs.wire import updated
from batchyard.model.times import SECOND, UNLIMITED, Instant, after

_CHANGEABLE_WITH_NODES = frozenset(
    {
        "display_name",
        "start_task",
        "metadata",
        "resource_tags",
        "upgrade_policy",
        "target_node_communication_mode",
        "application_package_references",
        "certificate_references",
    }
)
_WAIT_FOR_FIRST_TASK = 30 * SECOND
USUAL_INTERVAL = "PT15M"
_STOPPED = Failure(code="ResizeStopped", message="The resize was stopped before the pool met its target.")
_NO_NODES_IN_TIME = Failure(code="AllocationTimedout", message="Not all nodes were allocated within resizeTimeout.")
_STILL_DRAINING = Failure(
    code="RemoveNodesFailed", message="Some nodes were still busy at resizeTimeout. They leave when they have drained."
)


def add_pool(state: State, spec: PoolSpec, owner: int = ADMIN) -> Instant:
    ownership.require_pool_id(state, owner, spec.id)
    if existing := state.pools.get(spec.id.lower()):
        raise BatchError("PoolBeingDeleted" if existing.record.state is PoolState.DELETING else "PoolExists")
    quotas.require_pool(state, owner)
    quotas.require_nodes(state, owner, spec.target_dedicated_nodes + spec.target_low_priority_nodes)
    applications.require(state, spec.application_package_references, owner)
    certificates.require(state, spec.certificate_references, owner)
    if spec.auto_scale_formula:
        formulas.check(spec.auto_scale_formula)
        spec = replace(spec, auto_scale_evaluation_interval=spec.auto_scale_evaluation_interval or USUAL_INTERVAL)
    record = PoolRecord(
        key=state.unit_of_work.new_key(),
        spec=spec,
        created=state.now,
        modified=state.now,
        state=PoolState.ACTIVE,
        state_time=state.now,
        allocation_state=AllocationState.RESIZING,
        allocation_time=state.now,
        owner=owner,
    )
    state.pools[spec.id.lower()] = pool = Pool(record)
    events.of_pool(state, pool, record.allocation_state)
    state.mark_dirty(pool.scaler)
    _rank_jobs_again(state, pool)
    return touch(state, pool)


def add_default_pool(state: State) -> None:
    add_pool(state, PoolSpec(id=DEFAULT_POOL, target_dedicated_nodes=1, task_slots_per_node=machines.most_cores(state)))
    state.pools[DEFAULT_POOL].record.is_default = True
    for machine in state.machines.values():
        machines.join_default_pool(state, machine)


def update_pool(state: State, pool_id: str, update: PoolPatch | PoolProperties, when: Conditions) -> Instant:
    pool = active_pool(state, pool_id, when)
    applications.require(state, update.application_package_references or (), pool.record.owner)
    certificates.require(state, update.certificate_references or (), pool.record.owner)
    return change_spec(state, pool, updated(pool.spec, update, keep_unset=isinstance(update, PoolPatch)))


def change_spec(state: State, pool: Pool, spec: PoolSpec) -> Instant:
    for field in fields(spec):
        is_fixed = pool.nodes and field.name not in _CHANGEABLE_WITH_NODES
        if is_fixed and getattr(spec, field.name) != getattr(pool.spec, field.name):
            reason = f"{field.encode_name} can change only while the pool has no nodes."
            raise BatchError("OperationInvalidForCurrentState", reason, {"PropertyName": field.encode_name})
    pool.record.spec = spec
    if pool.record.is_default:
        machines.follow_cores(state)
    _rank_jobs_again(state, pool)
    return touch(state, pool)


def resize_pool(state: State, pool_id: str, resize: Resize, when: Conditions) -> Instant:
    pool = steady_pool(state, pool_id, when)
    if pool.spec.enable_auto_scale:
        raise BatchError("OperationInvalidForCurrentState", "The pool autoscales. Disable that to resize it by hand.")
    dedicated, low_priority = resize.target_dedicated_nodes, resize.target_low_priority_nodes
    dedicated = pool.spec.target_dedicated_nodes if dedicated is None else dedicated
    low_priority = pool.spec.target_low_priority_nodes if low_priority is None else low_priority
    quotas.require_nodes(state, pool.record.owner, dedicated + low_priority, pool)
    return _resize(state, pool, dedicated, low_priority, resize)


def remove_nodes(state: State, pool_id: str, removal: NodeRemoval, when: Conditions) -> Instant:
    pool = steady_pool(state, pool_id, when)
    for node_id in removal.node_list:
        if node_id.lower() not in pool.nodes:
            raise BatchError("NodeNotFound", f"nodeList names {shorten(node_id)}, which is not in the pool.")
    for node_id in removal.node_list:
        node_lifecycle.drain(state, pool.nodes[node_id.lower()], NodeIntent.REMOVE, removal.node_deallocation_option)
    return _resize(state, pool, _staying(pool, dedicated=True), _staying(pool, dedicated=False), removal)


def stop_resize(state: State, pool_id: str, when: Conditions) -> Instant:
    pool = active_pool(state, pool_id, when)
    if pool.record.allocation_state is AllocationState.STEADY:
        # A resize here is over at once, where a program written for Azure counts on minutes in which to stop it.
        return pool.record.modified
    _move(state, pool, AllocationState.STOPPING)
    for node in list(pool.in_transit.values()):
        node_lifecycle.keep(state, node)
    return pool.record.modified


def delete_pool(state: State, pool_id: str, when: Conditions) -> None:
    dismantle(state, active_pool(state, pool_id, when))


def dismantle(state: State, pool: Pool) -> None:
    state.forget(pool.scaler)
    pool.lacking = 0
    pool.record.state, pool.record.state_time = PoolState.DELETING, state.now
    events.of_pool(state, pool, PoolState.DELETING)
    for node in pool.nodes.values():
        node_lifecycle.drain(state, node, NodeIntent.REMOVE, DrainOption.REQUEUE)
    touch(state, pool)


def reconcile(state: State, pool: Pool) -> None:
    record = pool.record
    if record.state is PoolState.DELETING:
        if not pool.nodes:
            del state.pools[pool.name]
            state.forget(pool)
            state.unit_of_work.delete(record)
            events.of_pool(state, pool, DELETED)
            if record.is_wanted_again:
                add_default_pool(state)
        return
    if machines.spans_all(state, pool):
        _follow_machines(state, pool)
        return
    if awaits_first_task(state, pool) and pool.name not in state.queues:
        state.timers.set(pool, record.allocation_time + _WAIT_FOR_FIRST_TASK)
        return
    _add_nodes(state, pool)
    node_gpus.follow_machines(state, pool)
    if record.allocation_state is AllocationState.RESIZING:
        _go_on_resizing(state, pool)
    elif record.allocation_state is AllocationState.STOPPING:
        if not pool.in_transit:
            _move(state, pool, AllocationState.STEADY, _STOPPED)
    elif record.resize_errors and _meets_target(pool):
        record.resize_errors = ()
        state.save_and_mark(pool)
    elif not record.resize_errors and _missing(pool):
        # A node has gone with its machine.
        _move(state, pool, AllocationState.RESIZING)


def awaits_first_task(state: State, pool: Pool) -> bool:
    """On a cluster, the first task of a job of `run` shows what the machines of the job's own pool must have."""
    record = pool.record
    is_new = record.is_for_a_run and not pool.nodes and state.now < record.allocation_time + _WAIT_FOR_FIRST_TASK
    return is_new and state.settings.is_cluster and record.allocation_state is AllocationState.RESIZING


def _follow_machines(state: State, pool: Pool) -> None:
    """Its target is what it has. It may have been resized, or set to autoscale, under the local engine."""
    size = {"target_dedicated_nodes": pool.record.dedicated_nodes, "target_low_priority_nodes": 0}
    spec = replace(pool.spec, enable_auto_scale=False, auto_scale_formula=None, **size)
    if spec != pool.spec:
        pool.record.spec, pool.record.modified = spec, state.now
        state.unit_of_work.save(pool.record)
        state.mark_to_fill(pool.name)
    if pool.record.allocation_state is not AllocationState.STEADY:
        _move(state, pool, AllocationState.STEADY)


def _resize(state: State, pool: Pool, dedicated: int, low_priority: int, request: Resize | NodeRemoval) -> Instant:
    pool.record.spec = replace(pool.spec, resize_timeout=request.resize_timeout)
    aim(state, pool, dedicated, low_priority, request.node_deallocation_option)
    return touch(state, pool)


def aim(state: State, pool: Pool, dedicated: int, low_priority: int, option: DrainOption) -> None:
    """Set new targets, and begin to meet them."""
    pool.record.spec = replace(pool.spec, target_dedicated_nodes=dedicated, target_low_priority_nodes=low_priority)
    for is_dedicated, target in _targets(pool):
        staying = [
            node for node in pool.nodes.values() if node.record.dedicated == is_dedicated and not node.is_leaving
        ]
        for node in sorted(staying, key=_claim_to_stay)[target:]:
            node_lifecycle.drain(state, node, NodeIntent.REMOVE, option)
    # The targets decide whether a gang oversubscribes, even if no node comes or goes.
    state.mark_to_fill(pool.name)
    _move(state, pool, AllocationState.RESIZING)


def _claim_to_stay(node: Node) -> tuple[bool, int, bool, str]:
    """A job manager's node stays before busy ones, those before idle ones, and those before any that take no work."""
    hosts_manager = any(
        job_node.job.record.manager == order.task
        for job_node in node.job_nodes.values()
        for order in node.orders.values()
    )
    return (not hosts_manager, -node.record.used_slots, not node.in_service, node.id)


def _add_nodes(state: State, pool: Pool) -> None:
    """Those that a resize lacks, and one in place of each that is stranded, as far as there are machines."""
    for node in list(pool.stranded.values()):
        if _staying(pool, dedicated=node.record.dedicated) > dict(_targets(pool))[node.record.dedicated]:
            node_lifecycle.give_way(state, node)
    missing = _missing(pool) if pool.record.allocation_state is AllocationState.RESIZING else []
    # The largest machines are the hardest to replace, so theirs go last.
    stranded = sorted(pool.stranded.values(), key=lambda node: node.machine.capacity.scarcest_first)
    kinds = missing + [node.record.dedicated for node in stranded]
    chosen = machines.choose(state, pool, len(kinds)) if kinds else []
    pool.lacking = len(kinds) - len(chosen) if state.settings.is_cluster else 0
    chosen[len(missing) :] = machines.without_held(state, chosen[len(missing) :])
    for machine, dedicated in zip(chosen, kinds, strict=False):
        if former := machines.former_node(machine, pool):
            node_lifecycle.reinstate(state, former, dedicated=dedicated)
        else:
            node_lifecycle.allocate(state, pool, machine, dedicated=dedicated)
    for node in stranded[: max(len(chosen) - len(missing), 0)]:
        node_lifecycle.give_way(state, node)


def _missing(pool: Pool) -> list[bool]:
    """For each node that it lacks, whether that is dedicated."""
    return [kind for kind, target in _targets(pool) for _ in range(target - _staying(pool, dedicated=kind))]


def _go_on_resizing(state: State, pool: Pool) -> None:
    waits_on = pool.record.is_for_a_run and pool.lacking
    deadline = UNLIMITED if waits_on else after(pool.record.allocation_time, pool.spec.resize_timeout)
    if _meets_target(pool):
        _move(state, pool, AllocationState.STEADY)
    elif state.now >= deadline:
        draining = any(node.is_leaving for node in pool.in_transit.values())
        _move(state, pool, AllocationState.STEADY, _STILL_DRAINING if draining else _NO_NODES_IN_TIME)
    else:
        state.timers.set(pool, deadline)


def _targets(pool: Pool) -> tuple[tuple[bool, int], ...]:
    return (True, pool.spec.target_dedicated_nodes), (False, pool.spec.target_low_priority_nodes)


def _staying(pool: Pool, *, dedicated: bool) -> int:
    present = pool.record.dedicated_nodes if dedicated else pool.record.low_priority_nodes
    return present - sum(node.is_leaving and node.record.dedicated == dedicated for node in pool.in_transit.values())


def _meets_target(pool: Pool) -> bool:
    return not pool.in_transit and all(_staying(pool, dedicated=kind) == target for kind, target in _targets(pool))


def _move(state: State, pool: Pool, allocation_state: AllocationState, *errors: Failure) -> None:
    record = pool.record
    record.allocation_state, record.allocation_time, record.resize_errors = allocation_state, state.now, errors
    events.of_pool(state, pool, allocation_state)
    state.timers.cancel(pool)
    state.save_and_mark(pool)


def _rank_jobs_again(state: State, pool: Pool) -> None:
    """A job's place in the queue depends on its pool's jobDefaultOrder, and its right to one on the owner."""
    for rank in state.queues.get(pool.spec.id.lower(), ()):
        state.mark_dirty(state.jobs_by_key[rank[-1]])
    for job in state.jobs.values() if len(state.users) > 1 else ():
        if job.ready and job.pool_name == pool.name:
            state.mark_dirty(job)


def active_pool(state: State, pool_id: str, when: Conditions) -> Pool:
    pool = state.pool(pool_id)
    when.check_write(pool.record.modified)
    if pool.record.state is PoolState.DELETING:
        raise BatchError("PoolBeingDeleted")
    return pool


def steady_pool(state: State, pool_id: str, when: Conditions) -> Pool:
    """One whose size a client may change now."""
    pool = active_pool(state, pool_id, when)
    if machines.spans_all(state, pool):
        reason = f"Pool {pool.spec.id} has a node on each machine. To keep work off one, disable its node's scheduling."
        raise BatchError("OperationInvalidForCurrentState", reason)
    if pool.record.allocation_state is not AllocationState.STEADY:
        raise BatchError("PoolBeingResized")
    return pool


def touch(state: State, pool: Pool) -> Instant:
    pool.record.modified = state.now
    state.save_and_mark(pool)
    return state.now
