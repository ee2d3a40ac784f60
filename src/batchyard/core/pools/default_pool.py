"""The pool that jobs of `run` share: a node on each machine, with a slot for each of its cores.

A pool that a client has made under the same id is used as it is.
"""

from batchyard.core.pools import machines, pool_operations
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model.records import PoolState
from batchyard.model.specs.pools import DrainOption
from batchyard.model.specs.runs import DEFAULT_POOL


def slots(state: State) -> int:
    """Of its largest node."""
    pool = state.pools.get(DEFAULT_POOL)
    return pool.spec.task_slots_per_node if pool and pool.is_active else machines.most_cores(state)


def is_wanted_by(state: State, job: Job) -> bool:
    return job.spec.run is not None and job.pool_name == DEFAULT_POOL


def provide(state: State, job: Job) -> bool:
    """Make the pool, or give it its node back, for a job that is new or retried. Returns whether it is the job's."""
    if not is_wanted_by(state, job):
        return False
    pool = state.pools.get(DEFAULT_POOL)
    if pool is None:
        pool_operations.add_default_pool(state)
    elif pool.record.state is PoolState.DELETING:
        pool.record.is_wanted_again = True
        state.save_and_mark(pool)
    elif (
        pool.record.is_default
        and not pool.target_nodes
        and not (pool.spec.enable_auto_scale or state.settings.is_cluster)
    ):
        pool_operations.aim(state, pool, 1, 0, DrainOption.REQUEUE)
        pool_operations.touch(state, pool)
    return True
