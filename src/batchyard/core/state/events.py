"""Records each change of state for the event stream."""

from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.state import State
from batchyard.core.state.work import Job
from batchyard.model.records import TaskRecord, TaskState
from batchyard.model.replies.events import Change, EventKind


def of_task(state: State, job: Job, task: TaskRecord, new_state: str) -> None:
    change = Change(
        EventKind.TASK, state.now, task.id, new_state, job.record.spec.id, task.node_id, user=job.record.owner
    )
    if new_state is TaskState.COMPLETED:
        change.result, change.exit_code = "failure" if task.failure else "success", task.exit_code
    state.unit_of_work.add_event(change)


def of_job(state: State, job: Job, new_state: str) -> None:
    state.unit_of_work.add_event(Change(EventKind.JOB, state.now, job.spec.id, new_state, user=job.record.owner))


def of_node(state: State, node: Node, new_state: str) -> None:
    pool = node.pool.record
    state.unit_of_work.add_event(Change(EventKind.NODE, state.now, node.id, new_state, pool.spec.id, user=pool.owner))


def of_pool(state: State, pool: Pool, new_state: str) -> None:
    state.unit_of_work.add_event(Change(EventKind.POOL, state.now, pool.spec.id, new_state, user=pool.record.owner))
