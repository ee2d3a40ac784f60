"""A job schedule's way through its states, and what clients can do to it.

active <-> disabled
either -> terminating -> completed
any state -> deleting -> gone

A schedule has at most one unfinished job. A run that falls due meanwhile waits for it, and missed runs do not pile up.
"""

from msgspec.structs import asdict

from batchyard.core.account import ownership, quotas
from batchyard.core.jobs import job_lifecycle, job_operations
from batchyard.core.pools import auto_pools
from batchyard.core.state import State
from batchyard.core.state.work import Job, Schedule
from batchyard.model.conditions import UNCONDITIONAL, Conditions
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN, JobState, ScheduleRecord, ScheduleState
from batchyard.model.specs.jobs import AutoPool, JobSpec
from batchyard.model.specs.schedules import SchedulePatch, ScheduleReplacement, ScheduleSpec
from batchyard.model.specs.wire import updated
from batchyard.model.times import UNLIMITED, UNLIMITED_TEXT, Instant, after, parse_duration, parse_instant

_REFUSALS = {
    ScheduleState.TERMINATING: "JobScheduleBeingTerminated",
    ScheduleState.COMPLETED: "JobScheduleCompleted",
    ScheduleState.DELETING: "JobScheduleBeingDeleted",
}


def add_schedule(state: State, spec: ScheduleSpec, owner: int = ADMIN) -> Instant:
    if existing := state.schedules.get(spec.id.lower()):
        raise BatchError(_REFUSALS.get(existing.record.state, "JobScheduleExists"))
    if state.find_job(spec.id):
        raise BatchError("JobWithSameIdExists")
    quotas.require_schedule(state, owner)
    ownership.require_pool(state, owner, spec.job_specification.pool_info)
    record = ScheduleRecord(
        key=state.unit_of_work.new_key(),
        spec=spec,
        created=state.now,
        modified=state.now,
        state=ScheduleState.ACTIVE,
        state_time=state.now,
        owner=owner,
    )
    record.due = _next_due(state, record)
    return _touch(state, index(state, record))


def update_schedule(
    state: State, schedule_id: str, update: SchedulePatch | ScheduleReplacement, when: Conditions
) -> Instant:
    schedule = _unfinished(state, schedule_id, when)
    record, timetable = schedule.record, schedule.record.spec.schedule
    if update.job_specification is not None:
        ownership.require_pool(state, record.owner, update.job_specification.pool_info)
    record.spec = updated(record.spec, update, keep_unset=isinstance(update, SchedulePatch))
    if record.spec.schedule != timetable:
        record.due = _next_due(state, record)
    if auto_pools.is_same_pool(record.auto_pool, _auto_pool(record)):
        record.auto_pool = _auto_pool(record)
    return _touch(state, schedule)


def disable_schedule(state: State, schedule_id: str, when: Conditions) -> Instant:
    schedule = _unfinished(state, schedule_id, when)
    _move(state, schedule, ScheduleState.DISABLED)
    return _touch(state, schedule)


def enable_schedule(state: State, schedule_id: str, when: Conditions) -> Instant:
    schedule = _unfinished(state, schedule_id, when)
    _move(state, schedule, ScheduleState.ACTIVE)
    return _touch(state, schedule)


def terminate_schedule(state: State, schedule_id: str, force: bool, when: Conditions) -> Instant:
    schedule = state.schedule(schedule_id)
    when.check_write(schedule.record.modified)
    if not (force and schedule.record.state is ScheduleState.TERMINATING):
        _unfinished(state, schedule_id, when)
    _move(state, schedule, ScheduleState.TERMINATING)
    schedule.record.due = None
    job = _current_job(schedule)
    if job is not None and (not job.has_ended or (force and job.record.state is JobState.TERMINATING)):
        job_operations.terminate_job(state, job.spec.id, "TerminateJobSchedule", force, UNCONDITIONAL)
    return _touch(state, schedule)


def delete_schedule(state: State, schedule_id: str, force: bool, when: Conditions) -> None:
    schedule = state.schedule(schedule_id)
    when.check_write(schedule.record.modified)
    if schedule.record.state is ScheduleState.DELETING and not force:
        raise BatchError("JobScheduleBeingDeleted")
    _move(state, schedule, ScheduleState.DELETING)
    schedule.record.due = None
    state.load_jobs(f"{schedule.record.spec.id.lower()}:")
    for _, job in sorted(schedule.jobs.items()):
        if force or job.record.state is not JobState.DELETING:
            job_operations.delete_job(state, job.spec.id, force, UNCONDITIONAL)


