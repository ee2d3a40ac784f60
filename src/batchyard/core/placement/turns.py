"""Whose turn it is, where the jobs of several pools wait for what a machine shares.

`turn_of` is the one order across pools. A pool whose job has the turn takes all the room that it can use at that
priority, and only then does the next pool get a look. While several users wait, the turn may pass after each task.
"""

from batchyard.core.state import State, fair_share, queues
from batchyard.core.state.compute import Node
from batchyard.core.state.work import Job, Turn


def turn_of(state: State, job: Job) -> Turn:
    """By fair share. Of one user's, the highest priority, then the job that holds least, then the longest wait."""
    held = job.millicores if state.settings.is_cluster else job.record.slot_counts.running
    return state.meters.of(job.owner).rank, -job.spec.priority, held, max(job.last_served, job.key)


def take_next_pool(state: State) -> str | None:
    """Of those that are marked to fill. Pools with no queue go first, as they can only let go of room."""
    marked = state.pools_to_fill
    if not marked:
        return None
    name = next(reversed(marked))
    if len(marked) > 1 and name in state.queues:
        name = min(marked, key=lambda each: _next_turn(state, each) or ())
    state.unmark_to_fill(name)
    return name


def gives_way(state: State, job: Job) -> bool:
    """Whether a job in another pool goes before this one. If so, this one's pool is filled again afterwards."""
    if not state.pools_to_fill:
        return False
    own, others = turn_of(state, job), (name for name in state.pools_to_fill if name != job.pool_name)
    if not any((turn := _next_turn(state, name)) and turn < own for name in others):
        return False
    state.mark_to_fill(job.pool_name, own)
    return True


def is_owed_cores(state: State, job: Job, node: Node, slots: int) -> bool:
    """Whether another pool's job holds cores there that should pass to this one, and would not then pass back."""
    _, priority, held, _ = turn_of(state, job)
    after = priority, held and held + state.millicores_for(node, slots)
    others = (order for other in node.machine.busy if other is not node for order in other.orders.values())
    holders = (state.jobs_by_key.get(order.job) for order in others if order.slots)
    return any(
        after < turn_of(state, holder)[1:3]
        if holder.owner == job.owner
        else fair_share.may_reserve_against(state, job.owner, holder.owner)
        for holder in holders
        if holder is not None
    )


def _next_turn(state: State, pool_name: str) -> Turn | None:
    if pool_name not in state.queues:
        return None
    return state.pools_to_fill[pool_name] or turn_of(state, next(queues.jobs_in(state, pool_name)))
