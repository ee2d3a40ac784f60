"""The users of a node, which are recorded only."""

from msgspec.structs import replace

from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.model.errors import BatchError
from batchyard.model.records import NodeState, NodeUser
from batchyard.model.specs.nodes import NodeUserChange, NodeUserSpec
from batchyard.model.times import DAY, Instant, parse_instant

_MOST_USERS = 100


def add_user(state: State, pool_id: str, node_id: str, spec: NodeUserSpec) -> None:
    node = _open_node(state, pool_id, node_id)
    users = _users(state, node)
    if spec.name in users:
        raise BatchError("NodeUserExists")
    if len(users) >= _MOST_USERS:
        raise BatchError("OperationNotValidOnNode", f"A node may have {_MOST_USERS} users.")
    users[spec.name] = NodeUser(name=spec.name, is_admin=spec.is_admin, expires=_expiry(state, spec))
    _save(state, node, users)


def replace_user(state: State, pool_id: str, node_id: str, name: str, change: NodeUserChange) -> None:
    node = _open_node(state, pool_id, node_id)
    users = _users(state, node, including=name)
    users[name] = replace(users[name], expires=_expiry(state, change))
    _save(state, node, users)


def delete_user(state: State, pool_id: str, node_id: str, name: str) -> None:
    node = _open_node(state, pool_id, node_id)
    users = _users(state, node, including=name)
    del users[name]
    _save(state, node, users)


def _open_node(state: State, pool_id: str, node_id: str) -> Node:
    node = state.node(pool_id, node_id)
    if node.record.state not in (NodeState.IDLE, NodeState.RUNNING):
        raise BatchError("OperationNotValidOnNode", f"The node's state is {node.record.state}.")
    return node


def _users(state: State, node: Node, including: str | None = None) -> dict[str, NodeUser]:
    users = {user.name: user for user in node.record.users if user.expires > state.now}
    if including is not None and including not in users:
        raise BatchError("NodeUserNotFound")
    return users


def _expiry(state: State, change: NodeUserChange) -> Instant:
    return parse_instant(change.expiry_time) if change.expiry_time else state.now + DAY


def _save(state: State, node: Node, users: dict[str, NodeUser]) -> None:
    node.record.users = tuple(users.values())
    state.save_and_mark(node)
