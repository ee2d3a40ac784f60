"""Says why a task waits or why it failed."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from batchyard.core.explain import causes, predecessors, remedies
from batchyard.core.explain.causes import Cause
from batchyard.core.explain.dependency_chain import DependencyChain, names_of
from batchyard.core.explain.reasons import Reason
from batchyard.core.explain.unschedulable import why_not_placed
from batchyard.core.gangs import absences
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.placement import backfill
from batchyard.core.state import State, queues
from batchyard.core.state.work import Gate, Job
from batchyard.core.tasks import directories
from batchyard.model import status
from batchyard.model.records import (
    GangPhase,
    GangRecord,
    JobNodeRecord,
    JobState,
    OrderKind,
    Readiness,
    TaskRecord,
    TaskState,
)
from batchyard.model.replies.explanations import (
    Explanation,
    HeldNode,
    JobExplanation,
    Outlook,
    ReservationReport,
    StepFailure,
)
from batchyard.model.replies.status import Result, Tone
from batchyard.model.resources import NOTHING
from batchyard.model.terminal_text import as_shown
from batchyard.model.times import UNLIMITED, format_instant

_SAMPLES = 10
# How many parents are followed for a task that is asked about, and for each sample of a job.
_LONGEST_CHAIN = 500
_LONGEST_SAMPLED_CHAIN = 32
_MOST_SEARCHED_FOR_SKIPPED = 10_000


def explain_task(state: State, job_id: str, task_id: str) -> Explanation:
    job = state.job(job_id)
    task = state.task(job, task_id)
    if not task.blocked or job.has_ended:
        return _explanation(task, _why(state, job, task))
    parents = DependencyChain(state, job, _some_failed(state, job), partial(_why, state, job))
    return _explanation(task, parents.why_blocked(task, _LONGEST_CHAIN, partial(is_stuck, state, job_id)))


def explain_job(state: State, job_id: str, found: list[Cause] | None = None) -> JobExplanation:
    """The causes of its failures are best `found` beforehand, as only a few tasks can be read here."""
    job, stuck = state.job(job_id), is_stuck(state, job_id)
    failed, why = _some_failed(state, job), partial(_why, state, job)
    waiting = [
        _explanation(task, why(task), 1 if task is job.waiting_manager else len(queues.line_of(job, task)))
        for task in queues.next_tasks(job)[:_SAMPLES]
    ]
    looked_at = islice(job.tasks.values(), _MOST_SEARCHED_FOR_SKIPPED if job.record.skipped_tasks else 0)
    if skipped := next((task for task in looked_at if task.skipped), None):
        waiting.append(_explanation(skipped, why(skipped), job.record.skipped_tasks))
    parents = DependencyChain(state, job, failed, why)
    for gate in _some_gates(job, failed):
        task = next(iter(gate.tasks.values()))
        reason = why(task) if job.has_ended else parents.why_blocked(task, _LONGEST_SAMPLED_CHAIN, lambda: stuck)
        waiting.append(_explanation(task, reason, len(gate.tasks)))
    return JobExplanation(
        stuck=stuck,
        waiting=_merged(waiting),
        failed=tuple(_failures(state, job, causes.of_tasks(failed) if found is None else found)),
        notice=_undelivered_notice(job),
    )


def is_stuck(state: State, job_id: str) -> bool:
    """It looks at one ready task of each size, and at no blocked one: those can only follow another's end."""
    job = state.job(job_id)
    only_waits = job.record.task_counts.active > 0 and not job.task_orders
    return only_waits and all(_why(state, job, task).stuck for task in queues.next_tasks(job))


def stuck_among(state: State, keys: Iterable[int]) -> set[int]:
    return {key for key in keys if key in state.open_jobs and is_stuck(state, state.open_jobs[key].spec.id)}


