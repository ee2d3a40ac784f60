"""Pools that are made for a job or a schedule, and deleted with it."""

from hashlib import sha256

from msgspec.structs import asdict, replace

from batchyard.core.pools import node_lifecycle, pool_operations
from batchyard.core.state import State
from batchyard.core.state.compute import Pool
from batchyard.core.state.work import Job
from batchyard.model.errors import BatchError
from batchyard.model.records import (
    Detail,
    Failure,
    JobRecord,
    JobState,
    NodeIntent,
    NodePhase,
    PoolState,
    ScheduleRecord,
)
from batchyard.model.specs.jobs import AutoPool
from batchyard.model.specs.pools import DrainOption, PoolSpec

_SCHEDULING_ERRORS = {
    "AutoScalingFormulaSyntaxError": "InvalidAutoScaleFormulaInAutoPool",
    "AutoScalingFormulaTooLong": "InvalidAutoScaleFormulaInAutoPool",
    "InvalidApplicationPackageReferences": "InvalidApplicationPackageReferencesInAutoPool",
    "InvalidCertificateReferences": "InvalidCertificatesInAutoPool",
}


def create(state: State, owner: JobRecord | ScheduleRecord, auto_pool: AutoPool) -> Failure | None:
    """Returns why it could not be made."""
    digits = sha256(f"{owner.key} {state.now}".encode()).hexdigest().upper()
    guid = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]))
    pool_id = f"{auto_pool.auto_pool_id_prefix}_{guid}" if auto_pool.auto_pool_id_prefix else guid
    try:
        pool_operations.add_pool(state, PoolSpec(id=pool_id, **asdict(auto_pool.pool)), owner.owner)
    except BatchError as refusal:
        details = tuple(Detail(name=name, value=value) for name, value in refusal.values.items())
        code = _SCHEDULING_ERRORS.get(refusal.code, "InvalidAutoPoolSettings")
        return Failure(code=code, message=f"The auto pool could not be made. {refusal.message}", details=details)
    record = state.pool(pool_id).record
    record.is_for_a_run = isinstance(owner, JobRecord) and bool(owner.spec.run) and not auto_pool.keep_alive
    owner.pool_id, owner.own_pool = pool_id, record.key
    return None


def share(state: State, schedule: ScheduleRecord, job: JobRecord, auto_pool: AutoPool) -> Failure | None:
    """Give a job its schedule's pool, which is made if there is none. Returns why it could not be."""
    if _owned_pool(state, schedule) is None:
        if failure := create(state, schedule, auto_pool):
            return failure
        schedule.auto_pool = auto_pool
    job.pool_id = schedule.pool_id or ""
    return None


def is_same_pool(one: AutoPool | None, other: AutoPool | None) -> bool:
    return one is not None and other is not None and replace(one, keep_alive=other.keep_alive) == other


def release(state: State, owner: JobRecord | ScheduleRecord, auto_pool: AutoPool | None) -> None:
    pool = None if auto_pool is not None and auto_pool.keep_alive else _owned_pool(state, owner)
    if pool is not None and isinstance(owner, JobRecord) and _holds_files(state, owner):
        # What a start task left running should not outlast the job.
        for node in pool.nodes.values() if pool.spec.start_task else ():
            if node.record.phase is NodePhase.UP and node.record.intent is None:
                node_lifecycle.drain(state, node, NodeIntent.DEALLOCATE, DrainOption.REQUEUE)
        return
    owner.own_pool = None
    if pool is not None:
        pool_operations.dismantle(state, pool)


def note_work(state: State, job: Job) -> None:
    pool = _owned_pool(state, job.record)
    if job.queued_as is not None and pool is not None and pool_operations.awaits_first_task(state, pool):
        state.mark_dirty(pool)


def wake(state: State, job: JobRecord) -> None:
    """Start the nodes of a pool that was kept for its files."""
    pool = _owned_pool(state, job)
    for node in pool.nodes.values() if pool else ():
        if node.record.intent is NodeIntent.DEALLOCATE:
            node_lifecycle.drain(state, node, NodeIntent.REBOOT, DrainOption.REQUEUE)
        elif node.record.phase is NodePhase.DEALLOCATED:
            node_lifecycle.boot(state, node)


def _holds_files(state: State, record: JobRecord) -> bool:
    """Private directories outlive nodes. Those of preparation and release do not, but are not worth a machine."""
    if record.state is not JobState.COMPLETED or not record.spec.has_private_directories or state.settings.is_elastic:
        return False
    return state.jobs_by_key[record.key].retains_files


def _owned_pool(state: State, owner: JobRecord | ScheduleRecord) -> Pool | None:
    """The key tells the pool from one that someone has since made under its id."""
    pool = state.pools.get((owner.pool_id or "").lower())
    return pool if pool and pool.record.key == owner.own_pool and pool.record.state is PoolState.ACTIVE else None
