import pytest

from batchyard.model.terminal_text import as_shown
from tests.support.escape_codes import SHOWN


@pytest.mark.parametrize(("written", "shown"), SHOWN)
def test_text_is_what_a_terminal_is_left_showing(written, shown):
    assert as_shown(written) == shown
    assert as_shown(shown) == shown


def test_moving_the_cursor_cannot_make_an_excerpt_huge():
    assert len(as_shown("\x1b[999C" * 1000 + "x" + "\x1b[999B" * 1000)) <= 501
