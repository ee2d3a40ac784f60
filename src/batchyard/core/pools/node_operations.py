"""What clients can do to nodes."""

from batchyard.core.pools import node_lifecycle
from batchyard.core.state import State, events
from batchyard.core.state.compute import Node
from batchyard.model.errors import BatchError, shorten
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


def drain_node(state: State, pool_id: str, node_id: str, option: DrainOption) -> None:
    """Unlike Batch's Disable Scheduling, it also stops the tasks of a node that is draining already."""
    node = settled_node(state, pool_id, node_id)
    if node.record.scheduling_enabled:
        _switch_scheduling(state, pool_id, node_id, enabled=False)
    node_lifecycle.stop_tasks(state, node, option)


def drain_machine(state: State, name: str) -> None:
    """Pools pass it over, and a node that it gets all the same starts with scheduling disabled."""
    _switch_machine(state, name, is_drained=True)


def undrain_machine(state: State, name: str) -> None:
    _switch_machine(state, name, is_drained=False)


def _switch_machine(state: State, name: str, *, is_drained: bool) -> None:
    if (machine := state.machines.get(name)) is None:
        raise BatchError("MachineNotFound", f"There is no machine {shorten(name)}.")
    machine.record.is_drained = is_drained
    state.unit_of_work.save(machine.record)
    for pool in state.pools.values():
        state.mark_dirty(pool)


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
    if node.record.state not in (NodeState.IDLE, NodeState.OFFLINE):
        # Batch's state stays as it is, but its status changes.
        events.of_node(state, node, node.record.state)
    state.save_and_mark(node)
    return node
