"""The pool that jobs of `run` share on the local engine: one node, with a slot for each core of the machine.

A pool that a client has made under the same id is used as it is.
"""

from batchyard.core import pools
from batchyard.core.entities import Job
from batchyard.core.state import State
from batchyard.model.pools import DrainOption
from batchyard.model.records import PoolState
from batchyard.model.runs import DEFAULT_POOL


def slots(state: State) -> int | None:
    if state.settings.machine_per_node:
        return None
    pool = state.pools.get(DEFAULT_POOL)
    return pool.spec.task_slots_per_node if pool and pool.record.state is PoolState.ACTIVE else pools.cores(state)


def is_wanted_by(state: State, job: Job) -> bool:
    return job.spec.run is not None and job.pool_name == DEFAULT_POOL and not state.settings.machine_per_node


def provide(state: State, job: Job) -> bool:
    """Make the pool, or give it its node back, for a job that is new or retried. Returns whether it is the job's."""
    if not is_wanted_by(state, job):
        return False
    pool = state.pools.get(DEFAULT_POOL)
    if pool is None:
        pools.add_default_pool(state)
    elif pool.record.state is PoolState.DELETING:
        pool.record.is_wanted_again = True
        state.save_pool(pool)
    elif pool.record.is_default and not pool.target_nodes and not pool.spec.enable_auto_scale:
        pools.aim(state, pool, 1, 0, DrainOption.REQUEUE)
        pools.touch(state, pool)
    return True
