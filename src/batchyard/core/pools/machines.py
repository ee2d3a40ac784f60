"""The machines that the core knows, and which of them a pool's nodes go on.

A machine is known from its first Hello until it is retired, which a loss does not do. On a cluster it has at most one
node of each pool.
"""

from heapq import nsmallest
from itertools import islice

from msgspec.structs import replace

from batchyard.core.account import unix_accounts
from batchyard.core.pools import node_lifecycle
from batchyard.core.state import State
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.model.errors import BatchError, shorten
from batchyard.model.protocol.fleet import SIZE_LABEL, Fleet, KnownMachine
from batchyard.model.protocol.messages import MACHINE_LEAVING, Vacating
from batchyard.model.records import NodeIntent, NodePhase
from batchyard.model.resources import NOTHING, Resources
from batchyard.model.specs.pools import DrainOption
from batchyard.model.times import MINUTE, SECOND

_SAMPLED_TASKS = 100
# Machines that were cut off together come back within this time of each other.
_TIME_TO_FOLLOW = 5 * MINUTE


def fleet(state: State) -> Fleet:
    records = (machine.record for machine in state.machines.values())
    known = (KnownMachine(name=it.name, host=it.host, lease_seconds=it.lease_seconds, lost=it.lost) for it in records)
    return Fleet(machines=tuple(known), wanted=state.wanted)


def most_cores(state: State) -> int:
    return max([1, *(machine.record.cores for machine in state.machines.values())])


def remove(state: State, name: str) -> None:
    """Forget a machine that is gone for good, by its name or its host's."""
    found = [each for each in state.machines.values() if name in (each.record.name, each.record.hostname)]
    if not found:
        raise BatchError("MachineNotFound", f"There is no machine {shorten(name)}.")
    if not (lost := [machine for machine in found if machine.record.lost]):
        reason = f"{name} may be running tasks. Stop its `batchyard join`, and wait until it is listed as down."
        raise BatchError("MachineInUse", reason)
    for machine in lost:
        retire(state, machine)


def retire(state: State, machine: Machine) -> None:
    """Its nodes leave their pools, and it is forgotten with the last."""
    machine.record.is_leaving = True
    state.unit_of_work.save(machine.record)
    state.mark_dirty(machine)
    for node in machine.nodes.values():
        if not node.is_leaving or node.record.is_replaced:
            node_lifecycle.drain(state, node, NodeIntent.REMOVE, DrainOption.TASK_COMPLETION)


def note_return(state: State, machine: Machine) -> None:
    machine.held_until = state.now + _TIME_TO_FOLLOW


def without_held(state: State, chosen: list[Machine]) -> list[Machine]:
    """Those that may take the place of a lost machine now. Pools are reconciled again when another may."""
    for machine in chosen:
        if machine.held_until > state.now:
            state.timers.set(machine, machine.held_until)
    return [machine for machine in chosen if machine.held_until <= state.now]


def reconcile(state: State, machine: Machine) -> None:
    if 0 < machine.held_until <= state.now:
        machine.held_until = 0
        for pool in state.pools.values():
            state.mark_dirty(pool)
    if machine.connected and machine.record.shortage == MACHINE_LEAVING:
        _vacate(state, machine)
    if machine.record.is_leaving and not machine.nodes:
        del state.machines[machine.record.name]
        state.forget(machine)
        state.unit_of_work.delete(machine.record)
        state.fleet_changed = True
        follow_cores(state)
        for pool in state.pools.values():
            state.mark_dirty(pool)


def _vacate(state: State, machine: Machine) -> None:
    for node in machine.nodes.values():
        node_lifecycle.stop_tasks(state, node, DrainOption.REQUEUE)
    is_busy = any(node.record.running_tasks for node in machine.nodes.values()) or bool(machine.saves.running)
    state.unit_of_work.send(machine.record.name, Vacating(is_done=not is_busy))
    state.timers.set(machine, state.now + SECOND)


def spans_all(state: State, pool: Pool) -> bool:
    """Whether its size follows the machines, and no client sets it."""
    return pool.record.is_default and state.settings.is_cluster


