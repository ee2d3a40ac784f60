"""What a user's jobs and pools may refer to."""

from batchyard.core.state import State
from batchyard.model.errors import BatchError
from batchyard.model.specs.jobs import PoolInfo
from batchyard.model.specs.runs import DEFAULT_POOL


def may_use(state: State, user: int, owner: int) -> bool:
    """What an administrator has is there for everyone. What a user has is not even for an administrator's work."""
    return user == owner or state.users[owner].is_admin


def require_pool(state: State, user: int, wanted: PoolInfo) -> None:
    """A pool that does not exist passes. If another user makes it later, the job waits."""
    pool = state.pools.get((wanted.pool_id or "").lower())
    if pool is not None and not may_use(state, user, pool.record.owner):
        owner = state.users[pool.record.owner].name
        raise BatchError("Forbidden", f"The pool {pool.spec.id} belongs to {owner}, and takes only their jobs.")


def require_pool_id(state: State, user: int, pool_id: str) -> None:
    if pool_id.lower() == DEFAULT_POOL and not state.users[user].is_admin:
        raise BatchError("Forbidden", f"Only an administrator may make the pool {DEFAULT_POOL}.")
