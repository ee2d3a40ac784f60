"""Machines that join, leave and are forgotten. One that cannot join is told why."""

import json
import shlex

import psutil
import pytest

from tests.support.cluster import DATA, PATIENCE
from tests.support.hosts import DISK, SHARED
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def newcomer(network, shared_cluster):
    host = network.add("newcomer")
    yield host
    host.cut_power()


def test_a_wrong_secret_is_refused_with_the_remedy(cluster, newcomer):
    assignment, *command = shlex.split(cluster.join_line)
    secret = assignment.partition("=")[2]
    result = newcomer.run(*command, "--data", DATA, BATCHYARD_JOIN_SECRET=secret[::-1])
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "The join secret or the address is wrong. Run `batchyard join-command`" in line
    assert "raylet" not in newcomer.command_lines()
    assert cluster.machines().keys() == cluster.hosts.keys()


def test_a_head_out_of_reach_is_named(cluster, newcomer):
    assignment, *command = shlex.split(cluster.join_line)
    newcomer.disconnect()
    result = newcomer.run("env", assignment, *command, "--data", DATA)
    newcomer.reconnect()
    assert result.returncode == 1
    assert f"reach a Ray head at {cluster.server.host.address}" in result.stderr


def test_hosts_that_share_a_home_are_two_machines_until_they_are_forgotten(cluster, network, newcomer):
    twins, server = [newcomer, network.add("twin")], cluster.server
    # They know the head by a name that is not in its certificate.
    assignment, *command = shlex.split(cluster.join_line.replace(server.host.address, server.host.name))
    variables = dict([assignment.split("=")], HOME=str(SHARED / "home"))

    def states():
        listed = json.loads(server.cli("machines", "--json"))
        return [each["state"] for each in listed if each["hostname"] in ("newcomer", "twin")]

    def listed_as(state):
        with server.client() as client:
            listed = client.get("/batchyard/v1/machines")["value"]
        return {each["hostname"] for each in listed if each["state"] == state} >= {"newcomer", "twin"}

    joins = [host.start(*command, "--cores", 1, "--vm-size", "twin", **variables) for host in twins]
    try:
        wait_for(lambda: listed_as("up"), PATIENCE)
        again = newcomer.run(*command, **variables)
        assert (again.returncode, "on this machine is using" in again.stderr) == (1, True)

        gang = {"id": "t", "commandLine": "sh -c 'echo $(hostname) $AZ_BATCH_NODE_ROOT_DIR'"}
        gang["gang"] = {"roles": [{"name": "worker", "numTasks": 2}]}
        job = {"pool": {"vmSize": "twin", "targetDedicatedNodes": 2, "taskSlotsPerNode": 1}, "tasks": [gang]}
        (server.host.disk / "home" / "twins.json").write_text(json.dumps(job))
        result = cluster.run_in(DISK / "empty", "run", DISK / "home" / "twins.json")
        assert result.returncode == 0, result.stderr
        roots = dict(line.split()[-2:] for line in result.stdout.splitlines())
        assert roots.keys() == {"newcomer", "twin"}
        assert len({root.partition("/machine/")[0] for root in roots.values()}) == 2
    finally:
        for join in joins:
            for process in psutil.Process(join.pid).children():
                process.terminate()
        statuses = [join.wait(PATIENCE) for join in joins]
        twins[1].cut_power()
        wait_for(lambda: listed_as("down"), PATIENCE)
        table, top = cluster.run_in(DISK, "machines"), cluster.run_in(DISK, "top")
        for host in twins:
            server.cli("machines", "--remove", host.name)
        wait_for(lambda: not states(), PATIENCE)
    assert statuses == [0, 0]
    assert "batchyard machines --remove newcomer" in table.stderr
    assert "machine\ttwin\t" in top.stdout
    assert "twin: It is down." in top.stderr
