"""What `run` and `why` say of a framework's gang whose members never met."""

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
        assert NEVER_MET in said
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
