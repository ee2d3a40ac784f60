import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.autoscale.formulas import check, evaluate
from batchyard.model.errors import BatchError
from batchyard.model.specs.pools import MOST_NODES
from tests.autoscale.pool import UNCHANGED, pool, value_of
from tests.fuzz.mutations import damaged
from tests.model.seeded import seeded

POOL = pool(ActiveTasks=[3, 0, 1e308, 2], CPUPercent=[0.5] * 200)


def one_of(words):
    return st.sampled_from(words.split())


LEAVES = one_of("""0 1 2.5 100 1e308 1e-320 9e18 "" "9999-12-31" x requeue time() rand()
    $TargetDedicated $ActiveTasks $ActiveTasks.GetSample(4) $FailedTasks.GetSample(1)
    TimeInterval_Zero TimeInterval_Minute TimeInterval_Year*29000""")
OPERATORS = one_of("+ - * / < == && ||")
CALLED = one_of("""avg min sum len range norm std lg ceil round percentile val time stop $CPUPercent.GetSample
    $CPUPercent.GetSamplePercent $FailedTasks.HistoryBeginTime x.Count""")


def compounds(parts):
    return st.one_of(
        st.builds("({} {} {})".format, parts, OPERATORS, parts),
        st.builds("{}({})".format, CALLED, st.lists(parts, max_size=3).map(", ".join)),
        st.builds("({} ? {} : {})".format, parts, parts, parts),
        st.builds(str.format, one_of("-{} !{} ({}).weekday"), parts),
    )


EXPRESSIONS = st.recursive(LEAVES, compounds, max_leaves=5)
FORMULAS = st.builds("x = 1;\nx = {};\n{} = x".format, EXPRESSIONS, one_of("y $TargetDedicatedNodes"))


def check_outcome(text):
    """A formula yields sound targets, or an error at a place inside it. Returns the error's code."""
    evaluation = evaluate(text, POOL)
    assert 0 <= evaluation.target_dedicated <= MOST_NODES
    assert not re.search(r"[=\[,]-?(inf|nan)\b", evaluation.results)
    if evaluation.error is None:
        return None
    assert evaluation.results == UNCHANGED
    line, column = map(int, re.match(r"Line (\d+), Col (\d+): \S", evaluation.error.details[0].value).groups())
    assert 1 <= column <= len(text.split("\n")[line - 1]) + 1
    return evaluation.error.code


@pytest.mark.slow
@settings(seeded, max_examples=400)
@given(FORMULAS)
def test_any_well_formed_formula_gives_a_result_or_an_evaluation_error(text):
    assert check_outcome(text) in (None, "AutoScalingFormulaEvaluationError", "InsufficientSampleData")


@pytest.mark.slow
@settings(seeded, max_examples=200)
@given(damaged(FORMULAS) | st.text())
def test_checking_refuses_exactly_the_text_that_evaluation_cannot_read(text):
    code = check_outcome(text)
    try:
        check(text)
        refusal = None
    except BatchError as error:
        refusal = error.code
    assert refusal == (code if code in ("AutoScalingFormulaSyntaxError", "AutoScalingFormulaTooLong") else None)


# From the loosest to the tightest.
BINDING = [{"||"}, {"&&"}, {"==", "!="}, {"<", ">="}, {"+", "-"}, {"*"}]


def bracketed(words):
    """Bracket a run of numbers and operators as C would: its last loosest operator is applied last."""
    for level in BINDING:
        if places := [place for place, word in enumerate(words) if word in level]:
            return f"({bracketed(words[: places[-1]])} {words[places[-1]]} {bracketed(words[places[-1] + 1 :])})"
    return words[0]


@seeded
@given(st.lists(st.tuples(st.sampled_from(sorted(set.union(*BINDING))), one_of("0 1 2 -3 !1")), max_size=7))
def test_brackets_that_follow_the_binding_change_nothing(pairs):
    words = ["2", *(word for pair in pairs for word in pair)]

    assert value_of(" ".join(words)) == value_of(bracketed(words))
