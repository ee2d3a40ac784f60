"""Every command that the manual mentions, in a block or in a sentence, is one that exists."""

import re
import shlex
import subprocess
import sys
import tomllib

import click
import pytest

from batchyard.cli.main import app
from tests.docs.manual import PAGES, ROOT, blocks, spans


def mentions(program, page):
    """Yield the arguments of each call, up to the shell's next operator."""
    lines = [span.content for span in spans(page, "code_inline")]
    lines += [
        line for block in blocks(page) if block.language in ("sh", "ini", "text") for line in block.text.split("\n")
    ]
    for line in lines:
        for call in re.finditer(rf"(?:^|^\$ |\$\(|`|/bin/|then |=\S+ ){program} (.+?)(?= -- | [|>#]|[;)`]|$)", line):
            yield shlex.split(call[1])


def parse(arguments):
    """Raise for an unknown command or option, or a word too many. Sentences leave values out, so none is checked."""
    command, words = app, [word.strip("[]") for word in arguments]
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    with_value = {name for option in command.params if not getattr(option, "is_flag", True) for name in option.opts}
    if words and words[-1] in with_value:
        words.append("VALUE")
    _, extra, _ = command.make_parser(click.Context(command)).parse_args(words)
    assert extra == [], f"too many words in: batchyard {shlex.join(arguments)}"


@pytest.mark.parametrize("page", PAGES)
def test_batchyard_commands_parse(page):
    for arguments in mentions("batchyard", page):
        parse(arguments)
    for span in spans(page, "code_inline"):
        if (short := re.match(r"([a-z-]+) --?\w", span.content)) and short[1] in app.commands:
            parse(shlex.split(span.content))


@pytest.mark.parametrize("line", ["lgos demo", "logs demo --fellow", "resize small 2 3", "storage cp a b"])
def test_a_wrong_command_is_noticed(line):
    with pytest.raises(Exception, match=r"lgos|fellow|too many|cp"):
        parse(line.split())


def test_the_command_lines_page_names_every_command():
    named = {arguments[0] for arguments in mentions("batchyard", "docs/reference/cli.md")}
    assert set(app.commands) <= named


def test_make_knows_every_target():
    targets = {target for page in PAGES for arguments in mentions("make", page) for target in arguments}
    assert {"run", "test"} <= targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def test_pip_is_given_our_extras_or_packages_that_the_suites_install():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    pinned = {line.partition("==")[0] for file in ROOT.glob("constraints/*.txt") for line in file.read_text().split()}
    wanted = {name for page in PAGES for arguments in mentions("pip install", page) for name in arguments}
    assert "." in wanted
    assert wanted <= {".", *(f".[{extra}]" for extra in extras), *pinned}


def test_the_benchmarks_know_their_options():
    for page in PAGES:
        for module, *arguments in mentions("python -m", page):
            if module.startswith("bench"):
                usage = subprocess.check_output([sys.executable, "-m", module, "--help"], cwd=ROOT, text=True)
                assert {word for word in arguments if word.startswith("--")} <= set(re.findall(r"--[\w-]+", usage))
