"""A node with mounts boots only once the server has provided their folders, and its machine is known to see them."""

from typing import NamedTuple

from batchyard.core.orders import orders
from batchyard.core.pools import node_lifecycle
from batchyard.core.state import State
from batchyard.model.protocol.messages import Booted
from batchyard.model.records import Failure, Mount, OrderRecord, UserRecord
from batchyard.model.specs.fields import Recorded


class Request(NamedTuple):
    """The nodes of one pool on one machine."""

    pool: int
    machine: str
    configuration: tuple[Recorded, ...]
    owner: UserRecord
    # The keys of their boots.
    orders: list[int]


def are_due(state: State) -> bool:
    return any(_is_due(state, order) for order in state.mounting.values())


def _is_due(state: State, order: OrderRecord) -> bool:
    return order.sent is None and state.nodes[order.node_id].machine.connected


def wanted(state: State) -> list[Request]:
    requests: dict[tuple[int, str], Request] = {}
    for order in state.mounting.values():
        node = state.nodes[order.node_id]
        if _is_due(state, order):
            place = node.record.pool, node.record.machine
            request = Request(*place, node.pool.spec.mount_configuration, state.users[node.pool.record.owner], [])
            requests.setdefault(place, request).orders.append(order.key)
    return list(requests.values())


def provide(state: State, keys: list[int], mounts: tuple[Mount, ...] | Failure) -> None:
    for key in keys:
        if (order := state.mounting.get(key)) is None or order.sent is not None:
            continue
        if isinstance(mounts, Failure):
            orders.close(state, order)
            report = Booted(order=key, start_time=state.now, end_time=state.now, failure=mounts)
            node_lifecycle.finish_boot(state, order, report)
        else:
            state.nodes[order.node_id].record.mounts = mounts
            state.save_and_mark(state.nodes[order.node_id])
            orders.send(state, order)