def index(state: State, record: ScheduleRecord) -> Schedule:
    state.schedules[record.spec.id.lower()] = state.schedules_by_key[record.key] = schedule = Schedule(record)
    return schedule


def reconcile(state: State, schedule: Schedule) -> None:
    record = schedule.record
    state.timers.cancel(schedule)
    if record.state is ScheduleState.DELETING:
        if not schedule.jobs:
            _drop(state, schedule)
        return
    if record.state is ScheduleState.COMPLETED or _current_job(schedule) is not None:
        return
    last_chance = parse_instant(text) if (text := record.spec.schedule.do_not_run_after) else UNLIMITED - 1
    due = record.due if record.state is ScheduleState.ACTIVE else UNLIMITED
    if record.due is None or due is None or state.now > last_chance:
        _complete(state, schedule)
    elif state.paused:
        state.timers.set(schedule, last_chance + 1)
    elif state.now >= due:
        _run(state, schedule, due)
    else:
        state.timers.set(schedule, min(due, last_chance + 1))


def _run(state: State, schedule: Schedule, due: Instant) -> None:
    record, timetable = schedule.record, schedule.record.spec.schedule
    if timetable.recurrence_interval is not None:
        due = state.now - (state.now - due) % parse_duration(timetable.recurrence_interval)
    record.last_due = due
    record.due = _next_due(state, record)
    if state.now <= after(due, timetable.start_window or UNLIMITED_TEXT):
        if record.auto_pool != _auto_pool(record):
            # An update has left its jobs no more use for the pool that they shared.
            _release_pool(state, schedule)
        record.jobs_made += 1
        record.recent_job = f"{record.spec.id}:job-{record.jobs_made}"
        spec = JobSpec(id=record.recent_job, **asdict(record.spec.job_specification))
        job_lifecycle.create(state, spec, record.owner, schedule)
    state.save_and_mark(schedule)


def _next_due(state: State, record: ScheduleRecord) -> Instant | None:
    timetable = record.spec.schedule
    earliest = parse_instant(timetable.do_not_run_until) if timetable.do_not_run_until else 0
    if record.last_due is None:
        return max(earliest, state.now)
    due = max(earliest, after(record.last_due, timetable.recurrence_interval or UNLIMITED_TEXT))
    return due if due < UNLIMITED else None


def _current_job(schedule: Schedule) -> Job | None:
    return next((job for job in schedule.jobs.values() if job.record.end_time is None), None)


def _complete(state: State, schedule: Schedule) -> None:
    schedule.record.end_time, schedule.record.due = state.now, None
    _release_pool(state, schedule)
    _move(state, schedule, ScheduleState.COMPLETED)


def _drop(state: State, schedule: Schedule) -> None:
    _release_pool(state, schedule)
    del state.schedules[schedule.record.spec.id.lower()], state.schedules_by_key[schedule.record.key]
    state.forget(schedule)
    state.unit_of_work.delete(schedule.record)


def _auto_pool(record: ScheduleRecord) -> AutoPool | None:
    return record.spec.job_specification.pool_info.auto_pool_specification


def _release_pool(state: State, schedule: Schedule) -> None:
    auto_pools.release(state, schedule.record, schedule.record.auto_pool)


def _move(state: State, schedule: Schedule, new_state: ScheduleState) -> None:
    record = schedule.record
    if new_state is not record.state:
        if record.state is not ScheduleState.TERMINATING:
            record.previous_state, record.previous_state_time = record.state, record.state_time
        record.state, record.state_time = new_state, state.now
    state.save_and_mark(schedule)


def _unfinished(state: State, schedule_id: str, when: Conditions) -> Schedule:
    schedule = state.schedule(schedule_id)
    when.check_write(schedule.record.modified)
    if schedule.record.state in _REFUSALS:
        raise BatchError(_REFUSALS[schedule.record.state])
    return schedule


def _touch(state: State, schedule: Schedule) -> Instant:
    schedule.record.modified = state.now
    state.save_and_mark(schedule)
    return state.now
