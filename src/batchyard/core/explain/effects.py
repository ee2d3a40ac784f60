"""Says what cancelling or retrying a job or a task would stop or start, and whether it can be done."""

from batchyard.core.explain.remedies import command
from batchyard.core.orders import outcomes
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model import status
from batchyard.model.records import JobState, OrderKind, TaskRecord, TaskState
from batchyard.model.replies.explanations import Actions, Effect
from batchyard.model.replies.status import Result
from batchyard.model.specs.jobs import OnTaskFailure
from batchyard.model.specs.runs import After
from batchyard.model.specs.tasks import DependencyAction, ExitOptions, JobAction

_MOST_JOBS_NAMED = 5
_UNSUCCESSFUL = (Result.FAILED, Result.TIMED_OUT, Result.CANCELLED)


def of_job(state: State, job_id: str) -> Actions:
    job = state.job(job_id)
    return Actions(cancel=_cancel_job(job), retry=_retry_job(state, job))


def of_task(state: State, job_id: str, task_id: str) -> Actions:
    job = state.job(job_id)
    task = state.task(job, task_id)
    return Actions(cancel=_cancel_task(state, job, task), retry=_retry_task(state, job, task))


def _cancel_job(job: Job) -> Effect | None:
    if job.has_ended:
        return None
    ending = _ending_job(job)
    if not (job.record.task_counts.running or status.waiting_tasks(job.record)):
        ending.insert(0, "No task is running or waiting. The job ends, and takes no more tasks.")
    return _effect(f"Cancel {job.spec.id}?", *ending)


def _ending_job(job: Job, besides: TaskRecord | None = None) -> list[str]:
    running, waiting, other = job.record.task_counts.running, status.waiting_tasks(job.record), ""
    if besides is not None and besides.state is TaskState.ACTIVE:
        waiting -= not besides.skipped
    elif besides is not None:
        running, other = running - 1, "other "
    nodes = sum(job_node.record.owes_release for job_node in job.open_job_nodes.values())
    return [
        f"{_counted(running, f'{other}running task')} will be stopped." if running else "",
        f"{_counted(waiting, 'waiting task')} will not run." if waiting else "",
        f"The release task will run on {_counted(nodes, 'node')}." if nodes and job.spec.job_release_task else "",
        *_successors(job),
    ]


def _successors(job: Job) -> list[str]:
    """What an end without success means to its owner's jobs that wait for this one."""
    counts = job.record.task_counts
    if not (counts.active or counts.running or counts.failed):
        return []
    freed, stranded = list[str](), list[str]()
    for successor in job.successors.values():
        if successor.owner == job.owner and not successor.has_ended:
            conditions = {each.condition for each in successor.record.awaits if each.key == job.key}
            (stranded if After.SUCCESS in conditions else freed).append(successor.spec.id)
    return [
        f"{_jobs(freed)} will no longer wait for this job." if freed else "",
        f"{_jobs(stranded)} will be stuck until this job is retried and succeeds." if stranded else "",
    ]


def _cancel_task(state: State, job: Job, task: TaskRecord) -> Effect | None:
    if job.has_ended or task.state is TaskState.COMPLETED:
        return None
    spec, order, manager = state.unit_of_work.task_spec(task.key), job.placed.get(task.key), job.spec.job_manager_task
    has_started = task.state is TaskState.RUNNING
    if order is not None and order.kind is OrderKind.UPLOAD:
        own = "The upload of its output files will be cut short."
    elif has_started and task.gang is not None:
        own = f"Its {_counted(len(task.gang.members), 'member')} will be stopped."
    else:
        own = "It will be stopped." if has_started else "It will not run."
    options = outcomes.terminated(state.now).exit_options(spec.exit_conditions) or ExitOptions()
    action = JobAction.NONE
    if has_started and job.spec.on_task_failure is OnTaskFailure.PERFORM_EXIT_OPTIONS:
        action = options.job_action or JobAction.TERMINATE
    others = status.waiting_tasks(job.record) + job.record.task_counts.running - (not task.skipped)
    if task.key == job.record.manager and manager is not None and manager.kill_job_on_completion:
        rest = ["It is the job's manager, so the whole job will end.", *_ending_job(job, task)]
    elif action is JobAction.TERMINATE:
        rest = ["Its exit conditions will end the whole job.", *_ending_job(job, task)]
    elif action is JobAction.DISABLE:
        rest = ["Its exit conditions will disable the job, which sends the other running tasks back to the queue."]
    elif others:
        blocks = job.gates and options.dependency_action is not DependencyAction.SATISFY
        rest = ["The rest of the job goes on" + (", but for any task that depends on this one." if blocks else ".")]
    else:
        rest = ["It is the last unfinished task, so the job will end." if job.ends_with_its_tasks else ""]
    return _effect(f"Cancel {task.id}?", own, *rest)


