"""Says, for a failed test's report, what went wrong in its account."""

from collections.abc import Iterator
from itertools import chain
from textwrap import indent

from batchyard.core.explain import explain
from batchyard.core.state import State
from batchyard.core.state.compute import Pool
from batchyard.core.state.work import Job
from batchyard.model.replies.explanations import Explanation

_MOST_JOBS = 20
_RUNNING_SAMPLES = 3
_STDERR_LINES = 10


def of_account(state: State) -> str:
    state.load_jobs()
    jobs = sorted(state.jobs.values(), key=lambda job: (not job.record.task_counts.failed, job.has_ended, job.key))
    lines = [*chain(*map(_of_pool, state.pools.values()), *(_of_job(state, job) for job in jobs[:_MOST_JOBS]))]
    if len(jobs) > _MOST_JOBS:
        lines.append(f"Jobs not shown: {len(jobs) - _MOST_JOBS}")
    return "\n".join(lines)


def _of_pool(pool: Pool) -> Iterator[str]:
    for error in pool.record.resize_errors:
        yield f"Pool {pool.spec.id}: {error.message}"
    if (run := pool.record.auto_scale_run) and run.error:
        yield f"Pool {pool.spec.id}: {' '.join([run.error.message, *(detail.value for detail in run.error.details)])}"


def _of_job(state: State, job: Job) -> Iterator[str]:
    counts, why = job.record.task_counts, explain.explain_job(state, job.spec.id)
    yield (
        f"Job {job.spec.id} is {job.record.state}: "
        f"{counts.active} waiting, {counts.running} running, {counts.succeeded} succeeded, {counts.failed} failed"
    )
    running = [
        explain.explain_task(state, job.spec.id, job.tasks[key].id) for key in list(job.placed)[:_RUNNING_SAMPLES]
    ]
    for task in (*why.failed, *why.waiting, *running):
        yield indent(_of_task(task), "  ")


def _of_task(task: Explanation) -> str:
    others = f" (and {task.count - 1} more)" if task.count > 1 else ""
    stderr = (f"  | {line}" for line in task.stderr_tail.splitlines()[-_STDERR_LINES:])
    return "\n".join([f"{task.task_id}{others}: {task.message}", *stderr])
