"""An agent on a machine of a cluster, which needs no Ray."""

import os
import signal
import socket

import psutil
import pytest

from batchyard.engines.local.spawning import spawn_agent
from batchyard.host.home import Home
from batchyard.host.lease import Lease, lease_clock
from batchyard.model.times import SECOND
from tests.support.processes import is_alive, kill_with_shims
from tests.support.waiting import wait_for

# These play the part of Ray's actor.
pytestmark = pytest.mark.local_engine

STUBBORN = 'trap "" TERM; sleep 600 & echo $! >>pids; echo $$ >>pids; wait'


@pytest.fixture
def lease(process_grouping, unstarted):
    home = Home(unstarted.directory)
    home.create()
    home.lease.extend_to(lease_clock() + 600)
    return home.lease


def test_a_lease_holds_from_its_grant_to_its_deadline(tmp_path):
    lease = Lease(tmp_path / "lease")
    assert not lease.holds()
    lease.extend_to(lease_clock() + 600)
    assert lease.holds()
    lease.extend_to(lease_clock())
    assert not lease.holds()


def test_a_lease_from_before_a_reboot_does_not_hold(tmp_path, monkeypatch):
    lease = Lease(tmp_path / "lease")
    lease.extend_to(lease_clock() + 600)
    monkeypatch.setattr("batchyard.host.linux.kernel_boot", lambda: "next")
    assert not lease.holds()


@pytest.mark.parametrize("process_grouping", ["session"], indirect=True)
def test_a_new_lease_does_not_save_an_agent_that_slept_through_the_end_of_its_own(unstarted, lease):
    unstarted.start(cluster_address="127.0.0.1")
    unstarted.launch(STUBBORN)
    pids, agent = unstarted.pids(2), unstarted.agent_pid()
    os.kill(agent, signal.SIGSTOP)
    lease.extend_to(lease_clock())
    lease.extend_to(lease_clock() + 600)
    os.kill(agent, signal.SIGCONT)
    wait_for(lambda: not any(map(is_alive, [agent, *pids])))


@pytest.mark.slow
@pytest.mark.parametrize("process_grouping", ["session"], indirect=True)
def test_the_tasks_of_a_stopped_agent_end_with_its_lease(unstarted, lease):
    unstarted.start(cluster_address="127.0.0.1")
    lease.extend_to(lease_clock() + 3)
    unstarted.launch(f"sleep 0.3; {STUBBORN}", grace=600 * SECOND)
    pids, agent = unstarted.pids(2), unstarted.agent_pid()
    unstarted.stop(keep_tasks=True)
    os.kill(agent, signal.SIGSTOP)
    wait_for(lambda: not any(map(is_alive, [agent, *pids])))


def test_when_the_lease_ends_all_is_killed_without_grace_and_counts_as_stopped(unstarted, lease):
    machine = unstarted
    machine.start(cluster_address="127.0.0.1")
    machine.run("sleep 600 & echo $! >pids", directory="startup", may_linger=True)
    order = machine.launch(STUBBORN, grace=600 * SECOND)
    pids = [*machine.pids(2), *machine.pids(1, "startup"), machine.agent_pid()]
    machine.stop(keep_tasks=True)
    lease.extend_to(lease_clock() + 0.2)
    wait_for(lambda: not any(map(is_alive, pids)))
    lease.extend_to(lease_clock() + 600)
    result = machine.start(cluster_address="127.0.0.1").finished[-1]
    assert (result.order, result.stopped, result.exit_code) == (order, True, 137)


def test_an_agent_without_a_lease_ends_orphans_and_serves_nobody_until_it_has_one(unstarted, lease):
    machine, home = unstarted, Home(unstarted.directory)
    machine.start(cluster_address="127.0.0.1")
    machine.launch("echo $$ >pids; sleep 600")
    (orphan,) = machine.pids(1)
    machine.stop(keep_tasks=True)
    kill_with_shims(machine.agent_pid())
    lease.revoke()
    spawn_agent(home, 60, "127.0.0.1")
    wait_for(lambda: not is_alive(orphan))
    waiting = machine.agent_pid()
    assert home.connect() is None
    lease.extend_to(lease_clock() + 600)
    machine.start(cluster_address="127.0.0.1")
    assert machine.agent_pid() == waiting


@pytest.mark.parametrize("process_grouping", ["session"], indirect=True)
def test_gang_members_are_told_the_interface_that_has_the_machines_address(unstarted, lease):
    addresses = {
        entry.address: interface
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6) and not entry.address.startswith("127.")
    }
    if not addresses:
        pytest.skip("this machine has no address but IPv4's loopback")
    address, interface = next(iter(addresses.items()))
    assert unstarted.start(cluster_address=address).address == address
    for rank, environment, expected in [
        (None, {"BATCHYARD_RANK": "0"}, ""),
        (0, {}, interface),
        (0, {"GLOO_SOCKET_IFNAME": "own"}, "own"),
    ]:
        unstarted.run("echo $GLOO_SOCKET_IFNAME", rank=rank, environment=environment)
        assert unstarted.output().strip() == expected
