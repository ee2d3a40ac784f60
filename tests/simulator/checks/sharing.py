"""What users may take from each other. Shares over a long run are judged in tests/core/placement."""

from batchyard.model.records import OrderKind, StopReason
from tests.simulator.checks.room import awaited_the_start, could_start, is_capped, may_be_kept_by_preemption


def held_by(orders, owner):
    """Cores, bytes and GPUs."""
    own = [order for order in orders if order.owner == owner]
    gpus = sum(order.gpu_share or 1000 * len(order.gpus) for order in own)
    return sum(order.millicores for order in own) / 1000, sum(order.memory for order in own), gpus / 1000


def meters_are_true(world, before):
    for user in world.core.state.users:
        millicores, memory, milligpus = world.core.state.meters.of(user).held
        counted = millicores / 1000, memory, milligpus / 1000
        assert counted == held_by(world.view.allocations, user), f"user {user} is metered wrongly: {counted}"


def placement_is_fair(world, order, before):
    view, job = world.view, world.view.jobs[order.job]
    users, pool = world.core.state.users, view.pools[view.nodes[order.node_id].pool]
    assert order.owner == job.owner, f"{order} is charged to the wrong user"
    assert pool.owner == job.owner or users[pool.owner].is_admin, f"{order} is in another user's pool"
    earlier = [each for each in view.allocations if each.key < order.key or each.key in before.orders]
    caps = users[job.owner].max_cores, users[job.owner].max_memory, users[job.owner].max_gpus
    for asked, held, cap in zip(held_by([order], job.owner), held_by([*earlier, order], job.owner), caps, strict=True):
        assert cap is None or not asked or held <= cap, f"{order} takes its owner past the cap of {cap}"


def a_newcomer_goes_first(world, order, before):
    """Judged where it is plain: one user holds cores, and another has never held anything."""
    view = world.view
    earlier = [each for each in view.allocations if each.key < order.key or each.key in before.orders]
    if order.rank or world.kept_at[order.key] or not held_by(earlier, order.owner)[0]:
        return
    if any(
        each.kind is OrderKind.TASK and each.key not in view.orders and not each.sent for each in before.allocations
    ):
        return
    if _follows_its_victim(view, order, before):
        return
    served = {each.owner for commit in world.commits[:-1] for each in commit.view.allocations}
    served |= {each.owner for each in earlier}
    for rival in view.jobs.values():
        if rival.owner not in served and view.pool_of(rival) is view.pool_of(view.jobs[order.job]):
            is_excused = is_capped(world, rival) or may_be_kept_by_preemption(world, rival)
            could = could_start(world, rival, earlier) and not awaited_the_start(before, rival, order)
            assert is_excused or not could, f"{order} goes before a newcomer: {rival}"


def _follows_its_victim(view, order, before):
    """Room that a user frees by preemption goes to their job of a higher priority, whoever's turn it is."""
    job = view.jobs[order.job]
    gone = (each for each in before.allocations if each.stop is StopReason.INTERRUPTED and each.key not in view.orders)
    return any(
        victim.spec.allow_task_preemption
        and victim.spec.priority < job.spec.priority
        and before.nodes[each.node_id].pool == view.nodes[order.node_id].pool
        for each in gone
        if each.owner == job.owner and (victim := before.jobs.get(each.job))
    )
