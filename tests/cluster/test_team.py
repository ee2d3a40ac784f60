"""Users with Unix accounts share two machines, and someone listens at the switch. These need root."""

import secrets
import shlex
from contextlib import contextmanager

import pytest

from tests.cluster.capture import Capture
from tests.support.cluster import DATA, PATIENCE, PORT
from tests.support.hosts import DISK
from tests.support.waiting import wait_for

RAY_PORT = 6379
# Debian has these accounts, so the tests need make none.
ACCOUNTS = {"ada": "daemon", "bob": "bin"}


class Colleague:
    """They have pasted what `user add` printed, on a laptop that has nothing else of the cluster's."""

    def __init__(self, laptop, name, variables):
        self._laptop, self._variables = laptop, variables
        self.folder = laptop.disk / name
        self.folder.mkdir(exist_ok=True)
        self.key = laptop.output("sh", "-ec", f'{variables}\nprintf %s "$AZURE_BATCH_ACCESS_KEY"')

    def run(self, *arguments, **variables):
        script = f'{self._variables}\ncd {DISK / self.folder.name}; exec batchyard "$@"'
        return self._laptop.run("sh", "-ec", script, "sh", *arguments, **variables)

    def output(self, *arguments, **variables):
        result = self.run(*arguments, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="module")
def laptop(network):
    host = network.add("laptop")
    yield host
    host.cut_power()


@contextmanager
def colleague(cluster, laptop, name):
    """The administrator works from the laptop too, so that the new key crosses the network."""
    admin = Colleague(laptop, "admin", cluster.server.cli("env", "--remote"))
    variables = admin.output("user", "add", name, "--unix-user", ACCOUNTS[name])
    try:
        yield Colleague(laptop, name, variables)
    finally:
        with cluster.server.client() as client:
            client.request("DELETE", f"/batchyard/v1/users/{name}", query={"force": "true"})


def on_both_machines(script, *flags):
    return ("run", "--gang", 2, "--nodes", 2, *flags, "--", "sh", "-c", script)


def test_tasks_run_as_their_owners_and_can_read_neither_each_others_nor_rays_files(cluster, laptop):
    with colleague(cluster, laptop, "ada") as ada, colleague(cluster, laptop, "bob") as bob:
        lines = ada.output(*on_both_machines("echo mine > draft; echo $(hostname) $(id -un) $PWD/draft", "--name", "a"))
        drafts = {host: (account, path) for *_, host, account, path in map(str.split, lines.splitlines())}
        assert {host: account for host, (account, _) in drafts.items()} == dict.fromkeys(cluster.hosts, "daemon")

        cases = []
        for name, host in cluster.hosts.items():
            private = host.output("find", DATA / "joined", "-maxdepth", 1, "-type", "f").split()
            assert {f"{DATA}/joined/token", f"{DATA}/joined/node.pem"} <= set(private)
            sockets = host.output("find", DATA / "joined" / "session", "-type", "s").split()
            assert any(path.endswith("/raylet") for path in sockets)
            # `join` was started with the secret in its environment.
            (join,) = host.output("pgrep", "--full", "bin/batchyard join").split()
            paths = [*private, *sockets, f"/proc/{join}/environ", drafts[name][1]]
            host.output("ls", *paths)
            cases.append(f"{name}) set -- {shlex.join(paths)};;")
        look = 'for f in /etc/hosts "$@"; do if test -r $f -o -w $f; then echo $(hostname) $(id -un) $f; fi; done'
        lines = bob.output(*on_both_machines(f"case $(hostname) in {' '.join(cases)} esac; {look}"))
        assert sorted(line.split()[-3:] for line in lines.splitlines()) == [
            [name, "bin", "/etc/hosts"] for name in sorted(cluster.hosts)
        ]
        assert bob.run("logs", "a").returncode == 1


def work_under_capture(cluster, laptop, meanwhile=lambda: None):
    """The capture, and the names of what can be read in it."""
    texts = {name: secrets.token_hex(12) for name in ("environment", "command")}
    with Capture([cluster.server.host, *cluster.hosts.values()]) as capture, colleague(cluster, laptop, "ada") as ada:
        meanwhile()
        # No machine has this in its cache, so one must show a token to fetch it.
        (ada.folder / "input").write_text(shipped := secrets.token_hex(12))
        script = f": {texts['command']}; echo $MINE $(cat input)"
        printed = ada.output("run", "--files", ".", "--env", f"MINE={texts['environment']}", "--", "sh", "-c", script)
    assert printed.split() == [texts["environment"], shipped]
    secret = shlex.split(cluster.join_line)[0].partition("=")[2]
    others = {"key": ada.key, "administrator's key": cluster.server.key, "token": "Bearer ", "join secret": secret}
    return capture, capture.found(texts | others)


def test_a_capture_holds_no_environment_and_no_secret(cluster, laptop):
    def join_again():
        before = cluster.machines()["small"]["host"]
        (raylet,) = cluster.hosts["small"].processes("raylet/raylet ")
        raylet.kill()
        wait_for(lambda: cluster.machines().get("small", {}).get("host") not in (None, before), PATIENCE)
        cluster.wait_whole()

    capture, found = work_under_capture(cluster, laptop, join_again)
    assert found == set()
    assert capture.ports(tls=False) == set()
    # The others are those of the new Ray node and its actor.
    assert capture.ports(tls=True) > {PORT, RAY_PORT}


def test_with_plain_http_a_capture_holds_all_but_rays_secret(cluster, laptop):
    cluster.restart_server("--plain-http")
    capture, found = work_under_capture(cluster, laptop)
    assert found == {"environment", "command", "key", "token"}
    assert capture.ports(tls=False) == {PORT}
