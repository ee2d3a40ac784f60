from datetime import timedelta

import psutil
import pytest
from azure.batch import models

from tests.sdk15.builders import QUICKLY, gang, multi_instance, refused, task
from tests.support.waiting import wait_for

EVERY_SECOND = timedelta(seconds=1)
# Evaluated only when the test enables it.
RARELY = timedelta(hours=1)
BY_SLOTS = "slots = $PendingTaskSlots; $TargetDedicatedNodes = ceil(slots / $TaskSlotsPerNode)"


def scaling_pool(scene, formula, interval=EVERY_SECOND, **settings):
    return scene.pool(
        nodes=None,
        enable_auto_scale=True,
        auto_scale_formula=formula,
        auto_scale_evaluation_interval=interval,
        **settings,
    )


def enable(batch, pool, formula=None, interval=None):
    options = models.BatchPoolEnableAutoScaleOptions(
        auto_scale_formula=formula, auto_scale_evaluation_interval=interval
    )
    batch.enable_pool_auto_scale(pool.id, options)


def evaluate(batch, pool, formula):
    options = models.BatchPoolEvaluateAutoScaleOptions(auto_scale_formula=formula)
    return batch.evaluate_pool_auto_scale(pool.id, options)


def results(run):
    return dict(pair.split("=") for pair in run.results.split(";"))


def message(error):
    (value,) = error["values"]
    assert value["name"] == "Message"
    return value["value"]


def wait_size(pool, nodes):
    def settled():
        now = pool.read()
        return (now.allocation_state, now.target_dedicated_nodes, now.current_dedicated_nodes) == (
            "steady",
            nodes,
            nodes,
        )

    wait_for(settled)


def next_run(pool):
    last = pool.read().auto_scale_run.timestamp
    return wait_for(lambda: (run := pool.read().auto_scale_run).timestamp > last and run)


def test_a_pool_grows_from_zero_by_slots_and_shrinks_back(scene, gate):
    pool = scaling_pool(scene, BY_SLOTS, slots=2, fill="pack")
    job = scene.job(pool)
    assert pool.nodes() == []

    job.add(*(task(f"t{number}", gate.hold, required_slots=slots) for number, slots in enumerate([1, 1, 2, 2])))

    gate.reached(4)
    wait_size(pool, 3)
    assert pool.read().auto_scale_run.results == (
        "$TargetDedicatedNodes=3;$TargetLowPriorityNodes=0;$NodeDeallocationOption=requeue;slots=6"
    )
    gate.open()
    wait_size(pool, 0)
    assert job.counts().succeeded == 4


@pytest.mark.parametrize(
    ("make", "slots"),
    [
        pytest.param(lambda script: multi_instance("wide", 2, script=script), 1, id="two instances"),
        pytest.param(lambda script: gang("wide", script, roles=4), 2, id="four members"),
    ],
)
def test_one_wide_task_takes_an_empty_pool_to_two_nodes_and_runs(scene, gate, make, slots):
    pool = scaling_pool(scene, BY_SLOTS, slots=slots, enable_inter_node_communication=True)
    job = scene.job(pool)

    job.add(make(gate.hold))

    gate.reached()
    assert results(next_run(pool))["slots"] == str(2 * slots)
    wait_size(pool, 2)
    gate.open()
    assert job.finished("wide").result == "success"


def test_task_metrics_count_what_the_pools_jobs_hold(batch, scene, gate):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1", RARELY)
    job = scene.job(pool)
    job.add(task("good"), task("also-good"), task("bad", "false"))
    job.wait_completed(3)
    job.add(*(task(f"held{number}", gate.hold) for number in range(4)))
    gate.reached()
    wait_for(lambda: job.counts().running)

    run = evaluate(batch, pool, "a=$ActiveTasks; b=$RunningTasks; c=$PendingTasks; d=$SucceededTasks; e=$FailedTasks")

    assert run.results.endswith(";a=3;b=1;c=4;d=2;e=1")


