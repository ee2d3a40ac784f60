"""What must hold after every commit, judged from the store and from what the witness saw."""

from msgspec.structs import asdict

from batchyard.model.errors import BatchError
from batchyard.model.records import OrderKind, StopReason, TaskState
from tests.simulator.checks import gangs, lifecycle, machines, memory, placement, preemption, runs, sharing, uploads
from tests.simulator.checks.room import may_pass_the_queue, slots_of

_BUCKETS = {TaskState.ACTIVE: "active", TaskState.PREPARING: "running", TaskState.RUNNING: "running"}


def after_commit(world, before, results, commands):
    _memory_equals_the_store(world)
    if all(isinstance(result, BatchError) for result in results):
        assert (world.view, commands) == (before, {}), "a refused operation changed something"
        return
    for check in _CHECKS if _has_changed(world) else _CHECKS_OF_AGENTS:
        check(world, before)
    gangs.verdicts_are_true(world, before, is_alone=len(results) == 1)
    runs.a_pause_launches_nothing(world, commands)
    runs.ends_are_acted_on(world, before, is_alone=len(results) == 1)
    # Within a group, the state that a placement saw is never committed.
    if len(results) == 1:
        preemption.victims_are_fair(world, before)
        for order in world.view.allocations:
            if order.key not in before.orders and not order.retry and order.kind is not OrderKind.UPLOAD:
                lifecycle.may_start(world, order)
                _is_placed_rightly(world, order, before)


def _is_placed_rightly(world, order, before):
    sharing.placement_is_fair(world, order, before)
    if may_pass_the_queue(world.view, order):
        return
    if len(world.core.state.users) == 1:
        placement.placement_is_exact(world, order, before)
    else:
        sharing.a_newcomer_goes_first(world, order, before)


def _has_changed(world):
    """Whether anything that the checks of the store go by differs from when they last passed."""
    earlier, world.judged = world.judged, (world.view, world.reservations, set(world.in_reach), set(world.unwanted))
    return earlier is None or earlier[0] is not world.view or earlier[1:] != world.judged[1:]


def _memory_equals_the_store(world):
    """The one look inside the core: a change that it forgot to save would otherwise need a timely restart to show."""
    state, view = world.core.state, world.view
    held = [(view.pools.get(pool.record.key), pool.record) for pool in state.pools.values()]
    held += [(view.nodes.get(node.id), node.record) for node in state.nodes.values()]
    held += [(view.orders.get(key), order) for key, order in state.orders.items()]
    held += [(view.schedules.get(key), schedule.record) for key, schedule in state.schedules_by_key.items()]
    for job in state.jobs.values():
        held.append((view.jobs.get(job.key), job.record))
        held += [(view.tasks.get(key), job.tasks.peek(key)) for key in job.tasks]
        held += [
            (view.job_nodes.get((job.key, node_id)), job_node.record) for node_id, job_node in job.job_nodes.items()
        ]
    for stored, record in held:
        assert stored == record, f"memory holds {record} but the store holds {stored}"


def _slots_add_up(world, before):
    view, allocations = world.view, world.view.allocations
    for node in view.nodes.values():
        held = [order.slots for order in allocations if order.node_id == node.id]
        assert (node.running_tasks, node.used_slots) == (len(held), sum(held)), f"slots are miscounted on {node}"
        # What was placed before a machine lost cores is only on its way out.
        is_leftover = view.pools[node.pool].is_default and all(
            order.key in before.orders or order.run or may_pass_the_queue(view, order)
            for order in allocations
            if order.node_id == node.id
        )
        slots = slots_of(view, node)
        assert is_leftover or sum(held) <= slots, f"a slot is oversold on {node}"
    allocated = sorted((s.task, s.node_id) for s in allocations if s.rank == 0 and s.stop is not StopReason.ABANDONED)
    busy = [(task.key, task.node_id) for task in view.tasks.values() if _BUCKETS.get(task.state) == "running"]
    assert allocated == busy, f"the tasks {busy} are under way, but {allocated} hold slots"


