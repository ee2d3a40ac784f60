"""One machine that is both the server and joined to it: what `serve` and `join` keep alive, and what they leave."""

import shlex
import signal

import certifi
import psutil
import pytest

from tests.sdk15.builders import task
from tests.support.cluster import DATA, PATIENCE, HostedServer
from tests.support.hosts import DISK
from tests.support.waiting import wait_for

TLS = {
    "RAY_USE_TLS": "1",
    "RAY_TLS_CA_CERT": f"{DATA}/ray/authority.pem",
    "RAY_TLS_SERVER_CERT": f"{DATA}/ray/node.pem",
    "RAY_TLS_SERVER_KEY": f"{DATA}/ray/node.pem",
}


@pytest.fixture(scope="module")
def server(network):
    host = network.add("solo")
    yield HostedServer(host, "--engine", "ray", "--lease", PATIENCE).start()
    host.cut_power()


def join_line(server):
    assignment, *command = shlex.split(server.cli("join-command"))
    return [*command, "--data", DATA], dict([assignment.split("=")])


@pytest.mark.parametrize(
    ("pretence", "words"),
    [
        ("import batchyard; batchyard.__version__ = '0.0.1'", "To match it, install that version, with its ray extra"),
        ("import importlib.metadata as m; m.version = lambda _: '0.0.1'", "To match it, pip install ray=="),
        ("import platform; platform.python_version = lambda: '0.0.1'", "To match it, install Batchyard under Python"),
    ],
    ids=["batchyard", "ray", "python"],
)
def test_a_version_that_differs_is_named_with_the_remedy(server, pretence, words):
    (_, *arguments), secret = join_line(server)
    program = f"{pretence}; from batchyard.cli.main import main; main()"
    result = server.host.run("python", "-c", program, *arguments, **secret)
    assert result.returncode == 1
    assert f"this machine has 0.0.1. {words}" in result.stderr


def test_a_second_head_is_refused_its_port_and_a_wildcard_its_address(server):
    serve = ["batchyard", "serve", "--engine", "ray", "--port", 0, "--data", DISK / "other", "--host"]
    assert "Choose a --ray-port" in server.host.run(*serve, server.host.address).stderr
    assert "Give --host the address" in server.host.run(*serve, "0.0.0.0").stderr


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "give --plain-ray if you trust the network"),
        (TLS, "refused the token. Set RAY_AUTH_MODE=token"),
        (TLS | {"RAY_TLS_CA_CERT": certifi.where()}, "does not have this cluster's certificate. Set RAY_TLS_CA_CERT"),
    ],
    ids=["tls", "token", "authority"],
)
def test_what_is_lacking_for_a_users_cluster_is_named(server, variables, words):
    place = ["--port", 0, "--data", DISK / "other", "--ray-address", f"{server.host.address}:6379"]
    result = server.host.run("batchyard", "serve", "--engine", "ray", *place, **variables)
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.timeout(300)
def test_the_head_and_the_node_are_kept_alive_and_leave_nothing_behind(server, scene, witness):
    host = server.host
    command, secret = join_line(server)
    joiner = host.start(*command, **secret)
    pool = scene.pool(nodes=1)
    job = scene.job(pool)
    job.add(task("t", witness.script()))
    witness.wait_run("t")
    for process in (*host.processes("ray/core"), *host.processes("batchyard.agent")):
        assert not set(secret.values()) & set(process.environ().values())

    def heads():
        return host.processes("gcs/gcs_server")

    (head,) = heads()
    server.kill()
    server.start()
    assert heads() == [head]

    head.kill()
    wait_for(lambda: heads() not in ([], [head]), PATIENCE)

    def answering():
        return [(each["machine"], each["host"]) for each in server.machines() if each["state"] == "up"]

    ((name, node),) = wait_for(answering, PATIENCE)
    (raylet,) = (each for each in host.processes("raylet/raylet ") if "batchyard_node" in " ".join(each.cmdline()))
    raylet.kill()
    wait_for(lambda: answering() not in ([], [(name, node)]), PATIENCE)
    assert [each["machine"] for each in server.machines()] == [name]
    witness.release()
    wait_for(lambda: job.states() == {"t": "completed"}, PATIENCE)
    witness.check({"t": 1})
    scene.clear()

    assert server.stop() == 0
    assert not host.processes("--head")
    assert not heads()
    server.start()
    assert server.cli("run", "--", "hostname") == "solo\n"

    (process,) = psutil.Process(joiner.pid).children()
    process.send_signal(signal.SIGINT)
    assert joiner.wait(PATIENCE) == 0
    assert not host.processes("batchyard.agent")
    assert not host.processes("batchyard_node")
