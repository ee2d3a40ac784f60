"""Which jobs the core may keep in memory, and which it must."""

from batchyard.model.records import JobState


def only_unsettled_jobs_are_held(world, before):
    state, view = world.core.state, world.view
    needed = {order.job for order in view.orders.values()}
    present = (each for each in view.job_nodes.values() if each.node_id in view.nodes)
    needed |= {each.job for each in present if each.retained or each.owes_release}
    for job in view.jobs.values():
        if job.state is not JobState.COMPLETED or job.own_pool or any(each.due for each in job.notices):
            needed.add(job.key)
        predecessors = [view.jobs[awaited.key] for awaited in job.awaits if awaited.key in view.jobs]
        if job.end_time is None:
            needed |= {each.key for each in predecessors}
        elif any(each.end_time is None for each in predecessors) and not state.has_dirty:
            needed.add(job.key)
    needed &= view.jobs.keys()
    held = state.jobs_by_key.keys()
    assert needed <= held, f"memory lacks the jobs {needed - held}"
    # After a restart nothing is reconciled, or evicted, until an operation succeeds.
    assert state.has_dirty or held <= needed, f"memory holds the settled jobs {held - needed}"
