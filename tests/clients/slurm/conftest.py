"""Tools that reach a queue only through Slurm's commands. Nothing in `programs` knows of Batchyard."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="session")
def commands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    subprocess.run([sys.executable, "-m", "batchyard", "slurm", "install", folder], check=True)
    return folder


@pytest.fixture
def shell(run_client, commands):
    """Runs a command as someone does who has installed Slurm's commands."""

    def run(*command, **options):
        return run_client(*command, PATH=f"{commands}:{os.environ['PATH']}", **options)

    return run


@pytest.fixture
def program(shell, pytestconfig, tmp_path):
    """Runs a copy of one of `programs` in the test's folder, and returns what it printed."""

    def run(name, *arguments):
        shutil.copy(PROGRAMS / name, tmp_path)
        return shell(pytestconfig.rootpath / ".venv-slurm-clients/bin/python", name, *arguments).stdout

    return run


@pytest.fixture
def report(program):
    """For a program that prints JSON."""
    return lambda *command: json.loads(program(*command))


@pytest.fixture
def accounting(shell):
    """The fields of each job that `sacct` lists with these options."""

    def rows(fields, *options):
        output = shell("sacct", "--allocations", "--noheader", "--parsable2", f"--format={fields}", *options).stdout
        return [line.split("|") for line in output.splitlines()]

    return rows
