"""The end of a simulation: with the faults gone, all work must end or be explained, and nothing may leak."""

from batchyard.core import activity
from batchyard.core.account import applications
from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations, schedules
from batchyard.core.pools import autoscaling, pool_operations
from batchyard.model import layout
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import AllocationState, JobState, NodeState, OrderKind, PoolState, ScheduleState, TaskState
from batchyard.model.specs.jobs import OnAllTasksComplete

_RESTING_JOB = {JobState.ACTIVE, JobState.DISABLED, JobState.COMPLETED}
_RESTING_NODE = {
    NodeState.IDLE,
    NodeState.OFFLINE,
    NodeState.START_TASK_FAILED,
    NodeState.UNUSABLE,
    NodeState.DEALLOCATED,
}
_MOST_TIMERS = 1_000


def wind_down(world):
    if world.settings.paused:
        world.resume()
    _switch_off_what_recurs(world)
    _preemption_comes_to_rest(world)
    _come_to_rest(world)
    _end_open_predecessors(world)
    _every_task_has_ended_or_is_explained(world)
    _no_notice_is_left(world)
    _logs_have_arrived(world)
    _retention_has_run_out(world)
    for schedule in world.view.schedules.values():
        world.apply(schedules.delete_schedule, schedule.spec.id, False, UNCONDITIONAL)
    for job in world.view.jobs.values():
        world.apply(job_operations.delete_job, job.spec.id, job.has_unfetched_outputs, UNCONDITIONAL)
    _come_to_rest(world)
    _jobs_left_nothing(world)
    _logs_have_arrived(world)
    for pool in world.view.pools.values():
        world.apply(pool_operations.delete_pool, pool.spec.id, UNCONDITIONAL)
    world.apply(applications.remove, "app", None)
    _come_to_rest(world)
    _nothing_leaks(world)


def _switch_off_what_recurs(world):
    for agent in world.agents:
        world.connect(agent)
        world.fill_disk(agent, full=False)
    for schedule in world.view.schedules.values():
        world.apply(schedules.disable_schedule, schedule.spec.id, UNCONDITIONAL)
    for pool in world.view.pools.values():
        if pool.spec.enable_auto_scale:
            world.apply(autoscaling.disable, pool.spec.id)


def _preemption_comes_to_rest(world):
    """Nothing ends by itself, and the latest victim dies first, which would let one that thrashes go on for ever."""
    if any(job.spec.allow_task_preemption for job in world.view.jobs.values()):
        world.exchange(ends=lambda agent: agent.dying[-1:])


def _come_to_rest(world):
    """Let every process succeed and every timer fire."""
    for _ in range(_MOST_TIMERS):
        world.exchange(ends=lambda agent: agent.dying or agent.workers, uploads=True)
        if world.view.discards:
            world.discard()
            continue
        if world.core.next_wake is None:
            _nothing_is_in_transit(world)
            _prepared_nodes_were_released(world)
            return
        world.now = world.core.next_wake
    raise AssertionError("the timers never run out")


def _end_open_predecessors(world):
    """A job that does not end with its tasks ends when its client says so, and its successors wait for that."""
    # A job learns which namesake it waits for only once its other predecessors have ended.
    while idle := _idle_predecessors(world.view):
        world.apply(job_operations.terminate_job, idle[0].spec.id, "UserTerminate", False, UNCONDITIONAL)
        _come_to_rest(world)
        assert idle[0].key not in [job.key for job in _idle_predecessors(world.view)], f"{idle[0]} does not end"


def _idle_predecessors(view):
    awaited = sorted({each.key for job in view.jobs.values() for each in job.awaits})
    return [
        job for job in filter(None, map(view.jobs.get, awaited)) if job.end_time is None and not job.task_counts.active
    ]


