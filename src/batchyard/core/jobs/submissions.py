"""Adds a job with all its tasks, or nothing, and gives each task a number that is never given again."""

from batchyard.core.jobs import job_lifecycle, job_operations
from batchyard.core.state import State
from batchyard.core.tasks import admission
from batchyard.model.records import ADMIN, Numbers
from batchyard.model.specs.jobs import DisableOption
from batchyard.model.specs.submissions import Submission


def submit(state: State, submission: Submission, owner: int = ADMIN) -> str:
    """Returns the job's id, which is the number of its first task."""
    count = len(submission.task_ids)
    first = _first_free(state, count)
    spec = submission.job.named(str(first))
    tasks = [submission.task.named(task_id) for task_id in submission.task_ids]
    draft = job_lifecycle.draft(state, spec, owner)
    for task in tasks:
        task.check_for(spec)
    admission.require_allowed(state, draft, tasks[0])
    admission.require_fit(state, draft, tasks[0])

    job_operations.add_job(state, spec, owner)
    state.unit_of_work.counters.last_number = first + count - 1
    job = state.job(spec.id)
    job.record.numbers = Numbers(first=first, count=count, first_task=state.unit_of_work.counters.last_key + 1)
    # It has if its auto pool could not be made.
    if not job.has_ended:
        for task in tasks:
            admission.admit(state, job, task)
        job.record.open_until = 0
        if submission.disabled:
            job_lifecycle.disable(state, job, DisableOption.WAIT)
    return spec.id


def _first_free(state: State, count: int) -> int:
    """Clients may have given their own jobs numbers as ids, and those are passed over."""
    first = unchecked = state.unit_of_work.counters.last_number + 1
    while ids := [str(number) for number in range(unchecked, first + count)]:
        stored, unchecked = state.unit_of_work.unflushed.taken_job_ids(ids), first + count
        for each in ids:
            if each in stored or each in state.jobs or each in state.schedules:
                first = int(each) + 1
    return first
