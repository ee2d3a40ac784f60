"""Whether a job has ended, and whether it did all the work that was asked of it."""

from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model import status
from batchyard.model.records import JobResult, JobState


def result_of(state: State, job: Job) -> JobResult | None:
    """None while it goes on. A job that can go no further has failed, though it stays active for a retry."""
    if job.record.state is JobState.COMPLETED:
        return JobResult.SUCCEEDED if status.did_everything(job.record) else JobResult.FAILED
    return JobResult.FAILED if is_at_dead_end(job) and state.now >= job.record.open_until else None


def is_at_dead_end(job: Job) -> bool:
    """Whether it has all its tasks, and those that are left wait for parents that will not let them run."""
    if job.ready or job.task_orders or not job.tasks or job.record.state is not JobState.ACTIVE:
        return False
    # In a job of the Batch API, a parent that is missing may yet be added.
    return job.ends_with_its_tasks and (job.record.task_counts.failed > 0 or job.spec.run is not None)
