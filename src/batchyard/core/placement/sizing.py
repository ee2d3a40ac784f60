"""What a task asks of a particular pool, in one form for tasks and gangs."""

from itertools import groupby, islice

from batchyard.core.state import State, queues
from batchyard.core.state.entities import Job, Node, Pool
from batchyard.model.records import GangRecord, Need, TaskRecord
from batchyard.model.resources import total


def request_of(pool: Pool, job: Job, task: TaskRecord) -> GangRecord:
    """A gang that oversubscribes the pool asks for each node whole, and for what else its members there take."""
    if task.gang is None:
        return GangRecord(needs=(Need.of(1, queues.resources_on(pool, job, task)),))
    if not (shares := _members_by_node(pool, task)):
        return task.gang
    members = iter(task.gang.resources_by_rank)
    by_node = [total(islice(members, share)).with_slots(pool.spec.task_slots_per_node) for share in shares]
    return GangRecord(needs=tuple(Need.of(len(list(alike)), each) for each, alike in groupby(by_node)))


def nodes_by_rank(pool: Pool, task: TaskRecord, chosen: list[Node]) -> list[Node]:
    """Where each member goes, given the nodes that were chosen for a gang's request."""
    shares = _members_by_node(pool, task)
    return [node for node, share in zip(chosen, shares, strict=True) for _ in range(share)] if shares else chosen


def is_wide(state: State, request: GangRecord) -> bool:
    first = request.needs[0]
    return len(request.needs) > 1 or first.count > 1 or queues.is_wide(state, first.resources)


def _members_by_node(pool: Pool, task: TaskRecord) -> list[int]:
    """Empty unless the task oversubscribes the pool. The target counts, so a pool that is growing is waited for."""
    if task.gang is None or not task.gang.oversubscribes:
        return []
    members, nodes = sum(need.count for need in task.gang.needs), pool.target_nodes
    if members <= nodes * pool.spec.task_slots_per_node:
        return []
    return [members // nodes + (position < members % nodes) for position in range(nodes)]
