"""Lists the jobs that wait, in the order of placement, each with the reason of its next task."""

from collections.abc import Iterator
from heapq import merge
from itertools import chain, islice

from batchyard.core.explain import explain
from batchyard.core.placement import turns
from batchyard.core.state import State, queues
from batchyard.core.state.work import Job
from batchyard.model import status
from batchyard.model.records import JobState, TaskState
from batchyard.model.replies.explanations import Explanation
from batchyard.model.replies.waiting import TaskSize, WaitingJob, WaitingJobs

_STATES = (JobState.ACTIVE, JobState.DISABLING, JobState.DISABLED)


def waiting_jobs(state: State, skip: int, limit: int) -> WaitingJobs:
    """First those that wait for room, and then, oldest first, those that wait for something else."""
    jobs = [job for job in state.open_jobs.values() if _waits(job)]
    aside = ((None, job) for job in jobs if job.queued_as is None)
    page = islice(chain(_in_turn(state), aside), skip, skip + limit)
    return WaitingJobs(
        jobs=len(jobs),
        tasks=sum(status.waiting_tasks(job.record) for job in jobs),
        # Explaining may rank users anew, so the order is read to its end first.
        page=tuple(_entry(state, job, place) for place, job in list(page)),
    )


def _waits(job: Job) -> bool:
    return status.waiting_tasks(job.record) > 0 and job.record.state in _STATES


def _in_turn(state: State) -> Iterator[tuple[int | None, Job]]:
    """Each pool's own order holds, and of the pools' next jobs the one whose turn it is goes first."""
    lines = (enumerate(queues.jobs_in(state, name), 1) for name in state.queues)
    return iter(merge(*lines, key=lambda entry: turns.turn_of(state, entry[1])))


def _entry(state: State, job: Job, place: int | None) -> WaitingJob:
    why, counts = _why(state, job), job.record.task_counts
    task, pool = state.task(job, why.task_id), state.pools.get(job.pool_name)
    return WaitingJob(
        id=job.spec.id,
        display_name=job.spec.display_name,
        owner=job.owner,
        pool_id=job.record.pool_id,
        place=place,
        priority=job.spec.priority,
        created=job.record.created,
        waiting=status.waiting_tasks(job.record),
        running=counts.running,
        size=TaskSize(
            slots=task.slots,
            are_cores=pool is not None and pool.record.is_default,
            memory=task.resources.memory,
            gpus=float(task.resources.gpu_count),
            members=task.gang.size if task.gang else 0,
        ),
        why=why,
    )


def _why(state: State, job: Job) -> Explanation:
    # The job's samples follow blocked tasks only a short way.
    if not job.ready and (samples := explain.explain_job(state, job.spec.id).waiting):
        return samples[0]
    others = (task for task in job.tasks.values() if task.state is TaskState.ACTIVE)
    return explain.explain_task(state, job.spec.id, next(chain(queues.next_tasks(job), others)).id)
