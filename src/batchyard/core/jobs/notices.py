"""What is owed to the notifyUrl of a job, and when it is tried. The service does the posting.

A notice is stored by the commit that ends the job, and struck only after the receiver has taken it. So it arrives at
least once. A job that is retried can end again, and its notices go out in order.
"""

from typing import NamedTuple

from msgspec.structs import replace

from batchyard.core.jobs import job_results
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model import status
from batchyard.model.records import JobResult, JobState, NoticeRecord
from batchyard.model.times import MINUTE, SECOND

# With these, a receiver may be away for a little over an hour.
MOST_TRIES = 15
_FIRST_PAUSE = 2 * SECOND
_LONGEST_PAUSE = 10 * MINUTE


class Owed(NamedTuple):
    job: int
    job_id: str
    notice: NoticeRecord
    owner: int


def reconcile(state: State, job: Job) -> None:
    record = job.record
    if record.end_is_noted:
        # To cancel a job that had come to a dead end is no new end.
        if record.state is JobState.ACTIVE and not job_results.is_at_dead_end(job):
            record.end_is_noted = False
            state.save_and_mark(job)
    elif (result := job_results.result_of(state, job)) and state.secrets_of(job).notify_url is not None:
        notice = NoticeRecord(
            key=state.unit_of_work.new_key(),
            time=state.now,
            result=JobResult(status.of_job(record).result) if record.state is JobState.COMPLETED else result,
            task_counts=replace(record.task_counts),
            terminate_reason=record.terminate_reason,
            due=state.now,
        )
        record.end_is_noted = True
        _store(state, job, (*_pending(job), notice))


def index(state: State, job: Job) -> None:
    if _pending(job):
        state.notifying[job.key] = job
    else:
        state.notifying.pop(job.key, None)


def owed(state: State) -> list[Owed]:
    """The oldest notice of each job, due or not."""
    return [Owed(job.key, job.spec.id, _pending(job)[0], job.record.owner) for job in state.notifying.values()]


def address(state: State, job_key: int) -> str | None:
    """None once the job is deleted."""
    job = state.notifying.get(job_key)
    return None if job is None else state.secrets_of(job).notify_url


def note_try(state: State, job_key: int, key: int, problem: str | None) -> None:
    """`problem` is None if the receiver has taken it."""
    job = state.notifying.get(job_key)
    if job is None or _pending(job)[0].key != key:
        return
    notice, *later = _pending(job)
    if problem is None:
        _store(state, job, tuple(later))
        return
    tries = notice.failed_tries + 1
    due = state.now + min(_FIRST_PAUSE << (tries - 1), _LONGEST_PAUSE) if tries < MOST_TRIES else None
    _store(state, job, (replace(notice, failed_tries=tries, problem=problem, due=due), *later))


def _pending(job: Job) -> list[NoticeRecord]:
    """One that was given up is kept for `why`, until there is news of a later one."""
    return [notice for notice in job.record.notices if notice.due is not None]


def _store(state: State, job: Job, notices: tuple[NoticeRecord, ...]) -> None:
    job.record.notices = notices
    state.save_and_mark(job)
    index(state, job)
