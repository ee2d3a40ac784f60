"""What clients can do to jobs."""

from msgspec.structs import replace

from batchyard.core.account import applications, ownership
from batchyard.core.jobs import job_dependencies, job_lifecycle
from batchyard.core.orders import orders, outcomes
from batchyard.core.pools import auto_pools
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.core.tasks import task_lifecycle
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.records import ADMIN, JobState, OrderKind, StopReason
from batchyard.model.specs.jobs import DisableOption, JobPatch, JobReplacement, JobSpec, OnAllTasksComplete, PoolInfo
from batchyard.model.specs.wire import updated
from batchyard.model.times import Instant

_REFUSALS = {
    JobState.TERMINATING: "JobBeingTerminated",
    JobState.COMPLETED: "JobCompleted",
    JobState.DELETING: "JobBeingDeleted",
}


def add_job(state: State, spec: JobSpec, owner: int = ADMIN) -> Instant:
    if existing := state.find_job(spec.id):
        raise BatchError(_REFUSALS.get(existing.record.state, "JobExists"))
    if spec.id.lower() in state.schedules:
        raise BatchError("JobScheduleWithSameIdExists")
    if spec.working_files is not None:
        applications.require(state, (spec.working_files,), owner)
    ownership.require_pool(state, owner, spec.pool_info)
    job_dependencies.resolve(state, spec, owner)
    job_lifecycle.create(state, replace(spec, secrets=None), owner)
    record = state.job(spec.id).record
    if spec.secrets is not None:
        state.unit_of_work.save_job_secrets(record.key, spec.secrets)
    if spec.has_private_directories:
        # An id may be used again before the outputs of its last job are gone.
        record.outputs_folder = f"{spec.id}-{record.key}"
    return state.now


def update_job(state: State, job_id: str, update: JobPatch | JobReplacement, when: Conditions) -> Instant:
    job = _unfinished_job(state, job_id, when)
    spec = updated(job.spec, update, keep_unset=isinstance(update, JobPatch))
    spec = replace(spec, pool_info=_changed_pool_info(job, spec.pool_info))
    if spec.pool_info != job.spec.pool_info:
        ownership.require_pool(state, job.record.owner, spec.pool_info)
    if job.ends_with_its_tasks and spec.on_all_tasks_complete is not OnAllTasksComplete.TERMINATE_JOB:
        problem = "cannot go back from terminatejob; a replacement must repeat it"
        raise PropertyError("onAllTasksComplete", problem, spec.on_all_tasks_complete)
    if spec.pool_info.pool_id is not None and spec.pool_info.pool_id.lower() != job.pool_name:
        auto_pools.release(state, job.record, job.spec.pool_info.auto_pool_specification)
    job.record.spec, job.record.pool_id = spec, spec.pool_info.pool_id or job.record.pool_id
    # Its priority, or its leave to preempt it, may matter to the jobs that wait.
    if job.placed:
        state.mark_to_fill(job.pool_name)
    return _touch(state, job)


def disable_job(state: State, job_id: str, option: DisableOption, when: Conditions) -> Instant:
    job = _unfinished_job(state, job_id, when)
    job_lifecycle.disable(state, job, option)
    return _touch(state, job)


def enable_job(state: State, job_id: str, when: Conditions) -> Instant:
    job = _unfinished_job(state, job_id, when)
    job_lifecycle.move(state, job, JobState.ACTIVE)
    return _touch(state, job)


def terminate_job(state: State, job_id: str, reason: str, force: bool, when: Conditions) -> Instant:
    job = state.job(job_id)
    when.check_write(job.record.modified)
    if not (force and job.record.state is JobState.TERMINATING):
        require_unfinished(job)
        job_lifecycle.terminate(state, job, reason)
    if force:
        # Prefetched tasks end too: one that has just run must not be left looking as if it never had.
        for order in list(job.placed.values()):
            task_lifecycle.stop(state, order, StopReason.ABANDONED)
            if order.prefetch:
                node = state.nodes[order.node_id]
                task_lifecycle.note_node(state, job.tasks[order.task], node)
                task_lifecycle.begin_try(state, job, job.tasks[order.task], [node])
                state.save_and_mark(node)
            spec = state.unit_of_work.task_spec(order.task)
            outcome = outcomes.terminated(state.now)
            if spec.output_files:
                outcome = outcome.after_upload(outcome.failure, state.now)
            task_lifecycle.note_uncollected(state, job, job.tasks[order.task])
            task_lifecycle.complete(state, job, job.tasks[order.task], spec, outcome)
        job_lifecycle.complete(state, job)
    return _touch(state, job)


def delete_job(state: State, job_id: str, force: bool, when: Conditions) -> None:
    job = state.job(job_id)
    when.check_write(job.record.modified)
    if job.record.state is JobState.DELETING and not force:
        raise BatchError("JobBeingDeleted")
    if job.record.has_unfetched_outputs and not force:
        raise BatchError("OutputsNotFetched", "Fetch them first, or delete it by force.")
    job_lifecycle.move(state, job, JobState.DELETING)
    job_lifecycle.stop_tasks(state, job, StopReason.TERMINATED)
    if force:
        for order in (*job.task_orders.values(), *job.other_orders.values()):
            if order.kind in orders.PROCESS_KINDS | orders.SLOT_KINDS:
                orders.stop(state, order, StopReason.ABANDONED)
        job_lifecycle.erase_files(state, job)
        job_lifecycle.drop(state, job)


def cut_grace_short(state: State, job_id: str, task_id: str | None = None) -> None:
    job = state.job(job_id)
    only = None if task_id is None else state.task(job, task_id).key
    for order in (*job.task_orders.values(), *job.other_orders.values()):
        if only is not None and order.task != only:
            continue
        if order.stop is not None and order.graceful:
            orders.stop(state, order, order.stop)
        elif order.stop is None and order.kind is OrderKind.MEMBER and (reason := state.gangs[order.task].stop):
            # A background member whose turn had yet to come.
            orders.stop(state, order, reason)


def note_fetched(state: State, job_id: str, version: int) -> None:
    record = state.job(job_id).record
    record.fetched_version = min(max(record.fetched_version, version), record.outputs_version)
    state.unit_of_work.save(record)


def require_unfinished(job: Job) -> None:
    if job.has_ended:
        raise BatchError(_REFUSALS[job.record.state])


def _unfinished_job(state: State, job_id: str, when: Conditions) -> Job:
    job = state.job(job_id)
    when.check_write(job.record.modified)
    require_unfinished(job)
    return job


def _changed_pool_info(job: Job, asked: PoolInfo) -> PoolInfo:
    """Of an auto pool, only keepAlive can change."""
    present, wanted = job.spec.pool_info.auto_pool_specification, asked.auto_pool_specification
    if wanted is not None:
        if present is None or replace(wanted, keep_alive=present.keep_alive, pool=present.pool) != present:
            raise PropertyError("poolInfo.autoPoolSpecification", "only keepAlive can change once the job exists")
        return PoolInfo(auto_pool_specification=replace(present, keep_alive=wanted.keep_alive))
    if (asked.pool_id or "").lower() == job.pool_name:
        return asked if present is None else job.spec.pool_info
    if job.record.state is not JobState.DISABLED:
        raise BatchError("OperationInvalidForCurrentState", "A job's pool can change only while the job is disabled.")
    return asked


def _touch(state: State, job: Job) -> Instant:
    job.record.modified = state.now
    state.save_and_mark(job)
    return state.now
