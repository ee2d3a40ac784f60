"""A reason to wait, and the one that each node of a pool gives for not taking a task."""

from collections import Counter

import msgspec

from batchyard.core.placement import feasibility, sizing
from batchyard.core.placement.feasibility import Rejection, Unschedulable
from batchyard.core.state import State
from batchyard.core.state.compute import Node, Pool
from batchyard.core.state.work import Job
from batchyard.core.tasks import eligibility
from batchyard.model.records import Execution, TaskRecord

_SAMPLES = 10


class Reason(msgspec.Struct, frozen=True):
    code: str
    message: str
    stuck: bool = False
    stderr_tail: str = ""
    remedy: str = ""
    node_id: str = ""


_BUSY = Reason("Busy", "too few slots are free")
_PLAIN_REASONS = {
    Unschedulable.NOT_DEDICATED: Reason(
        "NoDedicatedNode", "the job manager does not allow a low-priority node", stuck=True
    ),
    Unschedulable.SCHEDULING_DISABLED: Reason("SchedulingDisabled", "scheduling is disabled", stuck=True),
    Unschedulable.DEALLOCATED: Reason("Deallocated", "it is deallocated", stuck=True),
    Unschedulable.OUT_OF_REACH: Reason("OutOfReach", "its agent is out of reach"),
    Unschedulable.START_TASK_RUNNING: Reason("Starting", "the start task is running"),
    Unschedulable.BOOTING: Reason("Busy", "it is starting"),
    Unschedulable.NO_ROOM: _BUSY,
    Unschedulable.NOMINATED: _BUSY,
}


def node_reasons(state: State, pool: Pool, job: Job, task: TaskRecord) -> dict[Node, Reason]:
    asked = sizing.request_of(state, pool, job, task).needs[0].resources
    return {
        node: _in_words(state, job, node, feasibility.check(state, job, task, node, asked, node.free))
        for node in pool.nodes.values()
        if not node.is_leaving
    }


def _in_words(state: State, job: Job, node: Node, rejection: Rejection | None) -> Reason:
    """A node with room for one member of a gang that waits counts as busy too."""
    record = node.record
    if node.machine.record.lost:
        return Reason("OutOfReach", "its machine is down")
    # What went wrong on a node may quote its pool's settings.
    is_guest = node.pool.record.owner != job.owner and not state.users[job.owner].is_admin
    match rejection.cause if rejection else Unschedulable.NO_ROOM:
        case Unschedulable.FOREIGN:
            objection = eligibility.objection(state, job, node.machine)
            assert objection is not None
            return Reason(objection.code, objection.words, stuck=objection.is_lasting)
        case Unschedulable.RESTARTING:
            return Reason("Restarting", f"it is {record.state}")
        case Unschedulable.PREPARATION_FAILED:
            return _failed("PreparationFailed", "job preparation", job.job_nodes[node.id].record.preparation)
        case Unschedulable.START_TASK_FAILED if is_guest:
            return Reason("StartTaskFailed", "the start task failed", stuck=True)
        case Unschedulable.BROKEN if is_guest:
            return Reason("NodeUnusable", "it is unusable", stuck=True)
        case Unschedulable.START_TASK_FAILED:
            return _failed("StartTaskFailed", "the start task", record.start_task_info)
        case Unschedulable.BROKEN:
            return Reason("NodeUnusable", f"it is unusable ({record.errors[0].message})", stuck=True)
        case Unschedulable.RESOURCE_PRESSURE:
            code, words = record.errors[0].code, record.errors[0].message.rstrip(".")
            lack = f"it is short of {'disk' if code == 'DiskFull' else 'resources'}"
            return Reason(code, lack if is_guest else f"{lack} ({words})")
        case cause:
            return _PLAIN_REASONS[cause]


def _failed(code: str, what: str, execution: Execution | None) -> Reason:
    assert execution is not None
    assert execution.failure is not None
    exited = execution.failure.code == "FailureExitCode"
    cause = f"with exit code {execution.exit_code}" if exited else f"({execution.failure.message.rstrip('.')})"
    return Reason(code, f"{what} failed {cause}", stuck=True, stderr_tail=execution.stderr_tail)


def tally(reasons: list[Reason]) -> str:
    counts = Counter(reason.message for reason in reasons).most_common(_SAMPLES)
    return " ".join(f"On {count_of(count, 'node')}, {message}." for message, count in counts)


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