def reservation(state: State, pool_id: str) -> ReservationReport | None:
    kept = state.reservations.get(state.pool(pool_id).name)
    if kept is None:
        return None
    held = dict.fromkeys(kept.claim.slots, NOTHING)
    for node, resources in zip(kept.nodes, kept.request.resources_by_rank, strict=True):
        held[node] += resources
    start = backfill.starts_by(state, kept)
    return ReservationReport(
        job_id=kept.job.spec.id,
        task_id=kept.task.id,
        nodes=tuple(
            HeldNode(node_id=node.id, slots=each.slots, gpus=each.gpu_count, memory=each.memory)
            for node, each in held.items()
        ),
        starts_by=None if start == UNLIMITED else format_instant(max(start, state.now)),
    )


def failed_steps(job_id: str, job_nodes: list[JobNodeRecord]) -> tuple[StepFailure, ...]:
    steps = {
        "preparation": [(each.node_id, each.preparation) for each in job_nodes if each.preparation],
        "release": [(each.node_id, each.release) for each in job_nodes if each.release],
    }
    return tuple(
        StepFailure(
            step=step,
            node_ids=tuple(cause.names[: causes.MOST_NAMED]),
            count=len(cause.names),
            code=cause.failure.code,
            message=cause.failure.message,
            summary=cause.summary,
            stderr_tail=cause.stderr_tail,
            remedy=f"Read its output with {remedies.command('logs', job_id, option=f'--{step}')}.",
        )
        for step, runs in steps.items()
        for cause in causes.of_nodes(runs)
        # Preparation that was still running when the job ended is not at fault.
        if step == "release" or status.of_failure(cause.failure).result is not Result.CANCELLED
    )


def _failures(state: State, job: Job, found: list[Cause]) -> Iterator[Explanation]:
    for cause in found:
        # It may have been retried or deleted since it was read.
        if (task := state.find_task(job, cause.names[0])) and task.failure:
            explanation = _explanation(task, _why(state, job, task), len(cause.names))
            yield replace(explanation, others=tuple(cause.names[1 : causes.MOST_NAMED]))


def _merged(samples: list[Explanation]) -> tuple[Explanation, ...]:
    groups: dict[tuple[str, str, str], list[Explanation]] = {}
    for sample in samples:
        groups.setdefault((sample.code, sample.message, sample.stderr_tail), []).append(sample)
    return tuple(
        replace(
            first, count=first.count + sum(each.count for each in rest), others=tuple(each.task_id for each in rest)
        )
        for first, *rest in groups.values()
    )


def _undelivered_notice(job: Job) -> str:
    notice = next((notice for notice in job.record.notices if notice.failed_tries), None)
    if notice is None:
        return ""
    tries = "1 try" if notice.failed_tries == 1 else f"{notice.failed_tries} tries"
    if notice.due is None:
        return f"The notice of its end was given up after {tries}: {notice.problem}."
    failed = f"The notice of its end is not delivered after {tries}: {notice.problem}."
    return f"{failed} The next is at {format_instant(notice.due)}."


def _some_failed(state: State, job: Job) -> list[TaskRecord]:
    return state.unit_of_work.flush().failed_tasks(job.key, _SAMPLES) if job.record.task_counts.failed else []


def _some_gates(job: Job, failed: list[TaskRecord]) -> list[Gate]:
    """Those that wait for a failed task say the most, so they come first."""
    doomed = (gate for task in failed for parent in names_of(task) for gate in job.watchers.get(parent, ()))
    return list(dict.fromkeys(chain(islice(doomed, _SAMPLES), islice(job.gates.values(), _SAMPLES))))[:_SAMPLES]


def _explanation(task: TaskRecord, reason: Reason, count: int = 1) -> Explanation:
    return Explanation(
        task_id=task.id,
        code=reason.code,
        message=reason.message,
        stuck=reason.stuck,
        stderr_tail=as_shown(reason.stderr_tail),
        outlook=_outlook(task, reason),
        remedy=reason.remedy,
        count=count,
        summary=causes.summary_of(task.failure, task.stderr_tail) if task.failure else "",
        tone=status.of_failure(task.failure).tone if task.failure else Tone.WARY if reason.stuck else Tone.QUIET,
        node_id=reason.node_id,
    )