def join_default_pool(state: State, machine: Machine) -> None:
    """Give the machine its node there, with a slot for each core. Only a new agent reports other cores."""
    if (pool := state.default_pool) is None:
        return
    if spans_all(state, pool) and pool.is_active and _can_take_node(machine, pool):
        node_lifecycle.allocate(state, pool, machine, dedicated=True)
    for node in machine.nodes.values():
        if node.pool is pool and node.record.slots != machine.slots:
            node.record.slots = machine.slots
            state.save_and_mark(node)


def note_cores(state: State, machine: Machine, before: int) -> None:
    """Most Hellos cannot change which machine is the largest, and need no look at the others."""
    most = state.default_pool.spec.task_slots_per_node if state.default_pool else 0
    if machine.record.cores > most or machine.record.cores < before == most:
        follow_cores(state)


def follow_cores(state: State) -> None:
    """The default pool's slots per node are those of the largest machine."""
    if (pool := state.default_pool) and pool.spec.task_slots_per_node != (cores := most_cores(state)):
        pool.record.spec, pool.record.modified = replace(pool.spec, task_slots_per_node=cores), state.now
        state.save_and_mark(pool)
        state.mark_to_fill(pool.name)


def choose(state: State, pool: Pool, count: int) -> list[Machine]:
    """The machines for so many new nodes, or for as many as there are machines."""
    if not state.settings.is_cluster:
        connected = [machine for machine in state.machines.values() if machine.connected]
        return [connected[(len(pool.nodes) + each) % len(connected)] for each in range(count if connected else 0)]
    size, need = pool.spec.vm_size.casefold(), largest_request(state, pool)
    sized = [each for each in state.machines.values() if each.record.labels.get(SIZE_LABEL, "").casefold() == size]
    allowed = sized if sized or size in state.vm_sizes else state.machines.values()
    free = (machine for machine in allowed if _can_take_node(machine, pool) and not machine.record.is_drained)
    free = (machine for machine in free if not unix_accounts.problem(state, pool.record.owner, machine))
    if state.settings.is_elastic:
        free = (machine for machine in free if need.fits(machine.capacity))

    def unsuitability(machine: Machine) -> tuple[float, ...]:
        record, others = machine.record, sum(not node.pool.record.is_default for node in machine.nodes.values())
        # Nothing tells whether a client's pool will need GPUs, and a node never moves.
        gpus = len(record.gpus) if pool.record.is_for_a_run else -len(record.gpus)
        is_held = bool(pool.stranded) and machine.held_until > state.now
        return record.shortage is not None, not need.fits(machine.capacity), is_held, others, gpus, -record.cores

    chosen = nsmallest(count, free, key=unsuitability)
    # One that is too small must not take the place of one that fits and may return.
    awaited = sum(need.fits(machine.capacity) and _is_awaited(machine, pool) for machine in allowed)
    return [machine for rank, machine in enumerate(chosen) if need.fits(machine.capacity) or rank + awaited < count]


def largest_request(state: State, pool: Pool) -> Resources:
    """The memory and GPUs of the largest process in the job of `run` that owns the pool, going by its first tasks."""
    # Not by the queue: a job whose tasks all run is in none, and may yet lose a machine.
    owners = (job for job in state.jobs.values() if job.record.own_pool == pool.record.key)
    if not pool.record.is_for_a_run or (job := next(owners, None)) is None:
        return NOTHING
    asked = [NOTHING]
    for task in islice(job.tasks.values(), _SAMPLED_TASKS):
        asked += [need.resources for need in task.gang.needs] if task.gang else [task.resources]
    return Resources.of(0, max(each.memory for each in asked), max(each.gpu_count for each in asked))


def former_node(machine: Machine, pool: Pool) -> Node | None:
    """One that was replaced, and could take a place again."""
    nodes = (node for node in machine.nodes.values() if node.pool is pool and node.record.is_replaced)
    return next((node for node in nodes if node.record.phase is not NodePhase.CLEARING), None)


def _can_take_node(machine: Machine, pool: Pool) -> bool:
    has_one = any(node.pool is pool for node in machine.nodes.values()) and not former_node(machine, pool)
    return machine.connected and not machine.record.is_leaving and not has_one


def _is_awaited(machine: Machine, pool: Pool) -> bool:
    has_one = any(node.pool is pool and not (node.is_stranded or node.is_leaving) for node in machine.nodes.values())
    return not (machine.connected or machine.record.is_leaving or machine.record.is_drained or has_one)
