"""Jobs as `batchyard run` submits them, in a yard."""

from batchyard.core.jobs import job_operations, job_retry
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.jobs import JobPatch, JobRetry, OnAllTasksComplete
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from tests.simulator.agent import SUBMITTER


def submit(yard, job_id, *task_ids, after=(), task=None, **settings):
    """In place, on the default pool. Its one task has the job's id, unless others are given."""
    yard.add_job(job_id, DEFAULT_POOL, run=RunSettings(cwd="/project", submitter=SUBMITTER, after=after), **settings)
    yard.add_tasks(*task_ids or [job_id], job=job_id, **task or {})
    yard.do(
        job_operations.update_job,
        job_id,
        JobPatch(on_all_tasks_complete=OnAllTasksComplete.TERMINATE_JOB),
        UNCONDITIONAL,
    )


def cancel(yard, job_id):
    yard.do(job_operations.terminate_job, job_id, "UserTerminate", False, UNCONDITIONAL)


def delete(yard, job_id):
    yard.do(job_operations.delete_job, job_id, False, UNCONDITIONAL)


def retry(yard, job_id, *task_ids):
    if task_ids:
        yard.do(job_retry.retry_tasks, job_id, JobRetry(task_ids=task_ids))
    else:
        yard.do(job_retry.retry_all, job_id, JobRetry(), "")


def change_machine(yard, **facts):
    yard.restart_agent(yard.agent, cleanly=True)
    vars(yard.agent).update(facts)
    yard.reconnect()
