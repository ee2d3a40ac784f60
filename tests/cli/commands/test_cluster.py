"""What `serve --engine ray`, `join-command`, `join` and `machines` do before, or without, any Ray."""

import json
import os
from importlib import metadata

import pytest

from batchyard.engines.base import EngineError
from batchyard.engines.ray.setup.launching import ray_version
from batchyard.store.database import Database
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serve --lease 30", "need --engine ray"),
        ("serve --ray-address 127.0.0.1:1", "need --engine ray"),
        ("serve --engine ray --gpus 2", "give --gpus to `batchyard join`"),
        ("serve --engine ray --ray-address ray://127.0.0.1:1", "is not the address of a Ray head"),
        ("serve --engine ray --ray-address 127.0.0.1:1 --ray-port 2", "--ray-port is for the server's own head"),
        ("serve --engine ray --plain-ray", "--plain-ray needs --ray-address"),
        ("join 127.0.0.1", "is not the address of a Ray head"),
        ("join 127.0.0.1:65536", "is not the address of a Ray head"),
        ("join 127.0.0.1:1", "BATCHYARD_JOIN_SECRET is not set"),
        ("join 127.0.0.1:1 --label rack", "the label 'rack' is not KEY=VALUE"),
        ("join 127.0.0.1:1 --vm-size a,b", "the label 'vm-size=a,b' is not KEY=VALUE"),
    ],
)
def test_bad_input_is_named_and_nothing_is_made(alone, arguments, words):
    alone.environment.pop("BATCHYARD_JOIN_SECRET", None)
    result = alone(*arguments.split())
    assert result.returncode == 2
    assert words in result.stderr
    assert not alone.data.exists()


def test_there_is_no_join_command_without_a_head(alone):
    result = alone("join-command")
    assert (result.returncode, result.stdout) == (1, b"")
    assert "batchyard serve --engine ray" in result.stderr


def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(metadata.PackageNotFoundError):
        metadata.version("pytest")
    with pytest.raises(EngineError, match=r"ray extra.*pip install '\.\[ray\]'"):
        ray_version()


def test_the_local_engine_lists_its_one_machine(cli, server):
    (machine,) = json.loads(cli("machines", "--json").stdout)
    assert (machine["hostname"], machine["alive"]) == (os.uname().nodename, True)
    heading, row = cli("machines").stdout.decode().splitlines()
    assert row[heading.index("ADDRESS") :].startswith(machine["address"])
    assert (machine["state"], machine["memory"] > 0) == ("up", True)
    assert row[heading.index("ENFORCES") :] in ("memory by cgroup", "memory by polling")


@pytest.mark.parametrize(("name", "words"), [("nowhere/x", "no machine"), (os.uname().nodename, "listed as down")])
def test_only_a_machine_that_is_down_can_be_removed(cli, name, words):
    result = cli("machines", "--remove", name)
    assert (result.returncode, result.stdout) == (1, b"")
    assert words in result.stderr


@pytest.mark.slow
def test_a_directory_changes_its_engine_only_while_it_has_no_nodes(alone, tmp_path):
    server = ServerProcess(tmp_path / "data")
    server.data.mkdir()
    Database(server.data / "batchyard.db").close()
    engine_file = server.data / "engine"
    engine_file.write_text("ray\n")
    with server:
        assert engine_file.read_text() == "local\n"
        alone.environment |= server.environment
        assert alone.run_job(pool={"id": "kept"}, tasks=[{"commandLine": "true"}]).returncode == 0
        wait_for(lambda: b" kept " in alone("machines").stdout)

    engine_file.write_text("ray\n")
    result = alone("serve", "--port", "0", "--data", str(server.data))
    assert result.returncode == 1
    assert f"The pool kept in {server.data} has nodes on the ray engine" in result.stderr
    assert engine_file.read_text() == "ray\n"