def _nothing_is_in_transit(world):
    view = world.view
    assert not view.orders, f"orders are left open: {view.orders}"
    assert not any(agent.leases for agent in world.agents), "ports leak"
    for job in view.jobs.values():
        assert job.state in _RESTING_JOB, f"a job is left in transit: {job}"
        if job.state is JobState.ACTIVE and job.spec.on_all_tasks_complete is OnAllTasksComplete.TERMINATE_JOB:
            assert job.task_counts.active, f"a job outlives its tasks: {job}"
    for schedule in view.schedules.values():
        assert schedule.state in (ScheduleState.DISABLED, ScheduleState.COMPLETED), f"left in transit: {schedule}"
    for node in view.nodes.values():
        assert node.state in _RESTING_NODE, f"a node is left in transit: {node}"
    for pool in view.pools.values():
        at_rest = (pool.state, pool.allocation_state) == (PoolState.ACTIVE, AllocationState.STEADY)
        assert at_rest, f"a pool is left in transit: {pool}"
        target = pool.spec.target_dedicated_nodes, pool.spec.target_low_priority_nodes
        is_met = target == (pool.dedicated_nodes, pool.low_priority_nodes)
        assert is_met != bool(pool.resize_errors), f"resize errors do not match the pool's size: {pool}"


def _prepared_nodes_were_released(world):
    """The witness has already refused a second release."""
    witness = world.witness
    for node_id in sorted(
        world.view.nodes.keys() - witness.lost_nodes - witness.broken_nodes - witness.deallocated_nodes
    ):
        for key, preparations in witness.preparations[node_id].items():
            job = world.view.jobs.get(key)
            is_due = job.state is JobState.COMPLETED if job else key not in witness.forced
            if preparations and is_due and witness.jobs[key].spec.job_release_task:
                ran = any(map(witness.ended_by_itself, witness.releases[node_id][key]))
                ran = ran or witness.ran_out_of_time(OrderKind.RELEASE, key, node_id)
                assert ran, f"{node_id} was never released by job {key}"


def _every_task_has_ended_or_is_explained(world):
    for job in world.view.jobs.values():
        waiting = [task for task in world.view.tasks_of(job) if task.state is not TaskState.COMPLETED]
        for task in waiting:
            reason = world.apply(explain.explain_task, job.spec.id, task.id)
            assert reason.stuck, f"{task} waits without a reason: {reason}"
        assert world.apply(explain.explain_job, job.spec.id).stuck == bool(waiting), f"{job} is explained wrongly"


def _no_notice_is_left(world):
    for _ in range(_MOST_TIMERS):
        if not (due := [notice.due for job in world.view.jobs.values() for notice in job.notices if notice.due]):
            assert world.apply(activity.is_idle), "the server would never exit"
            return
        assert not world.apply(activity.is_idle), "the server would exit though a notice is owed"
        world.now = max(world.now, *due)
        world.post_notices()
    raise AssertionError("a notice is never posted")


def _logs_have_arrived(world):
    if shipping := world.witness.shipping:
        shipping.check_at_rest()


def _retention_has_run_out(world):
    """Only a job that goes on keeps a directory, that of its preparation."""
    going_on = [job.spec for job in world.view.jobs.values() if job.end_time is None and job.spec.job_preparation_task]
    for job in world.view.jobs.values():
        assert not (job.end_time and job.own_pool), f"an auto pool outlives its files: {job}"
    kept = {"startup"} | {layout.task_directory(spec.id, spec.job_preparation_task.id) for spec in going_on}
    for agent in world.agents:
        for node_id, directories in agent.disk.items():
            assert directories <= kept, f"directories leak on {node_id}: {sorted(directories - kept)}"


def _jobs_left_nothing(world):
    assert not world.view.jobs, f"jobs leak: {world.view.jobs}"
    _retention_has_run_out(world)
    assert not world.witness.runs_seen.logs, f"logs leak: {world.witness.runs_seen.logs}"
    for agent in world.agents:
        assert not agent.private, f"private directories leak on {agent.name}: {agent.private}"
        for process in agent.processes.values():
            assert process.launch.directory == "startup", f"a process leaks: {process}"


def _nothing_leaks(world):
    while world.store.needs_purge():
        world.purge(10)
    tables = world.store.tables_in_use() - {"commits", "counters", "machines", "stays", "ledger", "events", "users"}
    assert not tables, f"rows leak in {tables}"
    for agent in world.agents:
        left = agent.processes, agent.uploads, agent.disk, agent.unconfirmed
        assert not any(left), f"processes, directories or results leak on {agent.name}: {left}"
    state = world.core.state
    indexes = {name: value for name, value in vars(state).items() if isinstance(value, dict)}
    indexes |= {"machines": None, "users": None, "ranks": state.meters.ranks, "waiting": state.meters.waiting}
    assert not any(indexes.values()), f"memory leaks: {indexes}"
