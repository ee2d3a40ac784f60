"""The bookkeeping of orders. A task's order holds its slots from placement until its processes are known to be gone."""

from typing import TypeVar

from batchyard.core.account import applications
from batchyard.core.orders.commands import command_for
from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Machine, Node
from batchyard.core.state.work import Gang, Job, most_final
from batchyard.model.ledger import Charge
from batchyard.model.protocol.messages import Boot, Command, Launch, Prefetch, Result, Stop
from batchyard.model.records import OrderKind, OrderRecord, StopReason
from batchyard.model.resources import NOTHING, WHOLE_GPU, Resources, tightest
from batchyard.model.times import UNLIMITED, UNLIMITED_TEXT, after

Key = TypeVar("Key")

PROCESS_KINDS = frozenset(
    {
        OrderKind.TASK,
        OrderKind.START_TASK,
        OrderKind.PREPARATION,
        OrderKind.RELEASE,
        OrderKind.MEMBER,
        OrderKind.COORDINATOR,
    }
)
SLOT_KINDS = frozenset({OrderKind.TASK, OrderKind.UPLOAD, OrderKind.ALLOCATION})


def create(
    state: State,
    kind: OrderKind,
    node: Node,
    directory: str,
    job: Job | None = None,
    *,
    task: int = 0,
    rank: int = 0,
    resources: Resources = NOTHING,
    retry: bool = False,
    prefetch: bool = False,
) -> OrderRecord:
    order = OrderRecord(
        key=state.unit_of_work.new_key(),
        kind=kind,
        node_id=node.id,
        directory=directory,
        job=job.key if job else 0,
        task=task,
        rank=rank,
        slots=resources.slots,
        memory=resources.memory,
        gpus=_choose_devices(node.machine, resources) if resources.has_gpus else (),
        gpu_share=resources.shares[0].size if resources.shares else 0,
        owner=job.owner if job else 0,
        since=state.now if resources else 0,
        millicores=state.millicores_for(node, resources.slots),
        retry=retry,
        prefetch=prefetch,
    )
    index(state, order)
    _save(state, order)
    _count_slots(state, order, +1)
    if (order.gpus or order.memory) and not state.settings.is_cluster:
        # A task in another pool that lacked only a slot may need a reservation now.
        for name in state.wide_jobs:
            state.mark_to_fill(name)
    return order


def _choose_devices(machine: Machine, asked: Resources) -> tuple[str, ...]:
    if asked.shares and (gap := tightest(machine.gaps, asked.shares[0].size)):
        return (gap.device,)
    return tuple(machine.free_gpus[: asked.gpus or 1])


def index(state: State, order: OrderRecord) -> None:
    if order.kind is OrderKind.ALLOCATION and order.task not in state.gangs:
        state.gangs[order.task] = Gang(order.task, order.job)
    for place in _indexes(state, order):
        place[order.key] = order
    if order.gpus or order.memory:
        _count_shared(state, order, +1)
    _count_cores(state, order, +1)


def promote(state: State, order: OrderRecord) -> None:
    """A prefetched order has started."""
    _unindex(state, order)
    order.prefetch, order.since = False, state.now
    index(state, order)
    _count_slots(state, order, +1)
    _save(state, order)


def send(state: State, order: OrderRecord, time_limit: str = UNLIMITED_TEXT) -> None:
    start_clock(state, order, time_limit)
    tell_agent(state, order, command_for(state, order))


def start_clock(state: State, order: OrderRecord, time_limit: str) -> None:
    order.sent = state.now
    limit(state, order, time_limit)


def issue(state: State, kind: OrderKind, node: Node, directory: str, job: Job | None = None) -> None:
    send(state, create(state, kind, node, directory, job))


def limit(state: State, order: OrderRecord, time_limit: str) -> None:
    """Set the time that an order has, counted from when it was sent."""
    if order.sent is not None and not order.prefetch and order.kind is not OrderKind.UPLOAD:
        deadline = after(order.sent, time_limit)
        order.deadline = deadline if deadline < UNLIMITED else None
        state.timers.set(order.key, deadline)
        _save(state, order)


def reconcile(state: State, key: int) -> None:
    """Only its deadline makes an order dirty."""
    order = state.orders[key]
    stop(state, order, StopReason.TIMED_OUT, graceful=has_grace(state, order))


def has_grace(state: State, order: OrderRecord) -> bool:
    """Whether a planned stop gives it more time than the usual. A gang decides that for its members."""
    job = state.jobs_by_key.get(order.job)
    return order.kind is OrderKind.TASK and job is not None and job.spec.run is not None


def stop(state: State, order: OrderRecord, reason: StopReason, *, graceful: bool = False) -> None:
    """Stopping an allocation stops its whole gang."""
    if order.kind is OrderKind.ALLOCATION:
        state.mark_dirty(state.gangs[order.task])
    elif order.stop is None or (order.graceful and not graceful):
        order.graceful = graceful
        tell_agent(state, order, Stop(order=order.key, graceful=graceful))
    elif order.stop is reason:
        return
    order.stop = most_final({order.stop, reason})
    _save(state, order)