def _retry_job(state: State, job: Job) -> Effect | None:
    record, counts = job.record, job.record.task_counts
    unrun = counts.active if record.state is JobState.COMPLETED else record.skipped_tasks
    if not (counts.failed or unrun) or not _can_retry(state, job):
        return None
    shares = [share for share in status.of_job(record).tasks or () if share.result in _UNSUCCESSFUL]
    kinds = ", ".join(f"{share.count:,} {share.words}" for share in shares)
    return _effect(
        f"Retry {_counted(counts.failed + unrun, 'task')} of {job.spec.id}?",
        f"{_counted(counts.failed, 'task')} will run again: {kinds}." if counts.failed else "",
        f"{_counted(unrun, 'task')} that did not run will be queued." if unrun else "",
        f"{_counted(counts.succeeded, 'task')} that succeeded will be left alone." if counts.succeeded else "",
        *_reopening(state, job),
    )


def _retry_task(state: State, job: Job, task: TaskRecord) -> Effect | None:
    has_completed = job.record.state is JobState.COMPLETED
    is_unrun = task.state is TaskState.ACTIVE and (has_completed or task.skipped) and not task.blocked
    if not (task.failure or is_unrun) or not _can_retry(state, job):
        return None
    has_waiting = job.record.task_counts.active > is_unrun
    return _effect(
        f"Retry {task.id}?",
        "It will run again." if task.tries else "It will be queued.",
        "Tasks that depend on it may then run too." if has_waiting and job.spec.uses_task_dependencies else "",
        "The job's other tasks that did not run will be left alone." if has_waiting and has_completed else "",
        *_reopening(state, job),
    )


def _can_retry(state: State, job: Job) -> bool:
    """A job of `run` that may lack tasks, or that had a terminal, is left to the command."""
    run = job.spec.run
    if run is not None and (run.terminal or not job.ends_with_its_tasks):
        return False
    can_open = job.record.state is JobState.COMPLETED and job.record.schedule is None
    return (can_open or not job.has_ended) and not state.users[job.owner].is_removed


def _reopening(state: State, job: Job) -> list[str]:
    spec, sentences = job.spec, []
    if job.record.state is JobState.COMPLETED:
        steps = "preparation and release" if spec.job_release_task else "preparation"
        again = f", and its {steps} will run anew" if spec.job_preparation_task else ""
        sentences.append(f"The job will be opened again{again}.")
    elif job.record.state is not JobState.ACTIVE:
        sentences.append("Nothing will start until the job is enabled.")
    if spec.working_files is not None:
        sentences.append(
            f"The files are those last shipped. {command('retry', spec.id)} ships the folder as it is now."
        )
    if state.paused:
        sentences.append("The server is paused, so nothing will start until `batchyard retry`, `run` or `serve`.")
    return sentences


def _effect(question: str, *sentences: str) -> Effect:
    return Effect(question=question, consequences=tuple(filter(None, sentences)))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _jobs(ids: list[str]) -> str:
    others = f" and {len(ids) - _MOST_JOBS_NAMED:,} more" if len(ids) > _MOST_JOBS_NAMED else ""
    return f"Job{'s' * (len(ids) > 1)} {', '.join(ids[:_MOST_JOBS_NAMED])}{others}"
