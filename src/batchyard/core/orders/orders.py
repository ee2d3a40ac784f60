"""The bookkeeping of orders. A task's order holds its slots from placement until its processes are known to be gone."""

from batchyard.core.account import applications
from batchyard.core.orders.commands import command_for
from batchyard.core.state import State
from batchyard.core.state.entities import Gang, Job, Node, most_final
from batchyard.model.protocol.messages import Boot, Command, Launch, Standby, Stop
from batchyard.model.records import OrderKind, OrderRecord, StopReason
from batchyard.model.times import UNLIMITED, UNLIMITED_TEXT, after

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
SLOT_KINDS = frozenset({OrderKind.TASK, OrderKind.UPLOAD, OrderKind.SEAT})


def create(
    state: State,
    kind: OrderKind,
    node: Node,
    directory: str,
    job: Job | None = None,
    *,
    task: int = 0,
    rank: int = 0,
    slots: int = 0,
    gpus: int = 0,
    retry: bool = False,
    standby: bool = False,
) -> OrderRecord:
    order = OrderRecord(
        key=state.ledger.new_key(),
        kind=kind,
        node_id=node.id,
        directory=directory,
        job=job.key if job else 0,
        task=task,
        rank=rank,
        slots=slots,
        gpus=tuple(node.machine.free_gpus[:gpus]) if gpus else (),
        retry=retry,
        standby=standby,
    )
    index(state, order)
    state.save_order(order)
    _count_slots(state, order, +1)
    return order


def index(state: State, order: OrderRecord) -> None:
    if order.kind is OrderKind.SEAT and order.task not in state.gangs:
        state.gangs[order.task] = Gang(order.task, order.job)
    for place in _indexes(state, order):
        place[order.key] = order
    for gpu in order.gpus:
        state.nodes[order.node_id].machine.gpu_holders[gpu] = order


def promote(state: State, order: OrderRecord) -> None:
    """An order on standby has started."""
    _unindex(state, order)
    order.standby = False
    index(state, order)
    _count_slots(state, order, +1)
    state.save_order(order)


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
    if order.sent is not None and not order.standby and order.kind is not OrderKind.UPLOAD:
        deadline = after(order.sent, time_limit)
        order.deadline = deadline if deadline < UNLIMITED else None
        state.timers.set(order.key, deadline)
        state.save_order(order)


def review(state: State, key: int) -> None:
    """Only its deadline brings an order up for review."""
    stop(state, state.orders[key], StopReason.TIMED_OUT)


def stop(state: State, order: OrderRecord, reason: StopReason, *, graceful: bool = False) -> None:
    """Stopping a seat stops its whole gang."""
    if order.kind is OrderKind.SEAT:
        state.review(state.gangs[order.task])
    elif order.stop is None or (order.graceful and not graceful):
        order.graceful = graceful
        tell_agent(state, order, Stop(order=order.key, graceful=graceful))
    elif order.stop is reason:
        return
    order.stop = most_final({order.stop, reason})
    state.save_order(order)


def close(state: State, order: OrderRecord) -> None:
    _unindex(state, order)
    state.ledger.changes.orders[order.key] = None
    state.forget(order.key)
    state.review(state.nodes[order.node_id])
    _count_slots(state, order, -1)
    if order.gpus:
        state.fill_every_pool()
    if gang := state.gangs.get(order.task):
        state.review(gang)
    if job := state.jobs_by_key.get(order.job):
        state.review(job)


def tell_agent(state: State, order: OrderRecord, command: Command) -> None:
    node, work = state.nodes[order.node_id], command.launch if isinstance(command, Standby) else command
    if isinstance(work, Launch | Boot) and work.packages:
        applications.note_copies(state, node, work.packages)
    if node.machine.connected:
        state.ledger.send(node.machine.record.name, command)
    elif node.machine.record.lost:
        state.review(node.machine)


def _indexes(state: State, order: OrderRecord) -> list[dict[int, OrderRecord]]:
    node, job = state.nodes[order.node_id], state.jobs_by_key.get(order.job)
    places = [state.orders, node.orders]
    if job is not None:
        places.append(job.task_orders if order.kind in SLOT_KINDS and order.rank == 0 else job.other_orders)
    if gang := state.gangs.get(order.task):
        places.append(gang.seats if order.kind is OrderKind.SEAT else gang.work)
    if order.standby:
        places += [node.standby, job.standby] if job else [node.standby]
    return places


def _unindex(state: State, order: OrderRecord) -> None:
    for place in _indexes(state, order):
        del place[order.key]
    node = state.nodes[order.node_id]
    for gpu in order.gpus:
        del node.machine.gpu_holders[gpu]
    if not node.standby:
        node.pool.stocked.pop(node.id, None)


def _count_slots(state: State, order: OrderRecord, sign: int) -> None:
    if order.kind in SLOT_KINDS and not order.standby:
        node = state.nodes[order.node_id]
        node.record.running_tasks += sign
        node.record.used_slots += sign * order.slots
        state.save_node(node)