def close(state: State, order: OrderRecord, report: Result | None = None) -> None:
    if order.since and not order.prefetch:
        _charge(state, order, report)
    _unindex(state, order)
    state.unit_of_work.delete(order)
    state.forget(order.key)
    state.mark_dirty(state.nodes[order.node_id])
    _count_slots(state, order, -1)
    if (order.gpus or order.memory) and not state.settings.is_cluster:
        state.mark_all_to_fill()
    if gang := state.gangs.get(order.task):
        state.mark_dirty(gang)
    if job := state.jobs_by_key.get(order.job):
        state.mark_dirty(job)


def _charge(state: State, order: OrderRecord, report: Result | None) -> None:
    start, end = order.since, state.now
    if report is not None and not state.nodes[order.node_id].machine.connected:
        # The result may have waited for days, while the server was down. Only then is the machine's clock believed.
        start, end = min(start, report.start_time), min(end, report.end_time)
    state.unit_of_work.add_charge(Charge.of(order, start, end))


def tell_agent(state: State, order: OrderRecord, command: Command) -> None:
    node, work = state.nodes[order.node_id], command.launch if isinstance(command, Prefetch) else command
    if isinstance(work, Launch | Boot) and work.packages:
        applications.note_copies(state, node, work.packages)
    if node.machine.connected:
        state.unit_of_work.send(node.machine.record.name, command)
    elif node.machine.record.lost:
        state.mark_dirty(node.machine)


def _save(state: State, order: OrderRecord) -> None:
    """Forecasts are made from orders, so those of its node are out of date."""
    state.unit_of_work.save(order)
    node, is_cluster = state.nodes[order.node_id], state.settings.is_cluster
    if order.slots and not order.prefetch and (is_cluster or node.pool.forecasts):
        # The clock of a gang's first allocation is that of all its allocations.
        gang = state.gangs.get(order.task)
        for each in gang.allocations.values() if gang and order is gang.first_allocation else (order,):
            state.nodes[each.node_id].touch()
            if is_cluster:
                queues.tell_neighbours(state, state.nodes[each.node_id])


def _indexes(state: State, order: OrderRecord) -> list[dict[int, OrderRecord]]:
    node, job = state.nodes[order.node_id], state.jobs_by_key.get(order.job)
    places = [state.orders, node.orders]
    if job is not None:
        places.append(job.task_orders if order.kind in SLOT_KINDS and order.rank == 0 else job.other_orders)
    if gang := state.gangs.get(order.task):
        places.append(gang.allocations if order.kind is OrderKind.ALLOCATION else gang.work)
    if order.gpus or order.memory:
        places.append(node.machine.holders)
    if order.kind is OrderKind.BOOT and node.pool.spec.mount_configuration:
        places.append(state.mounting)
    if order.kind is OrderKind.START_TASK and node.record.start_task and node.record.start_task.wait_for_success:
        places.append(node.machine.start_tasks)
    if order.prefetch:
        places += [node.prefetch, job.prefetch] if job else [node.prefetch]
    return places


def _unindex(state: State, order: OrderRecord) -> None:
    for place in _indexes(state, order):
        del place[order.key]
    node = state.nodes[order.node_id]
    if order.gpus or order.memory:
        _count_shared(state, order, -1)
    _count_cores(state, order, -1)
    if not node.prefetch:
        node.pool.prefetching.pop(node.id, None)


def _count_shared(state: State, order: OrderRecord, sign: int) -> None:
    node = state.nodes[order.node_id]
    machine = node.machine
    machine.used_memory += sign * order.memory
    state.gpu_shares += sign * bool(order.gpu_share)
    for gpu in order.gpus:
        _tally(machine.used_gpus, gpu, sign * (order.gpu_share or WHOLE_GPU))
    node.touch()


def _count_cores(state: State, order: OrderRecord, sign: int) -> None:
    """On the local engine only the default pool's slots stand for cores, so there pools have none to share."""
    if order.prefetch or order.kind not in SLOT_KINDS:
        return
    fair_share.count(state, order, sign)
    if not state.settings.is_cluster:
        return
    node = state.nodes[order.node_id]
    _tally(node.machine.busy, node, sign * order.slots)
    _tally(state.busy_pools, node.pool.name, sign)
    if job := state.jobs_by_key.get(order.job):
        job.millicores += sign * order.millicores
    queues.tell_neighbours(state, node)


def _tally(counts: dict[Key, int], key: Key, change: int) -> None:
    if count := counts.pop(key, 0) + change:
        counts[key] = count


def _count_slots(state: State, order: OrderRecord, sign: int) -> None:
    if order.kind in SLOT_KINDS and not order.prefetch:
        node = state.nodes[order.node_id]
        node.record.running_tasks += sign
        node.record.used_slots += sign * order.slots
        state.save_and_mark(node)
