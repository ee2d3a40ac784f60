"""--help, and completion in a real shell."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from batchyard.cli.main import app

HEAVY = {"asyncio", "azure", "google", "grpc", "httpx", "lark", "msgspec", "ray", "rich", "ruamel", "sqlite3"}
HEAVY |= {"prometheus_client", "psutil", "starlette", "uvicorn", "uvloop"}
EVERY_HELP = """
import contextlib, json, sys
from batchyard.cli.main import main
for words in json.loads(sys.argv[1]):
    sys.argv = ["batchyard", *words, "--help"]
    try:
        main()
    except SystemExit as end:
        assert end.code == 0
print(json.dumps(list(sys.modules)))
"""


def test_help_names_every_command_and_imports_nothing_heavy():
    commands = list(app.commands)
    lines = json.dumps([[], *([name] for name in commands)])
    output = subprocess.run(
        [sys.executable, "-c", EVERY_HELP, lines], capture_output=True, text=True, check=True
    ).stdout

    assert not HEAVY & {name.partition(".")[0] for name in json.loads(output.splitlines()[-1])}
    overview = output.split("Usage:")[1]
    assert [name for name in commands if overview.count(f"\n  {name} ") != 1] == []
    assert overview.index("Run work:") < overview.index("\n  wait ") < overview.index("Pools and nodes:")


def test_a_word_in_place_of_a_number_is_not_asked_to_be_a_range():
    result = CliRunner().invoke(app, ["jobs", "--limit", "ten"])
    assert (result.exit_code, "is not a valid integer." in result.stderr) == (2, True)


def every_command(command=app, words=()):
    yield list(words)
    for name in getattr(command, "commands", ()):
        yield from every_command(command.commands[name], (*words, name))


def test_h_gives_every_commands_help_in_whole_sentences():
    for words in every_command():
        result = CliRunner().invoke(app, [*words, "-h"], terminal_width=60)
        assert result.exit_code == 0, words
        assert not re.search(r"x[<>]=|[a-z]\.\.\.$|Positional arguments", result.stdout, re.MULTILINE), words


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --cpus 0", "it must be at least 1, not 0."),
        ("top --interval 3601", "it must be at most 3,600, not 3601."),
    ],
)
def test_a_number_out_of_bounds_is_told_the_bound(line, words):
    result = CliRunner().invoke(app, line.split())
    assert (result.exit_code, words in result.stderr) == (2, True)


@pytest.mark.parametrize("line", ["run python fit.py --rate 3", "exec fit ls -l"])
def test_a_command_with_options_is_told_of_the_dashes_that_it_lacks(line):
    assert "put -- before the command" in CliRunner().invoke(app, line.split(), obj=[]).stderr
    assert "put --" not in CliRunner().invoke(app, line.split(), obj=["true"]).stderr


def completions(command, *lines):
    """What bash's completion function offers for the last word of each line."""
    script = """
        eval "$(batchyard completion bash)"
        read -r _ _ _ _ function _ < <(complete -p batchyard)
        for line; do
            read -ra COMP_WORDS <<< "batchyard $line."
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            COMP_WORDS[-1]=${COMP_WORDS[-1]%.}
            COMPREPLY=()
            "$function" batchyard
            echo "${COMPREPLY[*]}"
        done
    """
    environment = command.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", script, "bash", *lines], env=environment, capture_output=True, text=True)
    assert result.stderr == ""
    return result.stdout.splitlines()


@pytest.mark.slow
def test_bash_completes_commands_and_the_servers_ids(cli, yard):
    pool = yard.pool()
    job = yard.job(("fit-1", "true"), ("fit-2", "true"), ("merge", "true"), pool=pool)
    yard.await_counts(job, succeeded=3)
    expected = {
        "wai": "wait",
        f"logs -f {job[:-1]}": job,
        f"tasks {job} ": "fit-1 fit-2 merge",
        f"retry {job} merge fi": "fit-1 fit-2",
        f"run --after {job[:-1]}": job,
        f"run --pool {pool[:-1]}": pool,
        f"delete pool {pool[:-1]}": pool,
        f"drain {pool} no": yard.nodes(pool)[0]["id"],
    }

    assert completions(cli, *expected) == list(expected.values())


@pytest.mark.slow
def test_completion_is_silent_without_a_server(alone):
    assert completions(alone, "logs ") == [""]