@pytest.mark.slow
def test_cpu_and_memory_are_sampled_from_the_machine(batch, scene):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1")
    scene.job(pool).add(task("spin", "while :; do :; done"))
    formula = f"""
        cpu = max(0, $CPUPercent.GetSample(1)); memory = $MemoryBytes; period = $CPUPercent.GetSamplePeriod();
        spinning = cpu > {0.5 / psutil.cpu_count()}
    """

    seen = wait_for(lambda: (found := results(evaluate(batch, pool, formula)))["spinning"] == "1" and found)

    assert float(seen["cpu"]) <= 1
    assert psutil.Process().memory_info().rss / 2 < float(seen["memory"]) < psutil.virtual_memory().total
    assert seen["period"] == "PT1S"


@pytest.mark.parametrize(
    ("option", "state", "result"),
    [("requeue", "active", None), ("terminate", "completed", "failure"), ("taskcompletion", "completed", "success")],
)
def test_the_deallocation_option_decides_what_becomes_of_a_running_task(batch, scene, gate, option, state, result):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1", RARELY)
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()

    enable(batch, pool, f"$TargetDedicatedNodes = 0; $NodeDeallocationOption = {option}")

    if option == "taskcompletion":
        assert (pool.read().allocation_state, len(pool.nodes())) == ("resizing", 1)
        gate.open()
    wait_size(pool, 0)
    held = job.task("held")
    assert (held.state, held.execution_info.result) == (state, result)


def test_enabling_evaluates_at_once_and_disabling_keeps_the_size(batch, scene):
    pool = scene.pool(nodes=0)

    enable(batch, pool, "$TargetDedicatedNodes = 1; $TargetLowPriorityNodes = 1.9")

    enabled = pool.read()
    assert (enabled.enable_auto_scale, enabled.auto_scale_evaluation_interval) == (True, timedelta(minutes=15))
    assert (enabled.target_dedicated_nodes, enabled.target_low_priority_nodes) == (1, 1)
    pool.wait_steady()
    enable(batch, pool, interval=RARELY)
    changed = pool.read()
    assert (changed.auto_scale_formula, changed.auto_scale_evaluation_interval) == (enabled.auto_scale_formula, RARELY)

    batch.disable_pool_auto_scale(pool.id)

    disabled = pool.read()
    assert (disabled.enable_auto_scale, disabled.auto_scale_formula, disabled.auto_scale_run) == (False, None, None)
    assert sorted(node.is_dedicated for node in pool.nodes()) == [False, True]
    pool.resize(0).result()


def test_evaluating_applies_nothing_and_reports_errors_in_its_reply(batch, scene):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 0", RARELY)
    before = pool.read()

    good = evaluate(batch, pool, "$TargetLowPriorityNodes=3")
    bad = evaluate(batch, pool, "something_useless")
    early = evaluate(batch, pool, "avg($ActiveTasks.GetSample(TimeInterval_Minute * 10))")

    assert good.results == "$TargetDedicatedNodes=0;$TargetLowPriorityNodes=3;$NodeDeallocationOption=requeue"
    assert (good.error, bad.results) == (None, before.auto_scale_run.results)
    assert bad.error.code == "AutoScalingFormulaEvaluationError"
    assert message(bad.error) == "Line 1, Col 1: Undefined symbol: something_useless"
    assert early.error.code == "InsufficientSampleData"
    assert "$ActiveTasks wanted 70%" in message(early.error)
    assert pool.read() == before


