"""What a command pays before it does any work."""

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("words", [("jobs", "-n", "5"), ("run", "--cwd", ".", "--array", "1-2", "--", "true")])
def test_a_common_command_imports_no_library_that_it_does_not_use(cli, words):
    cli.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    result = cli(*words)

    assert result.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"httpx", "pathspec", "rich", "tenacity"}


@pytest.mark.slow
def test_a_sweep_shows_how_far_its_submission_has_come(cli, on_terminal):
    shown = on_terminal("run", "--array", "1-250", "--", "true", "{i}")
    assert shown.index("100/250 submitted") < shown.index("200/250 submitted") < shown.index("250 of 250")
