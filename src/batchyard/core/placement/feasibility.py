"""Whether a node can take a task and, if it cannot, why.

Placement, backfill, preemption and `why` all ask `check`. They differ only in the room that they offer: placement
offers what is free and not reserved, and `why` what is free. Backfill and preemption plan for room that is yet to
come, so they ask for nothing, and fit the task into their own forecast of the nodes that pass.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from batchyard.core.state import State, queues
from batchyard.core.state.compute import Machine, Node, Pool
from batchyard.core.state.work import Job
from batchyard.core.tasks import eligibility
from batchyard.model.records import NodePhase, Readiness, TaskRecord
from batchyard.model.resources import NOTHING, Resources


class Unschedulable(Enum):
    """Of several that apply, the first is given."""

    # The task is a job manager that does not allow a low-priority node.
    NOT_DEDICATED = auto()
    # The job needs its submitter's machine and user.
    FOREIGN = auto()
    SCHEDULING_DISABLED = auto()
    RESTARTING = auto()
    PREPARATION_FAILED = auto()
    START_TASK_FAILED = auto()
    BROKEN = auto()
    DEALLOCATED = auto()
    RESOURCE_PRESSURE = auto()
    OUT_OF_REACH = auto()
    START_TASK_RUNNING = auto()
    BOOTING = auto()
    NO_ROOM = auto()
    # Tasks are being preempted there for a job of a higher priority, or of another user.
    NOMINATED = auto()


class Rejection(NamedTuple):
    cause: Unschedulable
    # With NO_ROOM, how much more the task would need.
    lacking: Resources = NOTHING


_CAUSE_BY_PHASE = {
    NodePhase.START_TASK_FAILED: Unschedulable.START_TASK_FAILED,
    NodePhase.BROKEN: Unschedulable.BROKEN,
    NodePhase.DEALLOCATED: Unschedulable.DEALLOCATED,
}


def check(
    state: State, job: Job, task: TaskRecord, node: Node, asked: Resources = NOTHING, room: Resources = NOTHING
) -> Rejection | None:
    """None if the node can take the task, or one member of it, that asks for so much of this room."""
    if not node.record.dedicated and queues.needs_dedicated_node(job, task):
        return Rejection(Unschedulable.NOT_DEDICATED)
    if eligibility.is_foreign(state, job, node):
        return Rejection(Unschedulable.FOREIGN)
    if not node.is_schedulable or _preparation_has_failed(job, node):
        return Rejection(_why_closed(job, node))
    if asked is NOTHING:
        return None
    if not asked.fits(room):
        return Rejection(Unschedulable.NO_ROOM, asked.beyond(room))
    if asked.slots < node.slots and queues.is_exclusive(job, task):
        return Rejection(Unschedulable.NO_ROOM)
    if state.preemptible and is_nominated(state, job, node, asked):
        return Rejection(Unschedulable.NOMINATED)
    return None


def eligible_nodes(state: State, job: Job, task: TaskRecord, nodes: Iterable[Node]) -> Iterator[Node]:
    """Those that would take the task if they had room."""
    return (node for node in nodes if check(state, job, task, node) is None)


def is_nominated(state: State, job: Job, node: Node, asked: Resources) -> bool:
    """Whether what is asked for is being freed for its owner's job of a higher priority, or by another user."""
    neighbours = node.machine.nodes.values() if state.settings.is_cluster else (node,)
    sources: list[tuple[Pool, Node | Machine]] = [(other.pool, other) for other in neighbours]
    if asked.shared:
        sources.append((node.pool, node.machine))
    preempting = set()
    for pool, source in sources:
        for owner, priority in pool.nominated.get(source, {}).items():
            if owner == job.owner and priority > job.spec.priority:
                return True
            if pool.preempting.get(owner, 0) >= state.now:
                preempting.add(owner)
    # Users who both make room there would otherwise wait for each other.
    return bool(preempting) and job.owner not in preempting


def _why_closed(job: Job, node: Node) -> Unschedulable:
    record = node.record
    if not record.scheduling_enabled:
        return Unschedulable.SCHEDULING_DISABLED
    if record.intent is not None or record.phase is NodePhase.PREEMPTED:
        return Unschedulable.RESTARTING
    if _preparation_has_failed(job, node):
        return Unschedulable.PREPARATION_FAILED
    if record.phase in _CAUSE_BY_PHASE:
        return _CAUSE_BY_PHASE[record.phase]
    if record.errors:
        return Unschedulable.RESOURCE_PRESSURE
    if not node.machine.connected:
        return Unschedulable.OUT_OF_REACH
    return Unschedulable.START_TASK_RUNNING if record.phase is NodePhase.START_TASK else Unschedulable.BOOTING


def _preparation_has_failed(job: Job, node: Node) -> bool:
    job_node = job.job_nodes.get(node.id)
    return job_node is not None and job_node.record.readiness is Readiness.FAILED
