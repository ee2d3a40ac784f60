"""What a command pays before it does any work."""

import pytest
import typer
from typer.main import get_command

from batchyard.cli.commands.conversion import convert_plainly
from batchyard.cli.main import app

VALUES = [None, "", " ", "a b", "é", "\udcff", "-", ".", "/", "none/such", "/proc/1/mem", "x" * 5000]
VALUES += ["0", "1", "007", "-1", "+1", " 1", "1_0", "1.0", "1.5", "٣", "²", "3601", "65536", "9" * 18, "9" * 40, "day"]


def parameters(command):
    yield from command.params
    for each in getattr(command, "commands", {}).values():
        yield from parameters(each)


def outcome(parameter, value, context):
    try:
        return repr(parameter.get_runtime_param().coerce(value, param=parameter, ctx=context))
    except (typer.BadParameter, ValueError) as error:
        return type(error), str(error)


@pytest.mark.slow
def test_every_option_takes_and_refuses_what_it_would_with_typer_alone():
    usual, quick = get_command(app), get_command(app)
    convert_plainly(quick)
    context = typer.Context(usual)
    for theirs, ours in zip(parameters(usual), parameters(quick), strict=True):
        lists = [[], *(["1", value] for value in VALUES[1:])] if ours.multiple or ours.nargs == -1 else []
        for value in (*VALUES, True, False, ours.default, *lists):
            assert outcome(ours, value, context) == outcome(theirs, value, context), (ours.name, value)


@pytest.mark.slow
@pytest.mark.parametrize("words", [("jobs", "-n", "5"), ("run", "--cwd", ".", "--array", "1-2", "--", "true")])
def test_a_common_command_imports_no_library_that_it_does_not_use(cli, words):
    cli.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    result = cli(*words)

    assert result.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pydantic", "click", "pygments", "pathspec", "tenacity", "rich.progress"}


@pytest.mark.slow
def test_a_sweep_shows_how_far_its_submission_has_come(cli, on_terminal):
    shown = on_terminal("run", "--array", "1-250", "--", "true", "{i}")
    assert shown.index("100/250 submitted") < shown.index("200/250 submitted") < shown.index("250 of 250")
