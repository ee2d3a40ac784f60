"""The README, CONTRIBUTING.md and the pages under docs/, taken apart."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))
GUIDES = [page for page in MANUAL if page.startswith("docs/guides/")]
PAGES = ["README.md", "CONTRIBUTING.md", *MANUAL]

NOT_CODE = ("text", "mermaid")

# A block of code is run by test_pages.py unless it is listed here, by its page and some of its words.
# A suite named here has a test_manual.py that runs the block.
ELSEWHERE = {
    "frameworks": [
        ("docs/guides/training.md", "--cwd examples/pytorch"),
        ("docs/guides/training.md", "framework: jax"),
    ],
    "containers": [("docs/reference/nodes.md", "containerSettings"), ("docs/reference/nodes.md", "--task-user")],
    "clients/workflows": [
        ("docs/reference/management.md", "BatchManagementClient"),
        ("docs/reference/management.md", "--executor azure-batch"),
    ],
    "cluster": [
        ("docs/guides/cluster.md", "batchyard serve --engine ray --host 10.0.0.1\n"),
        ("docs/guides/cluster.md", "batchyard join-command"),
        ("docs/guides/cluster.md", "BATCHYARD_JOIN_SECRET=..."),
        ("docs/guides/cluster.md", "batchyard machines"),
    ],
    "systemd": [
        ("docs/guides/cluster.md", "/batchyard.service"),
        ("docs/guides/cluster.md", "/batchyard-join.service"),
    ],
}
# These would install, run the suites, or need someone's Ray cluster. test_commands.py checks their words.
NOT_RUN = [
    ("README.md", "make test"),
    ("CONTRIBUTING.md", "make check"),
    ("docs/guides/cluster.md", "pip install"),
    ("docs/reference/cluster.md", "--ray-address"),
    ("docs/performance.md", "make bench\n"),
]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    @property
    def file_name(self):
        """A block that starts with a comment such as `# job.yaml` is to be saved under that name."""
        named = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return named and named[1]

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def spans(page, kind):
    return [span for token in tokens(page) for span in token.children or () if span.type == kind]


def blocks(page):
    code = (token for token in tokens(page) if token.type in ("fence", "code_block"))
    return [Block(page, token.map[0] + 1, token.info.strip(), token.content) for token in code]


def block_with(page, words):
    found = [block for block in blocks(page) if words in block.text and block.language not in NOT_CODE]
    assert len(found) == 1, f"{len(found)} blocks of {page} hold {words!r}"
    return found[0]


def blocks_for(suite):
    return [block_with(page, words) for page, words in ELSEWHERE[suite]]


def blocks_to_run(page):
    listed = (*NOT_RUN, *(entry for entries in ELSEWHERE.values() for entry in entries))
    others = {block_with(page, words) for where, words in listed if where == page}
    return [block for block in blocks(page) if block.language not in NOT_CODE and block not in others]
