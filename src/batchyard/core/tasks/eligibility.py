"""Whose work may start on a node. Feasibility asks this before a placement, and a retry asks it again."""

from batchyard.core.state import State
from batchyard.core.state.entities import Job, Node


def may_start_again(state: State, job: Job, node: Node) -> bool:
    """For a retry in the same slots, which placement does not see."""
    return not state.paused and not is_foreign(state, job, node)


def is_foreign(state: State, job: Job, node: Node) -> bool:
    """Whether the job relies on its submitter's folder or environment, and would run on another host or as another."""
    run = job.spec.run
    if run is None or run.submitter is None:
        return False
    return run.submitter.host_id != node.machine.record.host_id or run.submitter.uid != str(task_uid(state, node))


def task_uid(state: State, node: Node) -> int | None:
    return node.machine.record.uid if state.settings.task_uid is None else state.settings.task_uid
