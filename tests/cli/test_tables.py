"""Tables on a terminal, whatever text they hold."""

import os
import sys

import click
import pytest

from batchyard.cli.output.display import Cell, Display


@pytest.fixture
def drawn(monkeypatch, capsys):
    def draw(columns, *rows):
        monkeypatch.setattr(os, "get_terminal_size", lambda _descriptor: os.terminal_size((columns, 24)))
        monkeypatch.setattr(sys.stdout, "fileno", lambda: 1)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        Display(as_json=False).listing(["ID", "COMMAND"], [({}, row) for row in rows], "")
        return capsys.readouterr().out

    monkeypatch.setenv("TERM", "xterm")
    return draw


def test_columns_line_up_with_wide_and_control_characters(drawn):
    table = drawn(30, ["日本語", "界" * 40], ["e\u0301", "x" * 90], ["\x1b\n", "\u202e\udcff"])
    assert click.unstyle(table).splitlines() == [
        "ID      COMMAND",
        f"日本語  {'界' * 10} …",
        f"e\u0301       {'x' * 21}…",
        r"\x1b\n  \u202e\udcff",
    ]


@pytest.mark.parametrize(("columns", "shown"), [(1, "x" * 19 + "…"), (0, "x" * 90)])
def test_a_narrow_terminal_or_one_of_no_known_size_cuts_no_id(drawn, columns, shown):
    assert drawn(columns, ["i" * 64, "x" * 90]).splitlines()[1] == f"{'i' * 64}  {shown}"


@pytest.mark.parametrize(("value", "shown"), [("", "\x1b[31mfailed\x1b[0m"), ("1", "failed")])
def test_no_color_takes_the_colours_away(drawn, monkeypatch, value, shown):
    monkeypatch.setenv("NO_COLOR", value)
    assert drawn(80, ["id", Cell("failed", "failed", "red")]).splitlines()[1] == f"id  {shown}"
