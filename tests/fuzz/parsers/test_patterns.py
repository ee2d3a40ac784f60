"""The patterns that choose files: those of ignore files, and those of outputs."""

import glob
import os
import re
import subprocess
from itertools import product

import pytest

from batchyard.cli.files.file_selection import select
from batchyard.cli.files.ignore_patterns import IgnorePatterns
from batchyard.transfer.patterns import OutputPattern
from tests.fuzz.parsers.drawing import draws, joined, showing

NAMES = ("1", "b.x", "a b", "b ", "#a", "!a", "[a", "]", "-", "é", "a\x0cb")
PIECES = (
    *("a", "b", "a", "b", "/", "/", "/", "*", "*", "**", "**/", "?", ".x", "é", "\\", " ", "#", "!", "\r", "\x0c"),
    *("[ab]", "[!a]", "[^b]", "[z-a]", "[]a]", "[a-]", "[[:digit:]]", "[[:no:]]", "[", "]", "-"),
)


def fill(folder, names):
    paths = ["/".join(parts) for parts in (*product(names), *product("ab", names), *product("ab", "ab", names))]
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return paths


def rules(draw):
    lines = (draw.choice(("", "", "!")) + joined(draw, PIECES, 4) for _ in range(draw.randint(1, 5)))
    # Before 2.52, git takes a** for a/** against its own manual.
    return "".join(f"{line}\n" for line in lines if not re.search(r"[^/*]\*\*", line.removeprefix("!")))


@pytest.mark.slow
def test_a_shipped_folder_holds_what_git_would_track_under_any_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    fill(tmp_path, NAMES)
    known = [("*/\n!/a", ""), ("?\n!a", ""), ("*\n![ab]", "!1"), ("a/**\n!a/b/\n!1", ""), ("b[!a]", "[z-a]")]
    for outer, inner in (*known, *((rules(draw), rules(draw)) for draw in draws(60))):
        (tmp_path / ".gitignore").write_text(outer)
        (tmp_path / "a/.gitignore").write_text(inner)
        tracked = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-standard"], cwd=tmp_path).decode()
        with showing((outer, inner)):
            shipped = {entry.name for entry in select(tmp_path).entries if not entry.name.endswith("/")}
            assert shipped == set(tracked.split("\0")[:-1])


def test_a_folder_below_an_ignored_one_is_shipped_by_its_own_rules(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitignore").write_text("/a/\n*.x\n")
    fill(tmp_path, ["b.x"])
    assert [len(select(tmp_path / folder).entries) for folder in ("a/b", "b/b")] == [1, 0]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_ignore_file_may_end_its_lines_in_any_way(end):
    patterns = IgnorePatterns(f"\ufeff*.log{end}!keep.log{end}".encode())
    assert [patterns.ignores(name) for name in (b"a.log", b"keep.log", b"a")] == [True, False, None]


def test_many_stars_do_not_multiply_the_work():
    """To try every way of sharing the text among them would take years."""
    assert IgnorePatterns(b"*a" * 40 + b"*b").ignores(b"a" * 255) is None
    assert IgnorePatterns(b"*a" * 40 + b"*b").ignores(b"a" * 254 + b"b")
    assert IgnorePatterns(b"**/a/" * 40 + b"b").ignores(b"a/" * 200 + b"c") is None
    assert IgnorePatterns(b"**/a/" * 40 + b"b").ignores(b"a/" * 200 + b"b")


def test_an_output_pattern_covers_what_glob_finds_and_what_lies_below_that(tmp_path):
    paths = fill(tmp_path, ("1", "b.x", ".h"))
    for draw in draws(40):
        steps = draw.choices(("a", "b", "*", "**", "?", "*.x", "[!a]", ".*"), k=draw.randint(0, 2))
        text = "/".join([*steps, draw.choice(("a", "*", "?", "*.x", ".h"))])
        found = tuple(f"{path}/" for path in glob.glob(text, root_dir=tmp_path, recursive=True))
        covered = list(filter(OutputPattern(text, "/wd", {}).covers, paths))
        assert covered == [path for path in paths if f"{path}/".startswith(found)], text
