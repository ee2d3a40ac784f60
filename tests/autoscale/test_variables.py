import pytest

from batchyard.model.scaling import Metric
from batchyard.model.specs.pools import MOST_NODES, DrainOption
from tests.autoscale.pool import UNCHANGED, error_of, pool, succeeded, value_of


def test_results_open_with_the_service_variables_and_then_sort_the_users():
    evaluation = succeeded("$TargetLowPriorityNodes = 3; b = 1; C = 2; $z = 3; a = 4; z = 5; b = 6")

    assert evaluation.results == (
        "$TargetDedicatedNodes=2;$TargetLowPriorityNodes=3;$NodeDeallocationOption=requeue;$z=3;a=4;b=6;C=2;z=5"
    )


def test_results_cut_long_values_short():
    assert value_of("$CPUPercent.GetSample(500)", pool(CPUPercent=[1] * 500)) == "[" + "1," * 120 + "...]"
    assert value_of(f'"{"a" * 8000}"') == "a" * 200 + "..."


@pytest.mark.parametrize(("wanted", "target"), [("3.99", 3), ("-4", 0), ("1e300", MOST_NODES)])
def test_targets_are_truncated_and_clamped(wanted, target):
    evaluation = succeeded(f"$TargetDedicatedNodes = {wanted}; $TargetLowPriorityNodes = {wanted}")

    assert (evaluation.target_dedicated, evaluation.target_low_priority) == (target, target)
    assert evaluation.results.startswith(f"$TargetDedicatedNodes={target};$TargetLowPriorityNodes={target};")


def test_targets_start_at_the_pools_and_keep_their_fractions_until_the_end():
    formula = "$TargetDedicatedNodes = $TargetDedicatedNodes + 0.5; $TargetLowPriorityNodes = $TargetDedicatedNodes * 2"

    assert succeeded(formula).target_low_priority == 5


def test_short_forms_and_any_case_name_the_same_targets():
    evaluation = succeeded("$targetDedicated = 7; $TargetLowPriority = $TARGETDEDICATEDNODES + $TargetLowPriority")

    assert evaluation.results == "$TargetDedicatedNodes=7;$TargetLowPriorityNodes=8;$NodeDeallocationOption=requeue"


def test_a_targets_full_name_prevails_over_its_short_form():
    assert succeeded("$TargetDedicatedNodes = 7; $TargetDedicated = 9").target_dedicated == 7


@pytest.mark.parametrize("option", DrainOption)
@pytest.mark.parametrize("spelling", ["{}", '"{}"', "0 ? requeue : {}"])
def test_the_deallocation_option_is_a_word(option, spelling):
    evaluation = succeeded(f"$NodeDeallocationOption = {spelling.format(option)}; x = $NodeDeallocationOption")

    assert evaluation.deallocation is option
    assert evaluation.results.endswith(f";$NodeDeallocationOption={option};x={option}")


@pytest.mark.parametrize("metric", Metric)
def test_a_metric_alone_is_its_latest_value(metric):
    assert value_of(f"${metric}", pool(**{metric: [1, 5]})) == "5"
    assert value_of(f"${metric}") == "0"


def test_the_old_name_for_the_current_size_works():
    assert value_of("$CurrentDedicated", pool(CurrentDedicatedNodes=[3])) == "3"


def test_a_users_variable_may_differ_from_a_metric_only_in_case():
    formula = "$pendingTasks = max($pendingTasks.GetSample(2)); x = $pendingTasks + $PendingTasks"

    assert succeeded(formula, pool(PendingTasks=[9, 1])).results == f"{UNCHANGED};$pendingTasks=9;x=10"


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("TimeInterval_Day = 1", "TimeInterval_Day is read-only"),
        ("$NodeDeallocationOption = 1", "must be one of requeue, terminate, taskcompletion, retaineddata, not 1"),
        ("$NodeDeallocationOption = taskcomplete", "(did you mean taskcompletion?)"),
        ("$TargetDedicatedNodes = $ActiveTasks.GetSample(1)", "must be a double, not a doubleVec; reduce it with"),
        ("a = 1; b = $a", "Undefined symbol: $a"),
    ],
)
def test_an_error_undoes_every_assignment(statement, cause):
    assert cause in error_of(f"$TargetDedicatedNodes = 9; $NodeDeallocationOption = terminate; {statement}")
