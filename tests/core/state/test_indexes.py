from hypothesis import given
from hypothesis import strategies as st

from batchyard.core.state.indexes import IntervalSet
from tests.model.seeded import seeded


@seeded
@given(st.lists(st.tuples(st.integers(-10, 10), st.integers(1, 5))))
def test_an_interval_set_answers_as_a_set_would(additions):
    intervals, numbers = IntervalSet(), set()
    for start, length in additions:
        intervals.add(start, start + length)
        numbers.update(range(start, start + length))
    for start in range(-11, 16):
        assert intervals.first_outside(start) == min(set(range(start, 17)) - numbers)
        assert intervals.has_any_from(start) == any(number >= start for number in numbers)
