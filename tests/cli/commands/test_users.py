"""`batchyard user`."""

import json
import os
import stat
import subprocess
import sys

import pytest


@pytest.mark.slow
def test_a_user_is_added_changed_rotated_and_removed(alone, own_server):
    admin = alone.environment | own_server.environment

    def user(*arguments, variables=admin):
        alone.environment = admin | variables
        return alone("user", *arguments)

    refused = user("add", "ada")
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert "--trusted" in refused.stderr
    ada = json.loads(user("add", "Ada", "--trusted", "--max-cores", "4", "--max-memory", "1G", "--json").stdout)
    assert user("set", "ada", "--weight", "2.5", "--max-cores", "none", "--max-gpus", "0").returncode == 0
    assert user("ls", variables=ada).stdout.decode().splitlines()[1].split("\t") == (
        ["ada", "trusted", "-", "2.5", "-", str(2**30), "0"]
    )

    renewed = json.loads(user("rotate", "ada", "--json", variables=ada).stdout)
    assert renewed["AZURE_STORAGE_KEY"] != ada["AZURE_STORAGE_KEY"]
    assert "has been replaced" in user("ls", variables=ada).stderr
    assert "Only an administrator" in user("rm", "ada", variables=renewed).stderr
    assert user("rm", "ada").stdout == b"Removed ada.\n"


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("user", "add", "ada", "--trusted"), ("env",)])
def test_a_file_that_takes_a_key_is_closed_to_other_accounts(own_server, tmp_path, arguments):
    file = tmp_path / "variables.env"
    command = [sys.executable, "-m", "batchyard", *arguments]
    with file.open("w") as output:
        file.chmod(0o644)
        subprocess.run(command, env=os.environ | own_server.environment, stdout=output, check=True)

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "AZURE_BATCH_ACCESS_KEY=" in file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["add", "a b"], "NAME: a name is a letter"),
        (["set", "admin", "--max-memory", "64"], "--max-memory: expected a size with its unit"),
        (["set", "admin", "--weight", "nan"], "--weight: must be from"),
        (["set", "admin"], "say what to change"),
    ],
)
def test_bad_input_is_refused_under_its_flags_name(cli, arguments, problem):
    result = cli("user", *arguments)
    assert (result.returncode, problem in result.stderr) == (2, True)
