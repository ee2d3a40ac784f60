import pytest

from batchyard.model.terminal_text import as_shown
from tests.support.escape_codes import SHOWN


@pytest.mark.parametrize(("written", "shown"), SHOWN)
def test_text_is_what_a_terminal_is_left_showing(written, shown):
    assert as_shown(written) == shown
    assert as_shown(shown) == shown


def test_moving_the_cursor_cannot_make_an_excerpt_huge():
    assert len(as_shown("\x1b[999C" * 1000 + "x" + "\x1b[999B" * 1000)) <= 501


def test_erasing_a_long_line_costs_no_more_than_one_row():
    """Or else each of many such codes would cost the whole line."""
    assert as_shown("x" * 9000 + "\x1b[1K") == "x" * 8500 + " " * 500
    assert as_shown("x" * 9000 + "\x1b[2Ky") == " " * 500 + "y"
