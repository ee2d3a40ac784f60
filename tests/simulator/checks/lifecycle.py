"""What must hold of schedules, auto pools, job managers, disks and usage after every commit."""

from batchyard.model.records import JobState, OrderKind, PoolState, ScheduleState, TaskState
from batchyard.model.specs.jobs import PoolLifetime


def schedules_take_turns(world, before):
    view, owned = world.view, {key: [] for key in world.view.schedules}
    for job in view.jobs.values():
        if job.schedule is not None:
            assert job.schedule in owned, f"a job outlives its schedule: {job}"
            owned[job.schedule].append(job)
    for key, jobs in owned.items():
        schedule, unfinished = view.schedules[key], [job for job in jobs if job.end_time is None]
        assert len(unfinished) <= (schedule.end_time is None), f"a schedule has too many unfinished jobs: {unfinished}"
        if any(job.key not in before.jobs for job in jobs):
            made = [job.spec.id for job in world.witness.jobs.values() if job.schedule == key]
            numbered = [f"{schedule.spec.id}:job-{number + 1}" for number in range(len(made))]
            assert made == numbered, f"a schedule's jobs are misnumbered: {made}"
            old = before.schedules.get(key)
            was_idle = old and old.state is not ScheduleState.ACTIVE and old.modified == schedule.modified
            assert not was_idle, f"a schedule that is not active makes a job: {schedule}"


def auto_pools_end_with_their_owners(world, before):
    view, witness = world.view, world.witness
    for key, old in before.jobs.items():
        asked, job = old.spec.pool_info.auto_pool_specification, view.jobs.get(key)
        if asked is None or old.end_time is not None or old.pool_id.lower() in witness.deleted_pools:
            continue
        pool = view.pool_of(old)
        stands = pool is not None and pool.state is PoolState.ACTIVE
        if job is not None and job.end_time is None and job.pool_id == old.pool_id:
            assert stands, f"an auto pool ends before its job has released it: {job}"
        elif asked.pool_lifetime_option is PoolLifetime.JOB and (job is None or job.modified == old.modified):
            # The files of preparation and release, or those that could not be stored, may keep it for a while.
            may_stand = job is not None and job.spec.has_private_directories
            assert stands == asked.keep_alive or (stands and may_stand), (
                f"an auto pool outlives its owner, or is not kept: {old}"
            )
    for key, old in before.schedules.items():
        schedule = view.schedules.get(key)
        if old.own_pool is not None and (schedule is None or schedule.end_time is not None):
            pool = view.pools.get(old.own_pool)
            is_gone = pool is None or pool.state is PoolState.DELETING
            may_be_kept = old.auto_pool.keep_alive or (schedule and schedule.modified != old.modified)
            assert is_gone or may_be_kept, f"an auto pool outlives its owner: {old}"


def may_start(world, order):
    view = world.view
    job, node = view.jobs[order.job], view.nodes[order.node_id]
    assert view.machines[node.machine].shortage is None, f"a node that is short of disk takes {order}"
    assert job.state is JobState.ACTIVE, f"{order} was placed for {job}"
    manager = view.tasks.get(job.manager)
    if manager is not None and manager.state is not TaskState.COMPLETED:
        leads = any(s.task == manager.key and (s.key <= order.key or s.retry or s.run) for s in view.allocations)
        assert leads, f"a task goes before its job manager: {order}"


def exclusive_managers_are_alone(world, before):
    """A task that has given up its slots runs nothing there any more, although its outputs are still being stored."""
    view = world.view
    for allocation in view.allocations:
        job = view.jobs.get(allocation.job)
        if job is not None and allocation.task == job.manager and allocation.kind is OrderKind.TASK:
            manager, beside = (
                job.spec.job_manager_task,
                [s for s in view.allocations if s.node_id == allocation.node_id and (s.slots or not s.collects)],
            )
            assert not manager.run_exclusive or beside == [allocation], f"an exclusive manager is not alone: {beside}"
            is_allowed = manager.allow_low_priority_node or view.nodes[allocation.node_id].dedicated
            assert is_allowed, f"a manager is on a low-priority node: {allocation}"


def disks_are_known(world, before):
    for agent in world.agents:
        is_heard = agent.name in world.in_reach and agent.link is not None and not agent.link.reports
        if is_heard and agent.name in world.view.machines:
            assert world.view.machines[agent.name].shortage == agent.shortage, f"{agent.name}'s disk is misjudged"


def usage_adds_up(world, before):
    """Each simulated process uses one tick of user time, and a job's sum never shrinks."""
    view, witness = world.view, world.witness
    for key, job in view.jobs.items():
        if (old := before.jobs.get(key)) is not None and key not in witness.forced:
            closed = [order for order in before.orders.values() if order.job == key and order.key not in view.orders]
            heard = [o for o in closed if o.kind in (OrderKind.TASK, OrderKind.MEMBER) and o.key in witness.results]
            used = [order for order in heard if witness.results[order.key].usage]
            least = sum(order.task in view.tasks for order in used)
            assert least <= job.usage.user_time - old.usage.user_time <= len(used), f"usage is miscounted: {job}"
