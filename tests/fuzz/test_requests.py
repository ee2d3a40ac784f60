"""The small languages inside requests, fed damaged text of any length. Their own suites check what valid text means."""

import re
import shlex
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import LONGEST_COMMAND_LINE, split_command_line
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.wire import decode
from batchyard.model.times import UNLIMITED, format_duration, parse_duration
from batchyard.odata.parser import LONGEST_FILTER, FilterError, parse_filter
from batchyard.odata.properties import TASKS
from tests.fuzz.mutations import damaged
from tests.model.seeded import seeded

FILTERS = st.sampled_from(
    [
        "(state eq 'active' or startswith(id,'it''s')) and executionInfo/exitCode ge -12",
        "((creationTime lt datetime'9999-12-31T23:59:59.9999999-23:00') and (id ne ''))",
        "lastModified gt DateTime'Thu, 29 Feb 2024 12:00:00 +0100'",
    ]
)
DURATIONS = st.sampled_from(["P1Y2M3W4DT5H6M7.5S", "pt0,25h", "P10675199DT2H48M5.4775807S"])
COMMAND_LINES = st.sampled_from(["""/bin/sh -c 'echo "$A"' \\  "b\\"\\\\" '' é""", '"" x', "a\\\nb"])


@settings(seeded, max_examples=300)
@given(damaged(FILTERS))
def test_a_damaged_filter_is_read_or_refused_in_a_few_words(text):
    try:
        parse_filter(text, TASKS)
    except FilterError as fault:
        refusal = str(fault)
    else:
        return
    assert re.match(r"at position \d+: \S|is nested more|must not exceed", refusal)
    assert len(refusal) < 1000


@settings(seeded, max_examples=300)
@given(damaged(DURATIONS) | st.text("PTYMWDHS019.,", max_size=12))
def test_a_damaged_duration_is_refused_or_has_a_normal_form(text):
    try:
        ticks = parse_duration(text)
    except ValueError as fault:
        refusal = str(fault)
    else:
        assert 0 <= ticks <= UNLIMITED
        assert parse_duration(format_duration(ticks)) == ticks
        return
    assert refusal.startswith("expected an ISO 8601 duration")


@settings(seeded, max_examples=300)
@given(damaged(COMMAND_LINES))
def test_a_damaged_command_line_is_refused_or_can_be_given_to_exec(text):
    try:
        spec = decode(TaskSpec, {"id": "a", "commandLine": text})
    except PropertyError as fault:
        path = fault.path
    else:
        words = split_command_line(spec.command_line)
        assert words == shlex.split(text)
        assert words
        assert b"\0" not in "".join(words).encode()
        return
    assert path == ("commandLine",)


@pytest.mark.parametrize("piece", ["(", "'", "''", '"', '\\"', '"\\', "1", "1.", " ", "id eq'' or(", "datetime'"])
def test_the_longest_repetitive_text_exhausts_neither_the_stack_nor_a_pattern(piece):
    """A pattern that backtracks would run into the suite's time limit."""
    with pytest.raises(FilterError):
        parse_filter((piece * LONGEST_FILTER)[:LONGEST_FILTER], TASKS)
    with pytest.raises(ValueError, match="ISO 8601"):
        parse_duration("P" + piece * LONGEST_COMMAND_LINE)
    with suppress(ValueError):
        split_command_line((piece * LONGEST_COMMAND_LINE)[:LONGEST_COMMAND_LINE])
