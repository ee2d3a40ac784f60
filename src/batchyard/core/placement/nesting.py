"""Lets a job that a task has submitted go on, although that task and its like may hold every core while they wait.

Such a job queues like any other. But while its parent runs and none of the parent's jobs does, its next task starts
without free slots, and past any reservation. It holds its slots all the same, so the machine takes nothing else until
it is within its size again. Memory and GPUs must really be free, and its owner's caps hold.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from batchyard.core.placement import binpack, caps, feasibility, sizing
from batchyard.core.state import State, queues
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.room import Room
from batchyard.core.state.work import Job
from batchyard.model.records import OrderRecord, TaskRecord
from batchyard.model.specs.runs import ParentTask


def overdue(state: State, pool: Pool) -> Iterator[tuple[Job, TaskRecord, list[Node]]]:
    """For each parent that may be waiting in vain, a task and its nodes. Place each before asking for the next."""
    families: dict[tuple[ParentTask, int], list[Job]] = {}
    for job in state.nested.get(pool.name, {}).values():
        if job.spec.run and job.spec.run.parent:
            families.setdefault((replace(job.spec.run.parent, waits=False), job.owner), []).append(job)
    for (parent, owner), jobs in families.items():
        # A job manager only waits too.
        if any(key != job.record.manager for job in jobs for key in job.placed) or not orders_of(state, parent, owner):
            continue
        near = [node for node in state.nodes[parent.node_id].machine.nodes.values() if node.pool is pool]
        waiting = ((each, task) for each in jobs if each.queued_as for task in queues.next_tasks(each))
        for job, task in waiting:
            if nodes := _fit(state, pool, job, task, near) or _fit(state, pool, job, task, pool.nodes.values()):
                yield job, task, nodes
                break


def orders_of(state: State, parent: ParentTask, owner: int) -> list[OrderRecord]:
    """Those of the parent on its node. None are left once it has ended."""
    job, node = state.jobs.get(parent.job_id.lower()), state.nodes.get(parent.node_id)
    if job is None or node is None or job.owner != owner:
        return []
    # A preparation or a release has no task, and is known by its directory.
    return [
        order
        for order in node.orders.values()
        if order.job == job.key
        and parent.task_id == (job.tasks[order.task].id if order.task in job.tasks else order.directory.split("/")[-1])
    ]


def _fit(state: State, pool: Pool, job: Job, task: TaskRecord, nodes: Iterable[Node]) -> list[Node] | None:
    if not caps.allow(state, pool, job, task):
        return None
    eligible = feasibility.eligible_nodes(state, job, task, nodes)
    room = Room.of(eligible, lambda node: node.machine.free.with_slots(node.slots))
    return binpack.fit(sizing.request_of(state, pool, job, task), room, lambda node, _: -node.free_slots)
