"""Decides the result of a job, task, try, member, node or machine, and its words. Nothing else does."""

from msgspec.structs import replace

from batchyard.model.records import (
    ENDED,
    TERMINATED,
    TIMED_OUT,
    Execution,
    Failure,
    JobRecord,
    JobState,
    NodeRecord,
    NodeState,
    TaskRecord,
    TaskState,
    TryResult,
)
from batchyard.model.replies.machines import MachineState, MachineStatus
from batchyard.model.replies.status import Result, Share, Status, Tone
from batchyard.model.specs.jobs import MARK_OF_RUN, OnAllTasksComplete

_TONES = {
    Tone.GOOD: (Result.SUCCEEDED,),
    Tone.BUSY: (Result.RUNNING, Result.PREPARING, Result.STARTING),
    Tone.BAD: (
        *(Result.FAILED, Result.TIMED_OUT, Result.STUCK),
        *(Result.UNREACHABLE, Result.START_TASK_FAILED, Result.UNUSABLE),
    ),
    Tone.WARY: (
        *(Result.CANCELLED, Result.INTERRUPTED, Result.DISABLED, Result.STOPPING, Result.DELETING),
        *(Result.DRAINING, Result.DRAINED, Result.RESTARTING, Result.LEAVING, Result.PREEMPTED),
    ),
    Tone.QUIET: (Result.WAITING, Result.NOT_RUN, Result.IDLE, Result.DEALLOCATED),
}
_WORDS = {Result.TIMED_OUT: "timed out", Result.NOT_RUN: "not run", Result.START_TASK_FAILED: "start task failed"}
_NAMED = {
    result: Status(result=result, words=_WORDS.get(result, result.value), tone=tone)
    for tone, results in _TONES.items()
    for result in results
}

_ENDED_STATES = (JobState.TERMINATING, JobState.COMPLETED, JobState.DELETING)
_BY_JOB_STATE = {
    JobState.DISABLING: Result.DISABLED,
    JobState.DISABLED: Result.DISABLED,
    JobState.TERMINATING: Result.STOPPING,
    JobState.DELETING: Result.DELETING,
}
_NATURAL_ENDS = ("AllTasksComplete", "JMComplete")
# Programs written for Batch terminate their jobs when they are content, so only these reasons count against one.
_EARLY_ENDS = {
    "MaxWallClockTimeExpiry": (Result.TIMED_OUT, "It ran longer than its time limit."),
    "TaskFailed": (Result.FAILED, "A task's failure ended it."),
    "RunFailed": (Result.FAILED, "`batchyard run` could not go on with it."),
    "Stuck": (Result.FAILED, "Its remaining tasks could never run, so `batchyard run` ended it."),
    "Interrupted": (Result.CANCELLED, "`batchyard run` was interrupted."),
}
# What `cancel` and a client that names no reason give.
_PLAIN_CANCELS = ("Cancelled", "UserTerminate")

_BY_NODE_STATE = {
    NodeState.CREATING: Result.STARTING,
    NodeState.STARTING: Result.STARTING,
    NodeState.WAITING_FOR_START_TASK: Result.STARTING,
    NodeState.START_TASK_FAILED: Result.START_TASK_FAILED,
    NodeState.IDLE: Result.IDLE,
    NodeState.RUNNING: Result.RUNNING,
    NodeState.OFFLINE: Result.DRAINED,
    NodeState.REBOOTING: Result.RESTARTING,
    NodeState.REIMAGING: Result.RESTARTING,
    NodeState.LEAVING_POOL: Result.LEAVING,
    NodeState.UNUSABLE: Result.UNUSABLE,
    NodeState.DEALLOCATING: Result.LEAVING,
    NodeState.DEALLOCATED: Result.DEALLOCATED,
    NodeState.PREEMPTED: Result.PREEMPTED,
}
_MACHINE_TONES = {MachineState.UP: Tone.GOOD, MachineState.UNUSED: Tone.QUIET, MachineState.LEAVING: Tone.WARY}
# Nobody cancelled such a member: it was ended with its gang, whose try says why.
_STOPPED = Status(result=Result.CANCELLED, words="stopped", tone=Tone.QUIET)
_STILL_FILLING = "`batchyard run` has not added the last task yet. If it was killed, cancel the job."
_NO_ANSWER = "The agent of its machine does not answer."


