"""Removes a user. What they made stays for administrators, but none of it runs any more."""

from msgspec.structs import replace

from batchyard.core.account import users
from batchyard.core.jobs import job_operations, schedules
from batchyard.core.pools import autoscaling, pool_operations
from batchyard.core.state import State
from batchyard.core.state.compute import Pool
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN, PoolState, ScheduleState, UserRecord
from batchyard.model.specs.pools import DrainOption

_NAMED_AT_MOST = 5


def remove_user(state: State, name: str, force: bool) -> UserRecord:
    user = users.find(state, name)
    if user.id == ADMIN:
        raise BatchError("OperationInvalidForCurrentState", f"{user.name} has the account's first key, and stays.")
    repeating = [
        each.record.spec.id
        for each in state.schedules.values()
        if each.record.owner == user.id and each.record.state in (ScheduleState.ACTIVE, ScheduleState.DISABLED)
    ]
    jobs = [job for job in state.jobs.values() if job.record.owner == user.id and not job.has_ended]
    pools = [pool for pool in state.pools.values() if pool.record.owner == user.id and _wants_nodes(pool)]
    work = [
        *(f"job {job.spec.id}" for job in jobs),
        *(f"schedule {each}" for each in repeating),
        *(f"pool {pool.spec.id}" for pool in pools),
    ]
    if work and not force:
        more = f" and {len(work) - _NAMED_AT_MOST} more" if len(work) > _NAMED_AT_MOST else ""
        raise BatchError("UserHasWork", f"That is: {', '.join(work[:_NAMED_AT_MOST])}{more}. --force ends it.")

    for schedule_id in repeating:
        schedules.terminate_schedule(state, schedule_id, False, UNCONDITIONAL)
    for job in jobs:
        if not job.has_ended:
            job_operations.terminate_job(state, job.spec.id, "UserRemoved", False, UNCONDITIONAL)
    # A pool that kept its nodes would go on running their start task.
    for pool in filter(_wants_nodes, pools):
        autoscaling.disable(state, pool.name)
        pool_operations.aim(state, pool, 0, 0, DrainOption.TASK_COMPLETION)
    return users.put(state, replace(user, is_removed=True, logouts=()))


def _wants_nodes(pool: Pool) -> bool:
    spec = pool.spec
    is_sized = spec.enable_auto_scale or spec.target_dedicated_nodes or spec.target_low_priority_nodes
    return pool.record.state is PoolState.ACTIVE and bool(is_sized)
