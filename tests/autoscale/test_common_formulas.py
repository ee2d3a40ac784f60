"""The patterns that Azure's manual and the tools built on Batch use."""

import re
from pathlib import Path

import pytest

from batchyard.model.times import DAY, HOUR, MINUTE
from tests.autoscale.pool import NOW, error_of, pool, succeeded

FOLLOW_THE_QUEUE = """
    window = 3 * TimeInterval_Minute;
    $covered = $PendingTasks.GetSamplePercent(window);
    // A young pool has only its last sample to go by.
    $demand = $covered < 70 ? max(0, $PendingTasks.GetSample(1))
                            : max($PendingTasks.GetSample(1), avg($PendingTasks.GetSample(window)));
    $wanted = $demand > 0 ? $demand : max(0, $TargetDedicatedNodes / 2);
    $TargetDedicatedNodes = max(0, min($wanted, 12));
    $NodeDeallocationOption = taskcompletion;
"""
FOLLOW_THE_CPU = """
    $size = (min($CPUPercent.GetSample(TimeInterval_Minute * 5)) > 0.8) ? ($CurrentDedicated * 1.5) : $CurrentDedicated;
    $size = (avg($CPUPercent.GetSample(TimeInterval_Minute * 30)) < 0.1) ? ($CurrentDedicated * 0.5) : $size;
    $TargetDedicated = min(50, $size)
"""
OFFICE_HOURS = """
    $local = time() + (-2 * TimeInterval_Hour);
    $open = $local.hour >= 9 && $local.hour < 17 && $local.weekday >= 1 && $local.weekday <= 5;
    $TargetDedicatedNodes = $open ? 8 : 1;
"""
START_FULL_AND_END_EMPTY = """
    $TargetDedicatedNodes = 6;
    age = time() - time("Thu, 29 Feb 2024 12:30:00 GMT");
    quiet = TimeInterval_Minute * 20;
    $TargetDedicatedNodes = (age > TimeInterval_Minute * 15
        ? (max($RunningTasks.GetSample(quiet, 40), $ActiveTasks.GetSample(quiet, 40)) == 0 ? 0 : $TargetDedicatedNodes)
        : 3);
"""
REPLACE_THE_PREEMPTED = """
    $TargetDedicatedNodes = min(10, $PreemptedNodeCount.GetSample(60 * TimeInterval_Second));
    $TargetLowPriorityNodes = 10 - $TargetDedicatedNodes;
"""


@pytest.mark.parametrize(
    ("formula", "inputs", "nodes"),
    [
        (FOLLOW_THE_QUEUE, pool(), 1),
        (FOLLOW_THE_QUEUE, pool(PendingTasks=[9, 5]), 5),
        (FOLLOW_THE_QUEUE, pool(PendingTasks=[9, 9, 9, 9, 0, 0]), 6),
        (FOLLOW_THE_QUEUE, pool(PendingTasks=[500]), 12),
        (FOLLOW_THE_CPU, pool(CPUPercent=[0.9] * 60, CurrentDedicatedNodes=[10]), 15),
        (FOLLOW_THE_CPU, pool(CPUPercent=[0.5] * 60, CurrentDedicatedNodes=[10]), 10),
        (FOLLOW_THE_CPU, pool(CPUPercent=[0.05] * 60, CurrentDedicatedNodes=[10]), 5),
        (OFFICE_HOURS, pool(), 8),
        (OFFICE_HOURS, pool(NOW - 2 * HOUR), 1),
        (OFFICE_HOURS, pool(NOW + 3 * DAY), 1),
        (START_FULL_AND_END_EMPTY, pool(), 3),
        (START_FULL_AND_END_EMPTY, pool(NOW + 15 * MINUTE, RunningTasks=[1] + [0] * 19, ActiveTasks=[0] * 20), 6),
        (START_FULL_AND_END_EMPTY, pool(NOW + 15 * MINUTE, RunningTasks=[0] * 20, ActiveTasks=[0] * 20), 0),
        (REPLACE_THE_PREEMPTED, pool(PreemptedNodeCount=[4, 4]), 4),
    ],
    ids=lambda _: "",
)
def test_a_common_formula_sizes_the_pool(formula, inputs, nodes):
    assert succeeded(formula, inputs).target_dedicated == nodes


def test_a_formula_with_no_guard_fails_on_a_young_pool():
    assert "$CPUPercent wanted 70%" in error_of(FOLLOW_THE_CPU, pool(CPUPercent=[1]), code="InsufficientSampleData")


def test_the_manuals_formulas_work_on_a_new_pool_and_an_old_one():
    manual = (Path(__file__).parents[2] / "docs/reference/autoscale.md").read_text()
    formulas = re.findall(r"```c\n(.*?)```", manual, re.DOTALL)

    assert formulas
    for formula in formulas:
        for samples in (1, 2880):
            inputs = pool(PendingTaskSlots=[6] * samples, TaskSlotsPerNode=[2], CPUPercent=[0.5] * samples)
            succeeded(formula, inputs)
