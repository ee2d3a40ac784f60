"""What clients can do to nodes."""

from batchyard.core.pools import node_lifecycle
from batchyard.core.state import State
from batchyard.core.state.entities import Node
from batchyard.model.errors import BatchError
from batchyard.model.records import (
    NodeIntent,
    NodeState,
)
from batchyard.model.specs.pools import DrainOption

_REFUSALS = {
    NodeState.CREATING: "NodeBeingCreated",
    NodeState.STARTING: "NodeBeingStarted",
    NodeState.REBOOTING: "NodeBeingRebooted",
    NodeState.REIMAGING: "NodeBeingReimaged",
    NodeState.LEAVING_POOL: "OperationNotValidOnNode",
    NodeState.DEALLOCATING: "OperationNotValidOnNode",
    NodeState.DEALLOCATED: "OperationNotValidOnNode",
    NodeState.PREEMPTED: "OperationNotValidOnNode",
}


def restart_node(state: State, pool_id: str, node_id: str, intent: NodeIntent, option: DrainOption) -> None:
    node_lifecycle.drain(state, settled_node(state, pool_id, node_id), intent, option)


def start_node(state: State, pool_id: str, node_id: str) -> None:
    node = state.node(pool_id, node_id)
    if node.record.state is not NodeState.DEALLOCATED:
        raise BatchError("OperationNotValidOnNode", f"The node's state is {node.record.state}, not deallocated.")
    node_lifecycle.boot(state, node)


def disable_scheduling(state: State, pool_id: str, node_id: str, option: DrainOption) -> None:
    node_lifecycle.stop_tasks(state, _switch_scheduling(state, pool_id, node_id, enabled=False), option)


def enable_scheduling(state: State, pool_id: str, node_id: str) -> None:
    _switch_scheduling(state, pool_id, node_id, enabled=True)


def settled_node(state: State, pool_id: str, node_id: str) -> Node:
    node = state.node(pool_id, node_id)
    if node.record.state in _REFUSALS:
        raise BatchError(_REFUSALS[node.record.state], f"The node's state is {node.record.state}.")
    return node


def _switch_scheduling(state: State, pool_id: str, node_id: str, *, enabled: bool) -> Node:
    node = settled_node(state, pool_id, node_id)
    if node.record.scheduling_enabled == enabled:
        raise BatchError("NodeAlreadyInTargetSchedulingState")
    node.record.scheduling_enabled = enabled
    state.save_and_mark(node)
    return node
