"""Whether a job has ended, and whether it did all the work that was asked of it."""

from batchyard.core.state import State
from batchyard.core.state.entities import Job
from batchyard.model.records import JobResult, JobState

_NATURAL_ENDS = ("AllTasksComplete", "JMComplete")
# Programs written for Batch terminate their jobs when they are content, so only these reasons count against one.
_EARLY_ENDS = ("MaxWallClockTimeExpiry", "TaskFailed", "Interrupted", "RunFailed")


def result_of(state: State, job: Job) -> JobResult | None:
    """None while it goes on. A job that can go no further has failed, though it stays active for a retry."""
    if job.record.state is JobState.COMPLETED:
        return JobResult.SUCCEEDED if _did_everything(job) else JobResult.FAILED
    return JobResult.FAILED if is_at_dead_end(job) and state.now >= job.record.open_until else None


def is_at_dead_end(job: Job) -> bool:
    """Whether it has all its tasks, and those that are left wait for parents that will not let them run."""
    if job.ready or job.task_orders or not job.tasks or job.record.state is not JobState.ACTIVE:
        return False
    # In a job of the Batch API, a parent that is missing may yet be added.
    return job.ends_with_its_tasks and (job.record.task_counts.failed > 0 or job.spec.run is not None)


def _did_everything(job: Job) -> bool:
    record, counts = job.record, job.record.task_counts
    if counts.failed or counts.active or counts.running or not counts.succeeded:
        return False
    if any(job_node.record.release and job_node.record.release.failure for job_node in job.job_nodes.values()):
        return False
    if job.spec.run is None:
        return record.terminate_reason not in _EARLY_ENDS
    # `run` lets a job end with its tasks only once it has added the last of them.
    return job.ends_with_its_tasks or record.terminate_reason in _NATURAL_ENDS
