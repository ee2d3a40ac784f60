"""Who may be preempted, and who must be. The calm shows that preemption comes to rest."""

from batchyard.model.protocol.messages import MACHINE_LEAVING
from batchyard.model.records import JobState, NodePhase, OrderKind, StopReason
from tests.simulator.checks.room import (
    has_ending_work,
    is_capped,
    may_be_kept_by_preemption,
    room_for,
    sizes,
    slots_of,
    waiting_tasks,
)


def victims_are_fair(world, before):
    view = world.view
    for order in view.allocations:
        old = before.orders.get(order.key)
        if (
            order.stop is StopReason.INTERRUPTED
            and old
            and old.stop is None
            and not order.requeues
            and _has_no_other_cause(world, order, before)
        ):
            job = view.jobs[order.job]
            assert job.spec.allow_task_preemption, f"a task is preempted without its job's leave: {order}"
            rivals = [rival for rival in view.jobs.values() if view.pool_of(rival) is view.pool_of(job)]
            above = [rival for rival in rivals if rival.spec.priority > job.spec.priority and rival.owner == job.owner]
            assert any(waiting_tasks(world, rival, []) or rival.task_counts.running for rival in above), (
                f"a task is preempted for no higher priority: {order}"
            )


def no_claimant_waits_in_vain(world, before):
    """Judged only for the plainest case: one slot is wanted, and none is kept or coming free."""
    view = world.view
    for victim in view.allocations:
        job = view.jobs.get(victim.job)
        if job is None or not job.spec.allow_task_preemption or victim.kind is not OrderKind.TASK:
            continue
        pool = view.pools[view.nodes[victim.node_id].pool]
        if pool.key in world.reservations or has_ending_work(view, pool) or not view.nodes[victim.node_id].dedicated:
            continue
        # In a cluster, another pool may keep the cores that the victim would free.
        kept = {view.nodes[node.node_id].machine for each in world.reservations.values() for node in each.report.nodes}
        if world.settings.is_cluster and view.nodes[victim.node_id].machine in kept:
            continue
        for rival in view.jobs.values():
            if rival.owner != job.owner or is_capped(world, job) or may_be_kept_by_preemption(world, job):
                continue
            if rival.spec.priority > job.spec.priority and view.pool_of(rival) is pool:
                wants = any(
                    not t.gang and sizes(view, t) == {(1, 0, 0)} for t in waiting_tasks(world, rival, view.allocations)
                )
                # An exclusive manager wants all of the victim's node, though one slot would do on another.
                if (manager := rival.spec.job_manager_task) and manager.run_exclusive:
                    is_next = any(t.key == rival.manager for t in waiting_tasks(world, rival, view.allocations))
                    wants = wants and not (is_next and slots_of(view, view.nodes[victim.node_id]) > 1)
                could = wants and victim.node_id in room_for(world, rival, view.allocations)[0]
                assert not could, f"{victim} is not preempted for {rival}"


def _has_no_other_cause(world, order, before):
    view = world.view
    job, task, node = view.jobs.get(order.job), view.tasks.get(order.task), view.nodes[order.node_id]
    if job is None or task is None or job.state is not JobState.ACTIVE or (task.gang and task.gang.lost is not None):
        return False
    if view.machines[node.machine].shortage == MACHINE_LEAVING:
        return False
    has_restarted = view.machines[node.machine].boot != before.machines[node.machine].boot
    return node.phase is NodePhase.UP and node.scheduling_enabled and node.intent is None and not has_restarted