def _counts_equal_the_lists(world, before):
    view = world.view
    for job in view.jobs.values():
        if job is before.jobs.get(job.key) and view.tasks_of(job) == before.tasks_of(job):
            continue
        tasks, slots = dict.fromkeys(asdict(job.task_counts), 0), dict.fromkeys(asdict(job.slot_counts), 0)
        for task in view.tasks_of(job):
            bucket = _BUCKETS.get(task.state) or ("failed" if task.failure else "succeeded")
            tasks[bucket] += 1
            slots[bucket] += task.slots
        counted = asdict(job.task_counts), asdict(job.slot_counts)
        assert counted == (tasks, slots), f"the counts differ from the task list {tasks}: {job}"
        skipped = sum(task.skipped for task in view.tasks_of(job))
        assert job.skipped_tasks == skipped, f"the counts differ from the {skipped} tasks that were left out: {job}"
    for pool in view.pools.values():
        kinds = [node.dedicated for node in view.nodes_of(pool) if not node.is_replaced]
        counted = pool.dedicated_nodes, pool.low_priority_nodes
        assert counted == (kinds.count(True), kinds.count(False)), f"the counts differ from the node list: {pool}"


def _parents_come_first(world, before):
    view = world.view
    for task in view.tasks.values():
        if task.state is not TaskState.COMPLETED and view.jobs[task.job].end_time is None:
            is_free = world.witness.has_its_parents(task.job, view.specs[task.key])
            assert is_free or task.state is TaskState.ACTIVE, f"a task runs before its parents: {task}"
            assert task.blocked != is_free, f"a task is mistaken about its parents: {task}"


def _results_are_true(world, before):
    witness = world.witness
    for task, old in world.view.tasks_changed_since(before):
        if old and old.state is TaskState.COMPLETED and old.modified == task.modified:
            assert _result(task) == _result(old), f"a result is recorded twice: {old} became {task}"
        elif not task.gang and task.state is TaskState.COMPLETED and (task.exit_code is not None or not task.failure):
            last_run = witness.results.get(max(witness.runs[task.key], default=0))
            assert last_run, f"a task has a result without a run: {task}"
            is_done = last_run.exit_code == 0 and not last_run.stopped
            truth = last_run.exit_code, is_done and uploads.has_delivered(world, task)
            assert (task.exit_code, task.failure is None) == truth, f"{task} lacks the true exit code of {last_run}"


def _result(task):
    return task.state, task.state_time, task.end_time, task.exit_code, task.failure


def _no_result_is_lost(world, before):
    view, witness = world.view, world.witness
    for order in before.allocations:
        task = view.tasks.get(order.task)
        if (
            order.key in view.orders
            or not task
            or order.kind is not OrderKind.TASK
            or order.job in witness.forced
            or not witness.ended_by_itself(order.key)
            or witness.may_have_lost_its_files(order.key)
        ):
            continue
        exit_code = witness.results[order.key].exit_code
        is_retried = exit_code and task.retry_count == before.tasks[task.key].retry_count + 1
        is_recorded = task.state is TaskState.COMPLETED and task.exit_code == exit_code
        is_carried = any(s.task == task.key and s.run and s.run.exit_code == exit_code for s in view.allocations)
        is_retried = is_retried or task.memory > order.memory
        is_retried = is_retried or (
            order.key in witness.requeued and task.requeue_count > before.tasks[task.key].requeue_count
        )
        assert is_retried or is_recorded or is_carried, f"the true exit code {exit_code} of {order} is lost: {task}"


# What happens on a machine can break these while the store stays as it is.
_CHECKS_OF_AGENTS = (uploads.outputs_go_once_and_last, lifecycle.disks_are_known)
_CHECKS = (
    _slots_add_up,
    sharing.meters_are_true,
    machines.nothing_is_oversold,
    machines.cores_are_not_oversold,
    machines.nodes_follow_their_machines,
    machines.memory_follows_the_range,
    _counts_equal_the_lists,
    _parents_come_first,
    _results_are_true,
    _no_result_is_lost,
    gangs.allocations_are_whole,
    gangs.nothing_outlives_the_allocations,
    gangs.every_node_is_prepared,
    gangs.attempts_are_counted,
    gangs.success_is_true,
    placement.the_first_gang_has_the_reservation,
    placement.no_slot_idles,
    placement.prefetch_is_what_would_be_placed,
    preemption.no_claimant_waits_in_vain,
    lifecycle.schedules_take_turns,
    lifecycle.auto_pools_end_with_their_owners,
    lifecycle.exclusive_managers_are_alone,
    *_CHECKS_OF_AGENTS,
    lifecycle.usage_adds_up,
    runs.every_try_has_its_record,
    runs.held_jobs_hold_nothing,
    runs.the_default_pool_has_the_cores,
    memory.only_unsettled_jobs_are_held,
)