def test_a_pool_of_fixed_size_refuses_what_needs_a_sound_formula(batch, scene):
    pool = scene.pool(nodes=0)

    with refused(409, "OperationInvalidForCurrentState"):
        evaluate(batch, pool, "1")
    with refused(400, "MissingRequiredProperty"):
        enable(batch, pool, interval=RARELY)
    with refused(400, "AutoScalingFormulaSyntaxError") as caught:
        enable(batch, pool, "a = 1;\nb = ;")
    assert "Line 2, Col 5: Expected a value" in caught.value.message
    with refused(400, "AutoScalingFormulaTooLong"):
        enable(batch, pool, "1;" * 101)
    for interval in (timedelta(seconds=0.5), timedelta(hours=169)):
        with refused(400, "InvalidPropertyValue"):
            enable(batch, pool, "1", interval)
    assert pool.read().enable_auto_scale is False


def test_autoscale_cannot_be_enabled_during_a_resize(batch, scene, gate):
    pool = scene.pool()
    scene.job(pool).add(task("held", gate.hold))
    gate.reached()
    resizing = pool.resize(0, "taskcompletion")

    with refused(409, "PoolBeingResized"):
        enable(batch, pool, "1")

    gate.open()
    resizing.result()


def test_a_pool_that_autoscales_cannot_be_resized_by_hand(scene):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1", RARELY)

    with refused(409, "OperationInvalidForCurrentState"):
        pool.resize(2)


def test_a_node_that_is_removed_is_replaced_at_the_next_evaluation(batch, scene):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1", RARELY)
    removed = pool.node().id
    pool.remove(removed).result()
    assert pool.nodes() == []

    enable(batch, pool, interval=RARELY)

    wait_size(pool, 1)
    assert pool.node().id != removed


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"enable_auto_scale": True}, "MissingRequiredProperty"),
        ({"auto_scale_formula": "1"}, "InvalidPropertyValue"),
        ({"enable_auto_scale": True, "auto_scale_formula": "1", "target_dedicated_nodes": 1}, "InvalidPropertyValue"),
        ({"enable_auto_scale": True, "auto_scale_formula": "1 +"}, "AutoScalingFormulaSyntaxError"),
    ],
)
def test_a_pool_with_unsound_settings_is_not_created(batch, unique_id, settings, code):
    options = models.BatchPoolCreateOptions(id=unique_id(), **settings)

    with refused(400, code):
        batch.create_pool(options)

    with refused(404, "PoolNotFound"):
        batch.get_pool(options.id)


def test_a_failing_formula_leaves_the_size_alone_and_is_tried_again(batch, scene, gate):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1", RARELY)

    enable(batch, pool, "$TargetDedicatedNodes = 0;\n$TargetDedicatedNodes = 2 / $PendingTasks", EVERY_SECOND)

    failed = pool.read()
    assert message(failed.auto_scale_run.error) == "Line 2, Col 27: Division by zero"
    assert (failed.allocation_state, failed.target_dedicated_nodes, failed.current_dedicated_nodes) == ("steady", 1, 1)
    scene.job(pool).add(task("held", gate.hold))
    wait_size(pool, 2)
    assert pool.read().auto_scale_run.error is None


@pytest.mark.parametrize("nodes", [0, 1], ids=["by resizing again", "by meeting a new target"])
def test_the_next_evaluation_clears_a_resize_error(batch, scene, gate, nodes):
    pool = scaling_pool(scene, "$TargetDedicatedNodes = 1", RARELY)
    scene.job(pool).add(task("held", gate.hold))
    gate.reached()
    enable(batch, pool, "$TargetDedicatedNodes = 0; $NodeDeallocationOption = taskcompletion")
    batch.begin_stop_pool_resize(pool.id, **QUICKLY).result()
    assert [error.code for error in pool.read().resize_errors] == ["ResizeStopped"]

    enable(batch, pool, f"$TargetDedicatedNodes = {nodes}")

    wait_size(pool, nodes)
    assert pool.read().resize_errors is None


def test_a_formula_that_counts_tasks_brings_a_multi_instance_task_its_nodes(scene):
    job = scene.job(scaling_pool(scene, "$TargetDedicatedNodes = $PendingTasks"))
    job.add(multi_instance("wide", 2, script="true"))
    assert job.finished("wide").result == "success"
