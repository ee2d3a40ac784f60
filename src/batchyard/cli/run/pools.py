"""Chooses the pool of a job whose author named none: the pool `default`, or one of the job's own."""

import dataclasses
import os

from msgspec.structs import asdict, replace

from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.output.display import counted
from batchyard.cli.status.queries import DefaultPool
from batchyard.model.specs.jobs import AutoPool, PoolInfo, PoolLifetime
from batchyard.model.specs.pools import PoolTemplate
from batchyard.model.specs.runs import DEFAULT_POOL


def choose(plan: Plan, default: DefaultPool) -> tuple[Plan, str | None]:
    """Also returns what to tell the user."""
    if not plan.pool_is_unspecified:
        return _with_own_pool(plan), None
    # A cluster's pools all draw on the same cores, so one of its own would give a job nothing.
    if default.is_cluster or (reason := _reason_for_own_pool(plan, default.slots)) is None:
        return _on_default_pool(plan), None
    return _with_own_pool(plan), f"The job gets a pool of its own and does not queue with other jobs, as {reason}."


def preview(plan: Plan) -> Plan:
    """The choice that a server on this machine would lead to."""
    if plan.pool_is_unspecified and _reason_for_own_pool(plan, len(os.sched_getaffinity(0))) is None:
        return _on_default_pool(plan)
    return plan


def _on_default_pool(plan: Plan) -> Plan:
    job = replace(plan.job, pool_info=PoolInfo(pool_id=DEFAULT_POOL))
    return dataclasses.replace(plan, pool=None, pool_is_temporary=False, pool_is_unspecified=False, job=job)


def _reason_for_own_pool(plan: Plan, slots: int) -> str | None:
    if "AZ_BATCH_TASK_ID" in os.environ:
        return "it was submitted inside a task, and could wait for that task's core for ever"
    if plan.job.job_manager_task is not None:
        return "its job manager holds a slot while it waits for other tasks"
    if plan.fits_one_node(slots):
        return None
    if any(task.multi_instance_settings for task in plan.typical_tasks):
        return "it needs several nodes"
    return f"it needs more than the {counted(slots, 'core')} of the pool {DEFAULT_POOL}"


def _with_own_pool(plan: Plan) -> Plan:
    """An auto pool is known to its job, so a retry can make it again."""
    if plan.pool is None or not plan.pool_is_temporary:
        return plan
    template = PoolTemplate(**{name: value for name, value in asdict(plan.pool).items() if name != "id"})
    auto_pool = AutoPool(pool_lifetime_option=PoolLifetime.JOB, auto_pool_id_prefix="run", pool=template)
    job = replace(plan.job, pool_info=PoolInfo(auto_pool_specification=auto_pool))
    return dataclasses.replace(plan, pool=None, job=job)
