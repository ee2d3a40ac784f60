"""What must hold of tries, job dependencies, notices, a pause and the default pool after every commit."""

from batchyard.model.protocol.messages import Launch, LogName, Prefetch
from batchyard.model.records import JobResult, JobState, PoolState, TaskState, TryResult
from batchyard.model.specs.jobs import OnAllTasksComplete
from batchyard.model.specs.runs import After


def every_try_has_its_record(world, before):
    view, witness = world.view, world.witness
    for task, old in view.tasks_changed_since(before):
        records, earlier = view.tries_of(task), before.tries_of(old) if old else []
        ended = task.tries - (task.state is TaskState.RUNNING)
        assert [record.number for record in records] == list(range(1, ended + 1)), (
            f"tries have a gap: {records} of {task}"
        )
        for record in records[len(earlier) :] if not task.gang else ():
            truth = witness.results.get(witness.runs_seen.writers.get(LogName(task.job, task.key, record.number)))
            if record.exit_code is not None or record.result is TryResult.SUCCEEDED:
                assert getattr(truth, "exit_code", None) == record.exit_code, (
                    f"a try's log is another's: {record}, {truth}"
                )


def held_jobs_hold_nothing(world, before):
    view = world.view
    for job in view.jobs.values():
        if job.awaits:
            assert all(order.job != job.key for order in view.orders.values()), f"a job starts too early: {job}"
            assert job.terminate_reason != "MaxWallClockTimeExpiry", f"a held job runs out of time: {job}"
            pool = view.pools.get(job.own_pool)
            if (
                pool
                and job.state is JobState.ACTIVE
                and pool.state is PoolState.ACTIVE
                and pool.key not in before.pools
            ):
                assert pool.spec.enable_auto_scale or not pool.spec.target_dedicated_nodes, (
                    f"a held job has nodes: {job}"
                )


def ends_are_acted_on(world, before, *, is_alone):
    """Of several events in one commit, a later one may undo an end that an earlier one brought."""
    for job in world.view.jobs.values():
        if job.spec.run is not None:
            _waits_exactly_as_asked(world, job, before, is_alone)
        if job.key in world.witness.runs_seen.notifying:
            _has_one_notice_for_each_end(world, job, before, is_alone)


def a_pause_launches_nothing(world, commands):
    launches = [each for batch in commands.values() for each in batch if isinstance(each, Launch | Prefetch)]
    assert not (world.settings.paused and launches), f"work is launched during a pause: {launches}"


def the_default_pool_has_the_cores(world, before):
    cores = max([1, *(machine.cores for machine in world.view.machines.values())])
    for pool in world.view.pools.values():
        assert not pool.is_default or pool.spec.task_slots_per_node == cores, f"{pool} does not follow the cores"


def _waits_exactly_as_asked(world, job, before, is_alone):
    waiting = _asked_for(job)
    for key, *rest in waiting:
        assert not _has_done_its_part(world, key, *rest), f"a job waits in vain for job {key}: {job}"
    if not is_alone:
        return
    old = before.jobs.get(job.key)
    if old:
        waited = _asked_for(old)
    else:
        keys = {other.spec.id.lower(): other.key for other in before.jobs.values()}
        after = job.spec.run.after
        waited = {(keys[each.job_id.lower()], (each.task_id or "").lower(), each.condition) for each in after}
    assert waiting <= waited, f"a job waits again for what it had: {job}"
    for key, *rest in waited - waiting:
        assert _has_done_its_part(world, key, *rest), f"a job is let go before job {key} is done: {job}"
    if job.spec.run.after_namesakes and job.state is JobState.ACTIVE and not (old and old.released):
        _waits_for_its_namesakes(world, job)


def _asked_for(job):
    return {(each.key, each.task_id.lower(), each.condition) for each in job.awaits if not each.is_namesake}


def _waits_for_its_namesakes(world, job):
    older = {
        other.key
        for other in world.view.jobs.values()
        if (other.spec.display_name, other.owner) == (job.spec.display_name, job.owner)
        and other.key < job.key
        and other.end_time is None
        and _result(world, other) is None
    }
    awaited = {each.key for each in job.awaits if each.is_namesake}
    assert awaited <= older, f"a job waits in vain for a namesake: {job}"
    assert job.awaits or not older, f"a job is let go before its namesakes are done: {job}"


def _has_done_its_part(world, key, task_id, condition):
    job = world.view.jobs.get(key)
    tasks = [task for task in world.view.tasks_of(job) if task_id in ("", task.id.lower())] if job else []
    if job is None or (task_id and not tasks):
        return condition in (After.END, After.START)
    result = _result(world, job)
    if task_id and tasks[0].state is TaskState.COMPLETED:
        result = JobResult.FAILED if tasks[0].failure else JobResult.SUCCEEDED
    if condition is After.START and result is None:
        return tasks[0].tries > 0 if task_id else bool(tasks) and all(t.state is not TaskState.ACTIVE for t in tasks)
    wanted = {After.SUCCESS: [JobResult.SUCCEEDED], After.FAILURE: [JobResult.FAILED]}
    return result in wanted.get(condition, list(JobResult))


def _has_one_notice_for_each_end(world, job, before, is_alone):
    noticed, result = world.witness.runs_seen.noticed, _result(world, job)
    old = before.jobs.get(job.key)
    new = [notice for notice in job.notices if not old or notice.key > max([0, *(each.key for each in old.notices)])]
    if is_alone:
        expected = [result] if result and job.key not in noticed else []
        kinds = dict.fromkeys((JobResult.CANCELLED, JobResult.TIMED_OUT), JobResult.FAILED)
        told = [kinds.get(notice.result, notice.result) for notice in new]
        assert told == expected, f"a notice is missing, doubled or wrong: {job}"
    if job.state is JobState.ACTIVE and not _is_at_dead_end(world, job):
        noticed.discard(job.key)
    elif new:
        noticed.add(job.key)
    elif not is_alone and not job.end_is_noted:
        noticed.discard(job.key)


def _result(world, job):
    view = world.view
    if job.state is not JobState.COMPLETED:
        return JobResult.FAILED if _is_at_dead_end(world, job) and world.core.state.now >= job.open_until else None
    tasks = view.tasks_of(job)
    releases = [
        job_node.release for job_node in view.job_nodes.values() if job_node.job == job.key and job_node.release
    ]
    is_whole = tasks and all(task.state is TaskState.COMPLETED and not task.failure for task in tasks)
    if job.spec.run is None:
        was_cut_short = job.terminate_reason in ("MaxWallClockTimeExpiry", "TaskFailed")
    else:
        was_cut_short = not _is_closed(job) and job.terminate_reason != "JMComplete"
    has_succeeded = is_whole and not was_cut_short and not any(release.failure for release in releases)
    return JobResult.SUCCEEDED if has_succeeded else JobResult.FAILED


def _is_at_dead_end(world, job):
    if job.state is not JobState.ACTIVE or not _is_closed(job) or not (job.spec.run or job.task_counts.failed):
        return False
    left = [task for task in world.view.tasks_of(job) if task.state is not TaskState.COMPLETED]
    is_busy = any(order.job == job.key for order in (*world.view.allocations, *world.view.prefetch))
    return bool(left) and all(task.blocked or task.skipped for task in left) and not is_busy


def _is_closed(job):
    return job.spec.on_all_tasks_complete is OnAllTasksComplete.TERMINATE_JOB
