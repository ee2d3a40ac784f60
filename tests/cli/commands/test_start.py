"""What a command pays before it does any work."""

import signal
import sys

import pytest

NEVER = {"asyncio", "logging", "subprocess", "urllib.request", "zipfile"}
NEVER |= {"batchyard.cli.files", "batchyard.model.protocol", "batchyard.model.records"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "unused"),
    [
        ("jobs -n 5", ("batchyard.cli.jobfile", "batchyard.model.specs.jobs")),
        ("run --array 1-2 -- true {i}", ()),
    ],
)
def test_a_common_command_imports_only_what_it_uses(cli, on_terminal, line, unused):
    cli.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    for output in (cli(*line.split()).stderr, on_terminal(*line.split())):
        names = [row.rpartition("|")[2].strip() for row in output.splitlines() if row.startswith("import time:")]
        imported = set(names[names.index("site") + 1 :])
        packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
        # The standard library looks for Jython's `org`, and msgspec for typing_extensions.
        assert packages - {"org", "typing_extensions"} == {"batchyard", "click", "msgspec"}
        assert imported & NEVER.union(unused) == set()


def test_ctrl_c_ends_a_command_without_a_word_and_with_a_shells_status(quick, monkeypatch):
    monkeypatch.setattr("batchyard.client.discovery.connect", lambda _: signal.raise_signal(signal.SIGINT))
    result = quick("jobs")
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.slow
def test_a_sweep_shows_how_far_its_submission_has_come(cli, on_terminal):
    shown = on_terminal("run", "--array", "1-250", "--", "true", "{i}")
    assert shown.index("100/250 submitted") < shown.index("200/250 submitted") < shown.index("250 of 250")
