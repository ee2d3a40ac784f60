"""A job's way through its states.

active <-> disabling -> disabled -> active
any of those -> terminating -> completed
any state -> deleting -> gone

A completed job is settled once nothing is left to do for it, and then it is only in the store.
"""

from msgspec.structs import replace

from batchyard.core.jobs import job_dependencies, job_results, notices
from batchyard.core.orders import orders
from batchyard.core.pools import auto_pools, default_pool
from batchyard.core.state import State, events, queues
from batchyard.core.state.work import Job, Schedule
from batchyard.core.tasks import admission, retention, task_lifecycle
from batchyard.model import layout
from batchyard.model.records import JobRecord, JobState, OrderKind, StopReason
from batchyard.model.replies.events import DELETED
from batchyard.model.specs.jobs import DisableOption, JobSpec, PoolLifetime
from batchyard.model.specs.tasks import JobAction
from batchyard.model.times import SECOND, UNLIMITED, after

# Tasks here can finish before a client has added the next, which on Azure they never do. These waits keep
# onAllTasksComplete from ending a job that is still being filled.
WAIT_FOR_FIRST_TASK = 30 * SECOND
WAIT_FOR_NEXT_TASK = 1 * SECOND
_TRANSIENT = frozenset({JobState.DISABLING, JobState.TERMINATING})


def draft(state: State, spec: JobSpec, owner: int) -> Job:
    """A job that the state does not know, against which tasks can be checked before anything changes."""
    return Job(_record(state, spec, owner, key=0))


def _record(state: State, spec: JobSpec, owner: int, key: int) -> JobRecord:
    return JobRecord(
        key=key,
        spec=_with_manager_defaults(spec),
        pool_id=spec.pool_info.pool_id or "",
        created=state.now,
        modified=state.now,
        state=JobState.ACTIVE,
        state_time=state.now,
        open_until=state.now + WAIT_FOR_FIRST_TASK,
        owner=owner,
    )


def create(state: State, spec: JobSpec, owner: int, schedule: Schedule | None = None) -> None:
    record = _record(state, spec, owner, state.unit_of_work.new_key())
    record.schedule = schedule.record.key if schedule else None
    record.awaits = job_dependencies.resolve(state, spec, owner)
    job = index(state, record)
    state.save_and_mark(job)
    events.of_job(state, job, record.state)
    default_pool.provide(state, job)
    if auto_pool := spec.pool_info.auto_pool_specification:
        if schedule is None or auto_pool.pool_lifetime_option is PoolLifetime.JOB:
            record.scheduling_error = auto_pools.create(state, record, auto_pool)
        else:
            record.scheduling_error = auto_pools.share(state, schedule.record, record, auto_pool)
    if record.scheduling_error is not None:
        complete(state, job)
    elif record.spec.job_manager_task is not None:
        admission.admit_manager(state, job, record.spec.job_manager_task)
        expect_more_tasks(state, job)


def expect_more_tasks(state: State, job: Job) -> None:
    job.record.open_until = state.now + WAIT_FOR_NEXT_TASK if job.ends_with_its_tasks else 0


def index(state: State, record: JobRecord) -> Job:
    state.jobs[record.spec.id.lower()] = state.jobs_by_key[record.key] = job = Job(record)
    if record.end_time is None:
        state.open_jobs[record.key] = job
    if record.schedule is not None:
        state.schedules_by_key[record.schedule].jobs[record.key] = job
    job_dependencies.index(state, job)
    notices.index(state, job)
    return job


def reconcile(state: State, job: Job) -> None:
    job_dependencies.reconcile(state, job)
    if not job.has_ended:
        _reconcile_unfinished(state, job)
    job.actions.clear()
    job.manager_has_ended = False
    queues.rank_job(state, job)
    if job.queued_as is not None or job.prefetch or state.has_claims(job.pool_name):
        state.mark_to_fill(job.pool_name)
    if job.record.own_pool is not None:
        auto_pools.note_work(state, job)
    job_dependencies.tell_successors(state, job)
    notices.reconcile(state, job)
    if job.has_ended and not job.task_orders:
        _wind_up(state, job)
    if job.record.state is JobState.COMPLETED:
        state.to_evict[job.key] = job


def _reconcile_unfinished(state: State, job: Job) -> None:
    record = job.record
    start = max(record.created, record.reopened or 0, record.released or 0)
    deadline = UNLIMITED if job.is_held else after(start, job.spec.constraints.max_wall_clock_time)
    is_done = record.state is JobState.ACTIVE and job.ends_with_its_tasks and job.is_out_of_tasks
    manager = job.spec.job_manager_task
    if job.manager_has_ended and manager is not None and manager.kill_job_on_completion:
        terminate(state, job, "JMComplete")
    elif JobAction.TERMINATE in job.actions:
        terminate(state, job, "TaskFailed")
    elif state.now >= deadline:
        terminate(state, job, "MaxWallClockTimeExpiry")
    elif JobAction.DISABLE in job.actions:
        disable(state, job, DisableOption.REQUEUE)
        state.mark_dirty(job)
    elif is_done and state.now >= record.open_until:
        terminate(state, job, "AllTasksComplete")
    elif record.state is JobState.DISABLING and not job.task_orders:
        move(state, job, JobState.DISABLED)
    else:
        is_closing = state.now < record.open_until and (is_done or job_results.is_at_dead_end(job))
        state.timers.set(job, min(deadline, record.open_until if is_closing else UNLIMITED))


