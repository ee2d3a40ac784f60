"""What Azure does to nodes unasked. Only `batchyard.testing` calls these operations."""

from batchyard.core.pools import node_lifecycle, node_operations
from batchyard.core.state import State
from batchyard.model.errors import BatchError
from batchyard.model.records import Failure, NodeIntent, NodePhase
from batchyard.model.specs.pools import DrainOption


def hold_nodes(state: State, pool_id: str | None) -> None:
    """Nodes that boot from now on get no further than `starting`. The pool need not exist yet."""
    state.held_pools.append(pool_id and pool_id.lower())


def release_nodes(state: State, pool_id: str | None) -> None:
    state.held_pools.remove(pool_id and pool_id.lower())
    for node in state.nodes.values():
        state.mark_dirty(node)


def preempt_node(state: State, pool_id: str, node_id: str) -> None:
    """The node loses its tasks and files, and keeps its place in the pool. A gang gets its notice and grace."""
    node = node_operations.settled_node(state, pool_id, node_id)
    if node.record.dedicated:
        raise BatchError("OperationNotValidOnNode", "The node is dedicated. Only a low-priority node can be preempted.")
    node_lifecycle.drain(state, node, NodeIntent.PREEMPT, DrainOption.REQUEUE)


def fail_node(state: State, pool_id: str, node_id: str, code: str, message: str) -> None:
    """The node loses its tasks without notice, and keeps its files."""
    node = node_operations.settled_node(state, pool_id, node_id)
    node.record.errors = (Failure(code=code, message=message, category="servererror"),)
    node_lifecycle.stop_tasks(state, node, DrainOption.REQUEUE)
    node_lifecycle.halt(state, node, NodePhase.BROKEN)


def restore_node(state: State, pool_id: str, node_id: str) -> None:
    node = state.node(pool_id, node_id)
    if node.record.intent is not None or node.record.phase not in (NodePhase.PREEMPTED, NodePhase.BROKEN):
        reason = f"The node's state is {node.record.state}. Only a preempted or failed node can be restored."
        raise BatchError("OperationNotValidOnNode", reason)
    if node.record.phase is NodePhase.PREEMPTED:
        node_lifecycle.boot(state, node)
    else:
        node_lifecycle.drain(state, node, NodeIntent.REBOOT, DrainOption.REQUEUE)
