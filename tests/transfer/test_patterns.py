import os

import pytest

from batchyard.transfer.patterns import Pattern
from tests.transfer.builders import write_tree

FILES = "a.txt b.txt c.log .hidden.txt *.txt $NONE out/x.txt out/deep/y.txt out/.git/z.txt ../stdout.txt"


@pytest.fixture
def names(tmp_path):
    working = tmp_path / ".local[1]/wd"
    working.mkdir(parents=True)
    write_tree(working, dict.fromkeys(FILES.split(), b""))
    os.mkfifo(working / "pipe.txt")
    (working / "out/circle").symlink_to(working)
    (working / "dangling.txt").symlink_to("nothing")
    environment = {"AZ_BATCH_TASK_DIR": str(working.parent), "DIR": "out", "LOGS": "*.log"}

    def names(text, path="", prefix=""):
        pattern = Pattern(text, str(working), environment)
        return " ".join(sorted(pattern.blob_name(file, path, prefix) for file in pattern.files(pytest.fail)))

    return names


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.txt", "*.txt a.txt b.txt"),
        ("?.log", "c.log"),
        ("[ac].*", "a.txt c.log"),
        ("[a-b].txt", "a.txt b.txt"),
        ("[!a*].txt", "b.txt"),
        ("[*].txt", "*.txt"),
        (".*.txt", ".hidden.txt"),
        ("?hidden.txt", ""),
        ("**/*.txt", "*.txt a.txt b.txt out/deep/y.txt out/x.txt"),
        ("**/**/y.txt", "out/deep/y.txt"),
        ("**/.git/*", "out/.git/z.txt"),
        ("out/**", "deep/y.txt x.txt"),
        ("./o*/deep/y.txt", "out/deep/y.txt"),
        ("out/deep/y.txt", "y.txt"),
        ("out", ""),
        ("missing/*", ""),
        ("../std*.txt", "stdout.txt"),
        ("$AZ_BATCH_TASK_DIR/wd/${DIR}/*.txt", "x.txt"),
        ("$LOGS", "c.log"),
        ("$NONE", "$NONE"),
    ],
)
def test_what_a_pattern_matches(names, pattern, expected):
    assert names(pattern) == expected


@pytest.mark.parametrize(
    ("pattern", "path", "prefix", "expected"),
    [
        ("a.txt", "logs/renamed", "", "logs/renamed"),
        ("a.txt", "logs/", "", "logs/a.txt"),
        ("[*].txt", "star", "", "star"),
        ("$AZ_BATCH_TASK_DIR/stdout.txt", "log", "", "log"),
        ("a.tx?", "logs", "", "logs/a.txt"),
        ("out/**/y.txt", "/logs/", "", "logs/deep/y.txt"),
        ("a.txt", "", "member-1/", "member-1/a.txt"),
        ("a.txt", "logs/renamed", "member-1/", "logs/member-1/renamed"),
        ("out/*/y.txt", "logs", "member-1/", "logs/member-1/deep/y.txt"),
    ],
)
def test_how_blobs_are_named(names, pattern, path, prefix, expected):
    assert names(pattern, path, prefix) == expected
