"""What runs on each machine, and what is reserved for it."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field

from batchyard.core.orders.orders import PROCESS_KINDS
from batchyard.core.state import State
from batchyard.core.state.compute import Machine, Node
from batchyard.model import status
from batchyard.model.records import OrderKind, OrderRecord, TaskState
from batchyard.model.replies.machines import MachineInfo, MachineNode, MachineState
from batchyard.model.replies.usage import GpuUsage, MachineUsage, Reserved, TaskUsage
from batchyard.model.resources import Resources

_UPLOADS = frozenset({OrderKind.UPLOAD, OrderKind.MEMBER_UPLOAD})


@dataclass
class Unheard:
    """The machines whose agents are silent or out of reach, and the keys of the jobs and tasks that run there."""

    machines: set[str] = field(default_factory=set)
    jobs: set[int] = field(default_factory=set)
    tasks: set[int] = field(default_factory=set)
    # Those that can be asked whether they are silent.
    connected: list[str] = field(default_factory=list)


def unheard(state: State, silent: Set[str]) -> Unheard:
    found = Unheard()
    for machine in _known(state):
        name = machine.record.name
        if machine.connected:
            found.connected.append(name)
        if name in silent or not machine.connected:
            found.machines.add(name)
            orders = [order for node in machine.nodes.values() for order in node.orders.values() if _runs(order)]
            found.jobs.update(order.job for order in orders)
            found.tasks.update(order.task for order in orders)
    return found


def machines(state: State, *, with_tasks: bool) -> list[MachineUsage]:
    """Without the figures, which only the agents know."""
    return [_machine(state, machine, with_tasks) for machine in _known(state)]


def inventory(state: State) -> list[MachineInfo]:
    return [_info(state, machine) for machine in _known(state)]


def machines_of(state: State, job_id: str, task_id: str | None = None) -> set[str]:
    """Those that a job's or a task's progress hangs on.

    For work that has no place yet, that is the machine that all pools share, if there is one.
    """
    job = state.job(job_id)
    if task_id is None:
        held, waits = [*job.task_orders.values(), *job.other_orders.values()], bool(job.tasks)
    else:
        task = state.task(job, task_id)
        gang, order = state.gangs.get(task.key), job.placed.get(task.key)
        held = list(gang.allocations.values()) if gang else [order] if order else []
        waits = task.state is TaskState.ACTIVE
    found = [state.nodes[order.node_id].machine for order in held]
    if waits and not job.has_ended and not state.settings.is_cluster:
        found += state.machines.values()
    return {machine.record.name for machine in found}


def _known(state: State) -> list[Machine]:
    """One without an address has yet to say its first Hello."""
    return [machine for machine in state.machines.values() if machine.record.address]


def _info(state: State, machine: Machine) -> MachineInfo:
    record, usage = machine.record, _machine(state, machine, with_tasks=False)
    reach = MachineState.UP if machine.connected else MachineState.DOWN if record.lost else MachineState.UNREACHABLE
    condition, nodes = MachineState.LEAVING if record.is_leaving else reach, machine.nodes.values()
    is_drained = not any(node.record.scheduling_enabled for node in nodes) if nodes else record.is_drained
    is_busy = any(node.record.used_slots for node in nodes)
    return MachineInfo(
        machine=record.name,
        host=record.host,
        hostname=usage.hostname,
        address=record.address,
        state=condition,
        status=status.of_machine(condition, is_drained=is_drained, is_busy=is_busy),
        alive=machine.connected,
        cores=record.cores,
        gpus=len(record.gpus),
        labels=record.labels,
        memory=record.memory,
        memory_enforcement=record.memory_enforcement or None,
        save_failure=machine.saves.failure.message if machine.saves.failure else None,
        reserved=usage.reserved,
        drained=record.is_drained,
        nodes=tuple(
            MachineNode(pool_id=node.pool.spec.id, node_id=node.id, drained=not node.record.scheduling_enabled)
            for node in machine.nodes.values()
        ),
    )


def _machine(state: State, machine: Machine, with_tasks: bool) -> MachineUsage:
    orders = [(node, order) for node in machine.nodes.values() for order in node.orders.values() if not order.prefetch]
    held = [_reserved(state, node, order.resources) for node, order in orders]
    shares = defaultdict[str, float](float)
    for _, order in orders:
        for gpu in order.gpus:
            shares[gpu] += order.resources.gpu_count / len(order.gpus)
    return MachineUsage(
        machine=machine.record.name,
        hostname=machine.record.hostname or machine.record.address,
        cores=machine.record.cores,
        reserved=Reserved(
            cores=sum(each.cores for each in held),
            memory=sum(each.memory for each in held),
            gpus=sum(each.gpus for each in held),
        ),
        gpus=tuple(GpuUsage(id=gpu, reserved=shares[gpu]) for gpu in machine.record.gpus),
        tasks=tuple(_task(state, node, order) for node, order in orders if with_tasks and _runs(order)),
        problem="It is down." if machine.record.lost else "",
    )


def _runs(order: OrderRecord) -> bool:
    return order.sent is not None and (order.kind in PROCESS_KINDS or order.kind in _UPLOADS)


def _task(state: State, node: Node, order: OrderRecord) -> TaskUsage:
    job = state.jobs_by_key.get(order.job)
    task = job.tasks.get(order.task) if job else None
    holder, is_member = order, order.kind in (OrderKind.MEMBER, OrderKind.MEMBER_UPLOAD)
    if is_member and (gang := state.gangs.get(order.task)):
        allocations = (each for each in node.orders.values() if each.key in gang.allocations)
        holder = next((each for each in allocations if each.rank == order.rank), order)
    return TaskUsage(
        key=order.key,
        kind="upload" if order.kind in _UPLOADS else order.kind.value,
        job_id=job.spec.id if job else None,
        task_id=task.id if task else None,
        rank=order.rank if is_member else None,
        pool_id=node.pool.spec.id,
        node_id=node.id,
        reserved=_reserved(state, node, holder.resources),
        gpu_ids=holder.gpus,
    )


def _reserved(state: State, node: Node, resources: Resources) -> Reserved:
    cores = 0.0
    if node.pool.record.is_default:
        cores = resources.slots
    elif state.settings.is_cluster:
        cores = node.cores_for(resources.slots)
    return Reserved(cores=cores, memory=resources.memory, gpus=float(resources.gpu_count))
