"""FindPorts."""

import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from batchyard.model.protocol.messages import FindPorts, Stop
from batchyard.model.specs.gangs import MOST_MEMBERS
from tests.engines.harness import NODE, TASK, Machine
from tests.support.waiting import wait_for

# With these as the ephemeral ports, the agent is left with those from 20000 to 24095. Half of them are in use, since
# the members for all of them would take more descriptors than it may have.
EPHEMERAL = "24096 65535"
SAFE = range(20000, 22048)
HOLDER = """
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
held = [socket.create_server(("127.0.0.1", port)) for port in range(22048, 24096)]
print("ready", flush=True)
sys.stdin.read()
"""


def find(machine, count, directory=TASK):
    return machine.carry_out(FindPorts(order=machine.next_order(), node_id=NODE, directory=directory, count=count))


@pytest.fixture
def network(interpreter):
    """Has agents start in a new network namespace."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("no network namespace can be made")
    script = f'ip link set lo up && echo {EPHEMERAL} >/proc/sys/net/ipv4/ip_local_port_range && exec "$@"'
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, "-c", HOLDER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        if holder.stdout.readline() != b"ready\n":
            pytest.skip("a network namespace cannot be set up")
        enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        interpreter(f'exec {" ".join(enter)} "$PYTHON" "$@"')
        yield


def test_the_largest_gang_gets_ports_that_it_can_bind(machine):
    ports = find(machine, MOST_MEMBERS).ports
    assert len(set(ports)) == MOST_MEMBERS
    for port in ports:
        for host in ("127.0.0.1", "0.0.0.0"):
            with socket.socket() as member:
                member.bind((host, port))
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    assert last - first > 35000 or not any(first <= port <= last for port in ports)


def test_agents_on_one_machine_share_no_port_until_a_clear_covers_it(network, unstarted, tmp_path):
    with contextlib.closing(Machine(tmp_path / "other")) as other:
        unstarted.start()
        other.start()
        ours, theirs = find(unstarted, 1500).ports, find(other, len(SAFE) - 1500).ports
        assert sorted(ours + theirs) == list(SAFE)
        for elsewhere in (f"{TASK}/0", f"{TASK}-2"):
            unstarted.carry_out(unstarted.clear_order(elsewhere, remove=False))
        assert find(other, 1).failure.code == "PortsUnavailable"
        unstarted.carry_out(unstarted.clear_order("workitems/job", remove=False))
        assert set(find(other, 1500).ports) == set(ours)


def test_a_released_port_is_the_last_to_be_handed_out_again(network, unstarted):
    unstarted.start()
    first = find(unstarted, 100).ports
    unstarted.carry_out(unstarted.clear_order(TASK, remove=False))
    assert set(find(unstarted, len(SAFE) - 100).ports) == set(SAFE) - set(first)


def test_ports_in_use_at_any_address_are_passed_over_and_a_failure_keeps_none(network, unstarted):
    unstarted.start()
    script = (
        "import os, signal, socket\n"
        "held = [socket.create_server(place) for place in [('127.0.0.1', 20001), ('127.0.0.9', 20002)]]\n"
        "print(os.getpid(), file=open('pids', 'w'), flush=True); signal.pause()"
    )
    listener = unstarted.launch([sys.executable, "-c", script])
    unstarted.pids(1)
    refusal = find(unstarted, len(SAFE))
    assert refusal.ports == ()
    assert refusal.failure.message == "Cannot find 2048 free TCP ports at 127.0.0.1: only 2046 are free."
    assert set(find(unstarted, len(SAFE) - 2).ports) == set(SAFE) - {20001, 20002}
    unstarted.send(Stop(order=listener))
    unstarted.result(listener)
    assert set(find(unstarted, 2).ports) == {20001, 20002}


@pytest.mark.slow
def test_ports_leave_descriptors_for_their_members(unstarted, interpreter, tmp_path):
    interpreter('ulimit -n 256; exec "$PYTHON" "$@"')
    unstarted.start()
    assert "ulimit" in find(unstarted, 50).failure.message
    most = next(count for count in range(49, 15, -1) if find(unstarted, count).ports)
    (begun := tmp_path / "begun").mkdir()
    for rank in range(most):
        unstarted.launch(f"touch {begun}/{rank}; exec sleep 600", directory=f"workitems/{rank}")
    wait_for(lambda: len(list(begun.iterdir())) == most)
    unstarted.carry_out(unstarted.clear_order("workitems", remove=False))
