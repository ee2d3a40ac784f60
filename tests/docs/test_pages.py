"""Each page's blocks, run in order on a data directory of their own."""

import re

import pytest

from tests.docs.manual import (
    ELSEWHERE,
    GUIDES,
    NOT_RUN,
    PAGES,
    ROOT,
    Block,
    block_with,
    blocks,
    blocks_for,
    blocks_to_run,
)
from tests.docs.reader import Reader

TESTING = "docs/guides/testing.md"
# What the prose promises beyond success.
PROMISED = {
    "README.md": ["[task-40] fitted seed 40"],
    "docs/guides/azure.md": ["4 9 16", "rose.txt: 3 rose"],
    "docs/guides/cluster.md": ["task 4 ran on node-"],
    "docs/guides/first-steps.md": ["cannot fit 3", "Retrying 1 task of job fit", "4 of 4 tasks succeeded"],
    "docs/guides/slurm.md": ["fitted seed 1\nfitted seed 2\nfitted seed 3\n", "COMPLETED"],
    "docs/guides/sweeps.md": ["\nbaseball: farthest at", "[throw-6] shot put", "large at 0.01", "ready", "4 on node-"],
    "docs/guides/team.md": ["hello from ada", "\tdefault\tsucceeded\tada\n", "Removed ada"],
    "docs/guides/testing.md": ["1 passed"],
    "docs/guides/training.md": ["GangMemberFailed", "/job:worker/task:1", "out of memory"],
    "docs/reference/api.md": ["watched is active"],
    "docs/reference/cli.md": ["exit status 1", "no luck", "booting", "releasing"],
    "docs/reference/coordination.md": ["[worker:2] the seed is", "[worker:2] seed 42"],
    "docs/reference/files.md": ["HELLO"],
    "docs/reference/job-files.md": ["--rate 0.01 --seed 3", "hello, it's $HOME; really"],
    "docs/reference/dashboard.md": ["/ui/login#ticket="],
    "docs/reference/monitoring.md": ["batchyard_healthy 1"],
    "docs/reference/resources.md": ["task 3 has 1 thread"],
    "docs/reference/usage.md": ["\nmachine\t"],
}


def steps(page):
    # tests/testing/test_fixture.py hands this guide's other Python to pytest.
    return [block for block in blocks_to_run(page) if block.file_name or (page, block.language) != (TESTING, "python")]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if steps(page)])
def test_the_page_can_be_followed(page, tmp_path):
    with Reader(tmp_path) as reader:
        output = reader.follow(steps(page))

    assert [words for words in PROMISED.get(page, ()) if words not in output] == [], output


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_opens_with_an_example_that_is_run(page):
    opening = blocks(page)[0]

    assert opening.line < 10
    assert opening in steps(page) + blocks_for("frameworks")
    assert steps(page)
    assert PROMISED[page]


@pytest.mark.parametrize("suite", ELSEWHERE)
def test_a_suite_takes_the_blocks_that_are_left_to_it(suite):
    assert blocks_for(suite)
    assert f'blocks_for("{suite}")' in (ROOT / "tests" / suite / "test_manual.py").read_text()


@pytest.mark.parametrize(("page", "words"), NOT_RUN)
def test_a_block_that_is_not_run_holds_only_what_can_be_checked(page, words):
    block = block_with(page, words)
    lines = [line for line in block.text.splitlines() if block.language != "ini"]
    assert all(re.match(r"make |pip install |python -m bench |batchyard serve ", line) for line in lines), block


@pytest.mark.parametrize(
    ("language", "text"),
    [("sh", "false | cat\ntrue\n"), ("yaml", "tasks: [{commandLine: 'false'}]"), ("python", "1 / 0"), ("", "true")],
)
def test_a_broken_or_unmarked_block_is_noticed(language, text, tmp_path):
    with Reader(tmp_path) as reader, pytest.raises(AssertionError, match=r"exited with 1|fence it"):
        reader.follow([Block("page.md", 1, language, text)])
