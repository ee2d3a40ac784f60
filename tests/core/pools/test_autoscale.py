import pytest

from batchyard.core.jobs import job_operations
from batchyard.core.pools import autoscaling, pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.specs.gangs import MultiInstanceSettings
from batchyard.model.specs.jobs import DisableOption
from batchyard.model.specs.pools import AutoScaleChange, Resize
from batchyard.model.times import HOUR, MINUTE, SECOND
from tests.core.yard import after, gang_of, manager

BY_TASKS = "$TargetDedicatedNodes = $PendingTasks"


def scale(yard, formula=BY_TASKS, interval="PT5M", slots=1, **job):
    yard.add_pool(0, slots, enable_auto_scale=True, auto_scale_formula=formula, auto_scale_evaluation_interval=interval)
    yard.add_job(**job)
    # Each operation takes a tick of its own.
    yard.wait(SECOND // 10)


def value_of(yard, expression):
    run = yard.do(autoscaling.evaluate, "pool", f"$answer = {expression}")
    assert run.error is None
    return float(dict(pair.split("=") for pair in run.results.split(";"))["$answer"])


def pass_periods(yard, count):
    for _ in range(count):
        yard.wait(30 * SECOND)


def test_the_formula_is_applied_at_once_and_then_at_each_interval_even_across_a_restart(yard):
    scale(yard, f"{BY_TASKS} + 1")
    yard.add_tasks("a", "b")
    yard.wait(4 * MINUTE)
    yard.restart()
    assert yard.pool.dedicated_nodes == 1
    yard.wait(MINUTE)
    assert yard.pool.dedicated_nodes == 3


def test_a_new_interval_is_applied_at_once_and_restarts_the_timer(yard):
    scale(yard)
    yard.add_tasks("a")
    yard.wait(4 * MINUTE)
    yard.do(autoscaling.enable, "pool", AutoScaleChange(auto_scale_evaluation_interval="PT2M"), UNCONDITIONAL)
    yard.add_tasks("b")
    yard.wait(MINUTE + SECOND)
    assert yard.pool.dedicated_nodes == 1
    yard.wait(MINUTE)
    assert yard.pool.dedicated_nodes == 2


def test_shrinking_obeys_the_deallocation_option(yard):
    scale(yard, "$TargetDedicatedNodes = $RunningTasks == 0; $NodeDeallocationOption = taskcompletion", "PT1S")
    yard.add_tasks("a")
    yard.wait(SECOND)
    assert (yard.pool.spec.target_dedicated_nodes, yard.busy) == (0, {"a"})
    yard.finish("a")
    assert not yard.view.nodes


def test_a_failing_formula_leaves_the_size_and_is_named_as_the_reason(yard):
    scale(yard, "$TargetDedicatedNodes = max($PendingTasks.GetSample(TimeInterval_Hour, 90))")
    yard.add_tasks("a")
    assert (yard.pool.auto_scale_run.error is not None, yard.pool.dedicated_nodes) == (True, 0)
    assert (yard.why("a").code, yard.why("a").stuck) == ("WaitingForNodes", False)
    assert "formula fails" in yard.why("a").message


def test_disabling_keeps_the_targets_and_allows_a_resize_by_hand(yard):
    scale(yard, "$TargetDedicatedNodes = 2")
    resize = pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL
    with pytest.raises(BatchError, match="autoscales"):
        yard.do(*resize)
    yard.do(autoscaling.disable, "pool")
    assert yard.pool.dedicated_nodes == 2
    yard.do(*resize)
    yard.wait(HOUR)
    assert (yard.pool.dedicated_nodes, yard.core.next_wake) == (1, None)


def test_samples_come_every_thirty_seconds_and_a_restart_loses_them(yard):
    scale(yard)
    pass_periods(yard, 4)
    assert value_of(yard, "$PendingTasks.Count()") == 5
    yard.restart()
    assert value_of(yard, "$PendingTasks.Count()") == 1


def test_the_figures_of_machines_come_from_their_readings(yard):
    scale(yard, "$TargetDedicatedNodes = 1")
    pass_periods(yard, 4)
    assert value_of(yard, "avg($CPUPercent.GetSample(1))") == pytest.approx(0.5)


def test_pending_slots_count_members_instances_and_exclusive_managers(yard):
    scale(yard, slots=4)
    yard.add_tasks("big", required_slots=3)
    yard.add_tasks("train", gang=gang_of(3), required_slots=2)
    settings = MultiInstanceSettings(coordination_command_line="serve", number_of_instances=2)
    yard.add_tasks("mpi", multi_instance_settings=settings)
    yard.add_job("managed", job_manager_task=manager())
    assert (value_of(yard, "$PendingTasks"), value_of(yard, "$PendingTaskSlots")) == (1 + 1 + 2 + 1, 3 + 6 + 8 + 4)


def test_a_task_counts_as_the_same_slots_once_it_runs(yard):
    scale(yard, "$TargetDedicatedNodes = $PendingTaskSlots / $TaskSlotsPerNode", "PT1S", slots=2)
    yard.add_tasks("train", gang=gang_of(4))
    yard.wait(SECOND)
    assert (yard.busy, yard.pool.dedicated_nodes, value_of(yard, "$PendingTaskSlots")) == ({"train"}, 2, 4)


def test_work_that_cannot_start_asks_for_no_nodes(yard):
    scale(yard, uses_task_dependencies=True)
    yard.add_tasks("child", depends_on=after("absent"))
    yard.add_job("paused")
    yard.add_tasks("a", job="paused")
    yard.do(job_operations.disable_job, "paused", DisableOption.WAIT, UNCONDITIONAL)
    assert value_of(yard, "$PendingTasks + $PendingTaskSlots") == 0
