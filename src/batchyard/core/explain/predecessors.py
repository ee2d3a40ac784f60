"""Says what a held job waits for, by following its predecessors to the one that is the cause."""

from collections import deque
from collections.abc import Callable

from batchyard.core.explain import remedies, unschedulable
from batchyard.core.explain.reasons import Reason
from batchyard.core.jobs import job_dependencies, job_results
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model.records import JobState, Predecessor
from batchyard.model.specs.runs import After

# A cause that lies further back is not looked for.
_MOST_JOBS = 1_000


def why_held(state: State, job: Job, is_stuck: Callable[[str], bool]) -> Reason:
    """`is_stuck` takes the id of a job that is not held itself."""
    # Each with the job's own predecessor that leads to it.
    to_job_node = deque((awaited, awaited) for awaited in job.record.awaits)
    seen: set[tuple[int, After]] = set()
    while to_job_node and len(seen) < _MOST_JOBS:
        direct, awaited = to_job_node.popleft()
        if (awaited.key, awaited.condition) in seen:
            continue
        seen.add((awaited.key, awaited.condition))
        opening = _waits_for(direct) + ("" if awaited is direct else f", and through it for job {awaited.job_id}")
        other = state.jobs_by_key.get(awaited.key)
        if reason := _why_never(state, job, awaited, other, opening):
            return reason
        if other is None or other.has_ended or job_results.is_at_dead_end(other) or state.paused:
            continue
        if other.is_held and other.record.state is JobState.ACTIVE:
            to_job_node.extend((direct, earlier) for earlier in other.record.awaits)
        elif is_stuck(other.spec.id):
            return Reason("PredecessorStuck", f"{opening}, which is stuck.", True, remedy=_ask_about(awaited))
    if state.paused:
        return unschedulable.paused(job)
    first = job.record.awaits[0]
    return Reason("WaitingForJob", f"{_waits_for(first)}.{_hint(state, first)}", remedy=_ask_about(first))


def _why_never(state: State, job: Job, awaited: Predecessor, other: Job | None, opening: str) -> Reason | None:
    if awaited.condition in (After.END, After.START):
        return None
    met = job_dependencies.conditions_met(state, awaited)
    remedy = f"End this job with {remedies.command('cancel', job.spec.id)}, and submit it again."
    if other is None or other.record.state is JobState.DELETING or met == {After.START, After.END}:
        return Reason("PredecessorDeleted", f"{opening}, which was deleted.", True, remedy=remedy)
    if awaited.condition is After.FAILURE and After.SUCCESS in met:
        return Reason("PredecessorSucceeded", f"{opening}, which succeeded.", True, remedy=remedy)
    if awaited.condition is After.SUCCESS and After.FAILURE in met:
        retry = remedies.command("retry", awaited.job_id)
        remedy = f"{_ask_about(awaited)} If {retry} makes it succeed, this job goes on."
        return Reason("PredecessorFailed", f"{opening}, which ended without success.", True, remedy=remedy)
    return None


def _waits_for(awaited: Predecessor) -> str:
    task = f"task {awaited.task_id} of " if awaited.task else ""
    return f"The job waits for the {awaited.condition} of {task}job {awaited.job_id}"


def _hint(state: State, awaited: Predecessor) -> str:
    other = state.jobs_by_key.get(awaited.key)
    if other is None or other.has_ended or other.tasks or other.ends_with_its_tasks:
        return ""
    return " That job has no task left, but stays active until more are added or it is terminated."


def _ask_about(awaited: Predecessor) -> str:
    return f"{remedies.command('why', awaited.job_id)} says how it stands."
