"""What `run` and `why` say of a framework's gang whose members never met."""

import re
import sys

import pytest

NEVER_MET = "never met at the address that they were given"
# The connection is over long before the members are, and is too short for any look to find it open.
MEET = """
import os, socket
if os.environ["RANK"] == "0":
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    with socket.create_server(address) as server, socket.create_connection(address):
        server.accept()[0].close()
"""
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("framework", "advice"),
    [("pytorch", "init_process_group"), ("jax", "jax.distributed.initialize()"), ("tensorflow", "TF_CONFIG")],
)
def test_members_that_never_met_succeed_with_a_warning(cli, unique_id, framework, advice):
    name = unique_id()
    result = cli("run", "--name", name, "--gang", "worker=2", "--framework", framework, "--", "true")
    assert result.returncode == 0
    for said in (result.stderr, cli("why", name).stdout.decode()):
        assert f"The members of the task {NEVER_MET}" in said
        assert advice in said


@pytest.mark.parametrize(
    ("flags", "command", "status"),
    [
        ("--gang 2 --framework pytorch", [sys.executable, "-c", MEET], 0),
        ("--gang 1 --framework pytorch", ["true"], 0),
        ("--gang 2", ["true"], 0),
        ("--gang 2 --framework pytorch", ["false"], 1),
    ],
    ids=["they met", "one member", "no framework", "a failure"],
)
def test_there_is_no_warning_otherwise(cli, flags, command, status):
    result = cli("run", *flags.split(), "--", *command)
    assert result.returncode == status, result.stderr
    assert NEVER_MET not in result.stderr


NO_RANK = (
    "ValueError: Error initializing torch.distributed using env:// rendezvous: "
    "environment variable RANK expected, but not set"
)


@pytest.mark.parametrize(
    ("flags", "error", "advised"),
    [
        ("", NO_RANK, ["pytorch"]),
        ("", "KeyError: 'LOCAL_RANK'", ["pytorch"]),
        ("", "ValueError: coordinator_address should be defined.", ["jax"]),
        ("", "KeyError: 'TF_CONFIG'", ["tensorflow"]),
        ("", "KeyError: 'LORA_RANK'", []),
        ("--framework pytorch", NO_RANK, []),
    ],
    ids=["init_process_group", "LOCAL_RANK", "jax", "TF_CONFIG", "another variable", "not forgotten"],
)
def test_a_member_that_dies_for_lack_of_a_framework_is_told_which(cli, flags, error, advised):
    result = cli("run", "--gang", "1", *flags.split(), "--", "sh", "-c", 'echo "$0" >&2; exit 1', error)
    assert result.returncode == 1
    assert sorted(set(re.findall(r"`--framework (\w+)`", result.stderr))) == advised


@pytest.mark.parametrize(
    ("words", "is_told"),
    [
        ("--gang 2 -- torchrun train.py", True),
        ("--gang 2 --framework pytorch -- torchrun train.py", False),
        ("--gang 2 -- torchrun --nnodes 2 train.py", False),
        ("--gang 1 -- torchrun train.py", False),
    ],
)
def test_launchers_that_would_each_train_alone_are_warned_of(cli, words, is_told):
    result = cli("run", "--dry-run", *words.split())
    assert (result.returncode, "will train by itself" in result.stderr) == (0, is_told), result.stderr
