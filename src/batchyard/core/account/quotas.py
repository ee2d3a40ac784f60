"""How much of what costs the server work, even while idle, one user may have. Administrators have no quota."""

from batchyard.core.state import State
from batchyard.core.state.compute import Pool
from batchyard.model.errors import BatchError

MOST_POOLS = 500
# Two of the largest gangs.
MOST_NODES = 2048
MOST_SCHEDULES = 100


def require_pool(state: State, owner: int) -> None:
    if not state.users[owner].is_admin and len(_pools(state, owner)) >= MOST_POOLS:
        raise BatchError("PoolQuotaReached", f"A user may have {MOST_POOLS} pools. Delete some.")


def require_nodes(state: State, owner: int, target: int, resized: Pool | None = None) -> None:
    """For a new pool of this size, or a new size. Nodes that are leaving still count, and a pool may always shrink."""
    if state.users[owner].is_admin or target <= (_target(resized) if resized else 0):
        return
    others = sum(max(_target(pool), len(pool.nodes)) for pool in _pools(state, owner) if pool is not resized)
    if others + target > MOST_NODES:
        reason = f"A user's pools may have {MOST_NODES:,} nodes in all, and this would make {others + target:,}."
        raise BatchError("NodeQuotaReached", reason)


def require_schedule(state: State, owner: int) -> None:
    theirs = (schedule for schedule in state.schedules.values() if schedule.record.owner == owner)
    if not state.users[owner].is_admin and sum(1 for _ in theirs) >= MOST_SCHEDULES:
        raise BatchError("ScheduleQuotaReached", f"A user may have {MOST_SCHEDULES} schedules. Delete some.")


def _pools(state: State, owner: int) -> list[Pool]:
    return [pool for pool in state.pools.values() if pool.record.owner == owner]


def _target(pool: Pool) -> int:
    return pool.spec.target_dedicated_nodes + pool.spec.target_low_priority_nodes