def named(result: Result, detail: str = "") -> Status:
    return replace(_NAMED[result], detail=detail) if detail else _NAMED[result]


def of_failure(failure: Failure | None) -> Status:
    """Of a process that has ended. Batch has one code for all that were stopped, so the message tells them apart."""
    if failure is None:
        return named(Result.SUCCEEDED)
    if failure.code == ENDED and failure.message.startswith(TERMINATED):
        return named(Result.CANCELLED)
    if failure.code == ENDED and failure.message.startswith(TIMED_OUT):
        return named(Result.TIMED_OUT)
    return named(Result.FAILED)


def of_execution(execution: Execution | None) -> Status:
    """Of a start, preparation or release task."""
    if execution is None:
        return named(Result.NOT_RUN)
    return named(Result.RUNNING) if execution.end_time is None else of_failure(execution.failure)


def of_member(execution: Execution | None, *, is_over: bool) -> Status:
    if execution is None and not is_over:
        return named(Result.PREPARING)
    if execution is not None and execution.failure is not None and execution.failure.code == ENDED:
        return _STOPPED
    return of_execution(execution)


def of_try(result: TryResult | None) -> Status:
    return named(Result(result.value) if result else Result.RUNNING)


def of_task(job: JobRecord, task: TaskRecord, *, is_stuck: bool = False, is_unreachable: bool = False) -> Status:
    if task.state is TaskState.COMPLETED:
        return of_failure(task.failure)
    if task.state is TaskState.ACTIVE:
        return named(Result.NOT_RUN if task.skipped else _of_waiting_tasks(job, is_stuck))
    if is_unreachable:
        return named(Result.UNREACHABLE, f"{_NO_ANSWER} The task may still be running.")
    return named(Result.RUNNING if task.state is TaskState.RUNNING else Result.PREPARING)


def of_node(node: NodeRecord, *, is_unreachable: bool = False) -> Status:
    result = _BY_NODE_STATE[node.state]
    if is_unreachable and result not in (Result.UNUSABLE, Result.DEALLOCATED, Result.PREEMPTED):
        return replace(named(Result.UNREACHABLE, _NO_ANSWER), takes_work=False)
    if not node.scheduling_enabled and result in (Result.IDLE, Result.RUNNING):
        result = Result.DRAINING if result is Result.RUNNING else Result.DRAINED
    return replace(named(result), takes_work=result in (Result.IDLE, Result.RUNNING))


def of_machine(state: MachineState, *, is_drained: bool = False, is_busy: bool = False) -> MachineStatus:
    if state is MachineState.UP and is_drained:
        found = named(Result.DRAINING if is_busy else Result.DRAINED)
        return MachineStatus(words=found.words, tone=found.tone, takes_work=False)
    tone = _MACHINE_TONES.get(state, Tone.BAD)
    return MachineStatus(words=state.value, tone=tone, takes_work=state is MachineState.UP)


def of_job(job: JobRecord, *, is_stuck: bool = False, is_unreachable: bool = False) -> Status:
    """Only the scheduler knows whether a job is stuck, and only the agents whether it is out of reach."""
    if job.state is JobState.COMPLETED:
        status = _of_completed_job(job)
    elif is_unreachable:
        status = named(Result.UNREACHABLE, "The agent of a machine that it uses does not answer.")
    elif job.state is not JobState.ACTIVE:
        status = named(_BY_JOB_STATE[job.state])
    elif is_stuck:
        status = named(Result.STUCK, "Nothing more will run unless something is changed.")
    else:
        status = _of_active_job(job)
    return replace(status, tasks=_shares(job, is_stuck))


def waiting_tasks(job: JobRecord) -> int:
    return job.task_counts.active - job.skipped_tasks


