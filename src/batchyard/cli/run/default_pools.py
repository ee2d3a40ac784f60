"""Where a job runs whose author named no pool."""

import dataclasses
import hashlib

import msgspec
from msgspec.structs import asdict, replace

from batchyard.cli.jobfile.plan import Plan
from batchyard.model.jobs import AutoPool, PoolInfo, PoolLifetime
from batchyard.model.pools import PoolSpec, PoolTemplate

SHARED_PREFIX = "detached-"


def with_own_pool(plan: Plan) -> Plan:
    """An auto pool is known to its job, so a retry can make it again."""
    if plan.pool is None or not plan.pool_is_temporary:
        return plan
    auto_pool = AutoPool(pool_lifetime_option=PoolLifetime.JOB, auto_pool_id_prefix="run", pool=_template(plan.pool))
    job = replace(plan.job, pool_info=PoolInfo(auto_pool_specification=auto_pool))
    return dataclasses.replace(plan, pool=None, job=job)


def with_shared_pool(plan: Plan) -> Plan:
    """A detached job's logs last as long as its pool. Jobs of one shape share it, so that pools do not pile up."""
    if plan.pool is None or not plan.pool_is_temporary:
        return plan
    pool = plan.pool
    name = f"{SHARED_PREFIX}{pool.target_dedicated_nodes}x{pool.task_slots_per_node}"
    plain = PoolTemplate(
        target_dedicated_nodes=pool.target_dedicated_nodes, task_slots_per_node=pool.task_slots_per_node
    )
    if _template(pool) != plain:
        name += f"-{hashlib.sha256(msgspec.json.encode(_template(pool))).hexdigest()[:6]}"
    return on_pool(plan, name, replace(pool, id=name))


def on_pool(plan: Plan, pool_id: str, pool: PoolSpec | None = None) -> Plan:
    """`pool` is made if none has the id."""
    job = replace(plan.job, pool_info=PoolInfo(pool_id=pool_id))
    return dataclasses.replace(plan, pool=pool, pool_is_temporary=False, job=job)


def _template(pool: PoolSpec) -> PoolTemplate:
    return PoolTemplate(**{name: value for name, value in asdict(pool).items() if name != "id"})
