"""What a task asks of a particular pool, in one form for tasks and gangs."""

from itertools import groupby, islice

from batchyard.core.placement import binpack
from batchyard.core.state import queues
from batchyard.core.state.entities import Job, Node, Pool
from batchyard.model.records import GangRecord, Need, TaskRecord


def request_of(pool: Pool, job: Job, task: TaskRecord) -> GangRecord:
    """A gang that oversubscribes the pool asks for each node whole, and for the GPUs of the members that go there."""
    if task.gang is None:
        return GangRecord(needs=(Need(1, queues.slots_on(pool, job, task), task.gpus),))
    if not (shares := _members_by_node(pool, task)):
        return task.gang
    members = iter(binpack.needs_by_rank(task.gang))
    gpus = [sum(member.gpus for member in islice(members, share)) for share in shares]
    slots = pool.spec.task_slots_per_node
    return GangRecord(needs=tuple(Need(len(list(alike)), slots, count) for count, alike in groupby(gpus)))


def nodes_by_rank(pool: Pool, task: TaskRecord, chosen: list[Node]) -> list[Node]:
    """Where each member goes, given the nodes that were chosen for a gang's request."""
    shares = _members_by_node(pool, task)
    return [node for node, share in zip(chosen, shares, strict=True) for _ in range(share)] if shares else chosen


def is_wide(request: GangRecord) -> bool:
    """Whether one task's end may free too little for it."""
    first = request.needs[0]
    return len(request.needs) > 1 or max(first.count, first.slots, first.gpus) > 1


def _members_by_node(pool: Pool, task: TaskRecord) -> list[int]:
    """Empty unless the task oversubscribes the pool. The target counts, so a pool that is growing is waited for."""
    if task.gang is None or not task.gang.oversubscribes:
        return []
    members, nodes = sum(need.count for need in task.gang.needs), pool.target_nodes
    if members <= nodes * pool.spec.task_slots_per_node:
        return []
    return [members // nodes + (position < members % nodes) for position in range(nodes)]