def _wind_up(state: State, job: Job) -> None:
    """With its tasks gone, an ended job releases its nodes, and then completes or is erased."""
    if not job.closing_job_nodes:
        job.closing_job_nodes = True
        state.timers.cancel(job)
        for job_node in job.open_job_nodes.values():
            state.mark_dirty(job_node)
    if job.open_job_nodes or job.other_orders:
        return
    if job.record.state is JobState.TERMINATING:
        complete(state, job)
    elif job.record.state is JobState.DELETING:
        if not job.erasing:
            erase_files(state, job)
        if not job.other_orders:
            drop(state, job)
    elif job.record.own_pool is not None:
        _let_go(state, job)
        if job.record.own_pool is None:
            state.unit_of_work.save(job.record)


def disable(state: State, job: Job, option: DisableOption) -> None:
    if job.record.state is JobState.ACTIVE:
        move(state, job, JobState.DISABLING)
    if option is not DisableOption.WAIT:
        stop_tasks(state, job, StopReason.INTERRUPTED if option is DisableOption.REQUEUE else StopReason.TERMINATED)


def terminate(state: State, job: Job, reason: str) -> None:
    job.record.terminate_reason = reason
    move(state, job, JobState.TERMINATING)
    stop_tasks(state, job, StopReason.TERMINATED)


def complete(state: State, job: Job) -> None:
    job.record.end_time = state.now
    state.open_jobs.pop(job.key, None)
    move(state, job, JobState.COMPLETED)
    for unfinished in (job.tasks, job.ready, job.gates, job.watchers):
        unfinished.clear()
    _let_go(state, job)


def _let_go(state: State, job: Job) -> None:
    auto_pools.release(state, job.record, job.spec.pool_info.auto_pool_specification)
    if job.record.schedule is not None:
        state.mark_dirty(state.schedules_by_key[job.record.schedule])


def stop_tasks(state: State, job: Job, reason: StopReason) -> None:
    for order in list(job.placed.values()):
        task_lifecycle.stop(state, order, reason)


def erase_files(state: State, job: Job) -> None:
    job.erasing = True
    for node_id in job.job_nodes:
        if node := state.nodes.get(node_id):
            orders.issue(state, OrderKind.ERASE, node, layout.job_directory(job.spec.id), job)


def drop(state: State, job: Job) -> None:
    task_lifecycle.unplace_all(job)
    queues.rank_job(state, job)
    state.mark_to_fill(job.pool_name)
    for node in filter(None, map(state.nodes.get, job.job_nodes)):
        # It may have been waiting out this job's retention times.
        state.mark_dirty(node)
    _unindex(state, job)
    job_dependencies.drop(state, job)
    state.notifying.pop(job.key, None)
    state.unit_of_work.delete(job.record)
    retention.discard_job(state, job)
    events.of_job(state, job, DELETED)
    _let_go(state, job)


def evict_settled(state: State) -> None:
    """Call only between operations, once the store has every change."""
    if state.to_evict and not state.has_dirty:
        jobs, state.to_evict = state.to_evict, {}
        for job in jobs.values():
            if _is_settled(state, job):
                job_dependencies.evict(state, job)
                _unindex(state, job)


def _is_settled(state: State, job: Job) -> bool:
    """The store's snapshot must list every job of which this is false, but for those tied to an open job."""
    record = job.record
    if record.state is not JobState.COMPLETED or record.own_pool is not None or job.key in state.notifying:
        return False
    if job.task_orders or job.other_orders or job.open_job_nodes or job_dependencies.is_tied_to_open_job(state, job):
        return False
    return not any(each.record.retained and node_id in state.nodes for node_id, each in job.job_nodes.items())


def _unindex(state: State, job: Job) -> None:
    if job.record.schedule is not None:
        del state.schedules_by_key[job.record.schedule].jobs[job.key]
    for node_id, job_node in job.job_nodes.items():
        state.forget(job_node)
        if node := state.nodes.get(node_id):
            del node.job_nodes[job.key]
    # Job nodes point back at it, and would keep it and all its tasks until the collector's next full pass.
    job.job_nodes.clear()
    job.open_job_nodes.clear()
    del state.jobs[job.spec.id.lower()], state.jobs_by_key[job.key]
    state.open_jobs.pop(job.key, None)
    state.to_evict.pop(job.key, None)
    state.forget(job)


def move(state: State, job: Job, new_state: JobState) -> None:
    record = job.record
    if new_state is not record.state:
        if record.state not in _TRANSIENT:
            record.previous_state, record.previous_state_time = record.state, record.state_time
        record.state, record.state_time = new_state, state.now
        state.save_and_mark(job)
        events.of_job(state, job, new_state)


def _with_manager_defaults(spec: JobSpec) -> JobSpec:
    manager = spec.job_manager_task
    if manager is None or manager.constraints.max_task_retry_count is not None:
        return spec
    constraints = replace(manager.constraints, max_task_retry_count=spec.constraints.max_task_retry_count)
    return replace(spec, job_manager_task=replace(manager, constraints=constraints))