def _outlook(task: TaskRecord, reason: Reason) -> Outlook:
    if task.failure is not None:
        return Outlook.FAILED
    if task.state is TaskState.ACTIVE:
        return Outlook.NEVER if reason.stuck else Outlook.NOT_YET
    return Outlook.SUCCEEDED if task.state is TaskState.COMPLETED else Outlook.UNDER_WAY


def _why(state: State, job: Job, task: TaskRecord) -> Reason:
    if task.failure is not None:
        remedy = remedies.mend_failure(state, job, task)
        return Reason(task.failure.code, task.failure.message, stderr_tail=task.stderr_tail, remedy=remedy)
    if task.state is TaskState.COMPLETED:
        return Reason("Succeeded", "The task succeeded.")
    if task.state is TaskState.PREPARING and (machines := directories.awaited(state, task)):
        names = (directories.host_of(each) + " (out of reach)" * (not each.connected) for each in machines[:_SAMPLES])
        return Reason("MovingDirectory", f"The task waits for its files to be copied from {', '.join(names)}.")
    if task.gang is not None and task.gang.members:
        return _where_gang_is(state, job, task, task.gang)
    if task.key in job.placed and job.placed[task.key].kind is OrderKind.UPLOAD:
        return Reason("Uploading", f"The task has ended, and its output files are being uploaded from {task.node_id}.")
    if task.state is TaskState.RUNNING:
        return Reason("Running", f"The task is running on {task.node_id}.{_out_of_reach(state, [task.node_id])}")
    if task.state is TaskState.PREPARING:
        return Reason("Preparing", f"The task waits for job preparation on {task.node_id}.")
    if job.has_ended:
        message = f"The job is {job.record.state}, so the task will not run."
        return Reason("JobEnded", message, stuck=True, remedy=remedies.reopen(job))
    if task.skipped:
        message = "The job was opened again to retry other tasks, and this one was not named."
        return Reason("NotRetried", message, stuck=True, remedy=remedies.reopen(job))
    if job.record.state is not JobState.ACTIVE:
        return Reason("JobDisabled", "The job is disabled.", stuck=True, remedy=remedies.enable(job))
    if job.is_held:
        return predecessors.why_held(state, job, partial(is_stuck, state))
    return why_not_placed(state, job, task)


def _out_of_reach(state: State, node_ids: Iterable[str | None]) -> str:
    """Sentences on the first of these nodes' machines that cannot be heard, if there is one."""
    machines = (state.nodes[node_id].machine for node_id in node_ids if node_id in state.nodes)
    if (machine := next((each for each in machines if not each.connected), None)) is None:
        return ""
    if not state.settings.is_cluster:
        return " Its agent is out of reach."
    length = f", {seconds:g} seconds after it was last renewed" if (seconds := machine.record.lease_seconds) else ""
    return (
        f" Its machine, {directories.host_of(machine)}, is out of reach."
        f" Unless that returns, the task is requeued once the machine's lease has ended{length}."
    )


def _where_gang_is(state: State, job: Job, task: TaskRecord, gang: GangRecord) -> Reason:
    nodes = list(dict.fromkeys(member.node_id for member in gang.members))
    if task.state is TaskState.PREPARING:
        nodes = [node_id for node_id in nodes if job.job_nodes[node_id].record.readiness is not Readiness.PREPARED]
    places = ", ".join(nodes[:_SAMPLES]) + (f" and {len(nodes) - _SAMPLES} more" if len(nodes) > _SAMPLES else "")
    if task.state is TaskState.PREPARING:
        return Reason("Preparing", f"The gang waits for job preparation on {places}.")
    if gang.phase is GangPhase.UPLOADING:
        return Reason("Uploading", f"The gang has ended, and its output files are being uploaded from {places}.")
    message = f"Attempt {gang.attempt} of the gang is running on {places}.{_out_of_reach(state, nodes)}"
    if gang.phase is GangPhase.RUNNING and (absence := absences.awaited(Attempt.of(state, task.key))):
        message += f" {absence.describe(goes_on=True)}"
    return Reason("Running", message)
