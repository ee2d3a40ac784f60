"""Removes the directories of tasks. Finished tasks are not in memory, so the archive knows which is next."""

from batchyard.core import orders
from batchyard.core.entities import Job
from batchyard.core.state import State
from batchyard.model import layout
from batchyard.model.records import OrderKind, TaskRecord
from batchyard.model.times import UNLIMITED, after

# Bounds the work of one step; the rest follows at once, between other events.
_BATCH = 200


def retain(state: State, task: TaskRecord, retention_time: str) -> None:
    task.expires = after(state.now, retention_time)
    state.next_expiry = min(state.next_expiry, task.expires)


def erase_directory(state: State, job: Job, task: TaskRecord) -> None:
    task.expires = None
    node_ids = [member.node_id for member in task.gang.members] if task.gang else [task.node_id or ""]
    for node_id in dict.fromkeys(node_ids):
        if node_id in state.nodes and not task.cleaned:
            orders.issue(state, OrderKind.ERASE, state.nodes[node_id], layout.task_directory(job.spec.id, task.id))


def expire(state: State) -> None:
    """Each search starts where the last ended, so the rows of a deleted job are passed once and never stay due."""
    expired = state.ledger.archive().expired_tasks(state.now, _BATCH, since=state.next_expiry)
    for task in expired:
        erase_directory(state, state.jobs_by_key[task.job], task)
        task.cleaned = True
        state.save_task(task)
    since = state.next_expiry if len(expired) == _BATCH else state.now + 1
    state.next_expiry = state.ledger.archive().next_expiry(since) or UNLIMITED