def did_everything(job: JobRecord) -> bool:
    """Whether a job that has completed did all the work that was asked of it."""
    counts = job.task_counts
    if counts.failed or counts.active or counts.running or not counts.succeeded or job.failed_releases:
        return False
    if job.spec.run is None:
        return job.terminate_reason not in _EARLY_ENDS
    # `run` lets a job end with its tasks only once it has added the last of them.
    return _ends_with_its_tasks(job) or job.terminate_reason in _NATURAL_ENDS


def _ends_with_its_tasks(job: JobRecord) -> bool:
    return job.spec.on_all_tasks_complete is OnAllTasksComplete.TERMINATE_JOB


def _of_active_job(job: JobRecord) -> Status:
    counts = job.task_counts
    if counts.running or counts.active:
        return named(Result.RUNNING if counts.running else Result.WAITING)
    if not (counts.succeeded or counts.failed):
        return named(Result.WAITING, "It has no tasks yet.")
    if _ends_with_its_tasks(job):
        return named(Result.RUNNING)
    if any(item.name == MARK_OF_RUN for item in job.spec.metadata):
        return named(Result.WAITING, _STILL_FILLING)
    # Most programs written for Batch leave their job active after its last task.
    return named(_worst_of_tasks(job) or Result.SUCCEEDED, "It is still open for more tasks.")


def _of_completed_job(job: JobRecord) -> Status:
    if did_everything(job):
        return named(Result.SUCCEEDED)
    result, sentence = _ending(job)
    nodes = f"{job.failed_releases:,} node" + "s" * (job.failed_releases != 1)
    release = f" Release failed on {nodes}." if job.failed_releases else ""
    return named(result, (sentence + release).strip())


def _ending(job: JobRecord) -> tuple[Result, str]:
    """Of a job that did not do everything."""
    counts, reason = job.task_counts, job.terminate_reason
    if job.scheduling_error is not None:
        return Result.FAILED, job.scheduling_error.message
    if reason in _EARLY_ENDS:
        return _EARLY_ENDS[reason]
    has_work_left, has_tasks = counts.active or job.cancelled_tasks, counts.succeeded or counts.failed
    if reason == "JMComplete" and has_work_left:
        return Result.FAILED, "It ended with its manager, before its other tasks had finished."
    lacks_tasks = not has_tasks or (job.spec.run is not None and not _ends_with_its_tasks(job))
    if reason not in _NATURAL_ENDS and (has_work_left or lacks_tasks):
        return Result.CANCELLED, "" if reason in _PLAIN_CANCELS else f"It was terminated: {reason}."
    worst = None if job.failed_releases else _worst_of_tasks(job)
    return worst or Result.FAILED, "" if has_tasks or counts.active else "It had no tasks."


def _worst_of_tasks(job: JobRecord) -> Result | None:
    return next((result for result, count in _unsuccessful(job).items() if count), None)


def _unsuccessful(job: JobRecord) -> dict[Result, int]:
    """What Batch counts as failed, the worst first."""
    return {
        Result.FAILED: job.task_counts.failed - job.timed_out_tasks - job.cancelled_tasks,
        Result.TIMED_OUT: job.timed_out_tasks,
        Result.CANCELLED: job.cancelled_tasks,
    }


def _of_waiting_tasks(job: JobRecord, is_stuck: bool) -> Result:
    if job.state in _ENDED_STATES:
        return Result.NOT_RUN
    return Result.STUCK if is_stuck and job.state is JobState.ACTIVE else Result.WAITING


def _shares(job: JobRecord, is_stuck: bool) -> tuple[Share, ...]:
    counts = job.task_counts
    numbers = {
        Result.SUCCEEDED: counts.succeeded,
        **_unsuccessful(job),
        Result.RUNNING: counts.running,
        _of_waiting_tasks(job, is_stuck): waiting_tasks(job),
    }
    numbers[Result.NOT_RUN] = numbers.get(Result.NOT_RUN, 0) + job.skipped_tasks
    return tuple(
        Share(result=result, words=_NAMED[result].words, tone=_NAMED[result].tone, count=count)
        for result, count in numbers.items()
        if count
    )
