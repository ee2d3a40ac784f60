"""What only the Ray engine does. Faults of whole hosts are in tests/cluster."""

import os
import signal

import psutil
import pytest

from batchyard.engines.ray.engine import RayEngine
from batchyard.model.protocol.file_requests import Place, StatFile
from batchyard.model.protocol.fleet import MachineRequest
from tests.engines.harness import NODE, TASK
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

SLEEPERS = "sleep 600 & echo $! >>pids; echo $$ >>pids; wait"


@pytest.fixture
def vacant(new_machine, tmp_path_factory):
    """An engine can be started on a host that no actor holds. New actors find their directory by themselves."""
    machine = new_machine(tmp_path_factory.getbasetemp() / "ray0" / "machine")
    machine.kill_actors()
    yield machine
    machine.close()


def request(machine, name, **fields):
    count, machine.name = len(machine.hellos), name
    machine.provide(MachineRequest(name=name, **({"vm_size": "any"} | fields)))
    return wait_for(lambda: machine.hellos[count:])[0]


def test_the_hello_and_the_list_of_hosts_describe_the_host(machine):
    (hello,), (host,) = machine.hellos, machine.hosts()
    assert (hello.host, hello.address, hello.gpus) == (host.host, host.address, ("3", "5"))
    assert (host.alive, host.cores, host.gpus, host.labels) == (True, 1, 2, {"vm-size": "small"})
    assert host.machine == machine.name


def test_a_driver_that_dies_is_replaced_and_costs_no_task(unstarted):
    machine = unstarted
    first = machine.start(kind=RayEngine)
    assert [host.machine for host in machine.hosts()] == [machine.name]
    order = machine.launch(SLEEPERS)
    pids = machine.pids(2)
    stat = StatFile(place=Place(node_id=NODE, directory=TASK), path="wd/pids")
    reply = machine.ask(stat)
    (driver,) = (
        child for child in psutil.Process().children() if "batchyard.engines.ray.driver.main" in child.cmdline()
    )
    driver.kill()
    with pytest.raises(ConnectionError):
        machine.ask(stat)
    (hello,) = wait_for(lambda: machine.hellos[1:])
    assert (hello.boot, hello.unfinished, machine.disconnections) == (first.boot, [order], 1)
    assert machine.ask(stat) == reply
    machine.stop(keep_tasks=False)
    assert not any(map(is_alive, pids))


def test_tasks_get_the_hosts_path_and_nothing_of_rays(unstarted, monkeypatch):
    monkeypatch.setenv("PATH", "/only/on/the/host", prepend=os.pathsep)
    unstarted.start()
    unstarted.run(f"echo $PATH; cat /proc/{unstarted.agent_pid()}/oom_score_adj; nice")
    path, adjustment, niceness = unstarted.output().split()
    assert path.startswith("/only/on/the/host:")
    assert int(adjustment) < int(unstarted.in_actor(lambda _: open("/proc/self/oom_score_adj").read()))  # noqa: SIM115
    if os.geteuid() == 0 and "4294967295" in open("/proc/self/uid_map").read():  # noqa: SIM115
        assert int(niceness) <= 0
    assert not [name for name in psutil.Process(unstarted.agent_pid()).environ() if name.startswith("RAY_")]


@pytest.mark.parametrize("how", ["SIGKILL", "ray.kill"])
def test_a_dead_actor_is_made_again_and_the_tasks_go_on_though_another_name_waits(vacant, how):
    vacant.start_engine()
    first = request(vacant, f"kept-{how}")
    order = vacant.launch(SLEEPERS)
    pids = vacant.pids(2)
    vacant.provide(MachineRequest(name=vacant.name, vm_size="any"), MachineRequest(name="waits", vm_size="any"))
    wait_for(lambda: "waits" in vacant.actor_names())
    if how == "SIGKILL":
        os.kill(vacant.in_actor(lambda _: os.getpid()), signal.SIGKILL)
    else:
        vacant.kill_actor(vacant.name)
    (hello,) = wait_for(lambda: vacant.hellos[1:])
    assert (hello.boot, hello.unfinished, vacant.disconnections) == (first.boot, [order], 1)
    assert all(map(is_alive, pids))


@pytest.mark.parametrize("shared", [False, True])
def test_a_host_that_is_given_up_starts_clean_for_the_next_name(vacant, shared):
    vacant.start_engine(shared=shared)
    request(vacant, f"first-{shared}", vm_size="SMALL")
    assert vacant.free_resources().isdisjoint({"CPU", "GPU"} if shared else {"batchyard_node"})
    vacant.boot()
    vacant.launch(SLEEPERS)
    pids = [*vacant.pids(2), vacant.agent_pid()]
    hello = request(vacant, f"second-{shared}")
    assert not any(map(is_alive, pids))
    assert (hello.nodes, hello.finished, hello.unfinished, hello.gpus) == ([], [], [], ("3", "5"))
    assert not (vacant.directory / "nodes" / NODE).exists()
    assert vacant.actor_names() == {vacant.name}


def test_the_lease_ends_the_tasks_of_a_killed_actor_that_no_server_replaces(vacant):
    vacant.start_engine(lease_seconds=3)
    request(vacant, "abandoned")
    vacant.launch(SLEEPERS)
    pids = [*vacant.pids(2), vacant.agent_pid()]
    vacant.stop(keep_tasks=True)
    vacant.kill_actors()
    wait_for(lambda: not any(map(is_alive, pids)))


def test_a_new_server_retires_unwanted_actors_and_loses_a_machine_whose_host_is_unknown(machine):
    agent = machine.agent_pid()
    machine.stop(keep_tasks=True)
    machine.start_engine(lease_seconds=0.1)
    machine.provide(MachineRequest(name="gone", vm_size="any", host="ab" * 28))
    wait_for(lambda: machine.losses)
    assert (machine.losses, machine.actor_names(), len(machine.hellos)) == (["gone"], set(), 1)
    assert not is_alive(agent)


def test_a_host_with_another_version_is_named_once_and_gets_no_actor(vacant, monkeypatch, caplog):
    monkeypatch.setattr("batchyard.__version__", "99.0")
    vacant.start_engine()
    vacant.provide(MachineRequest(name="refused", vm_size="any"))
    wait_for(lambda: caplog.messages and vacant.actor_names() and "batchyard_node" in vacant.free_resources())
    (message,) = caplog.messages
    assert "this server has Batchyard 99.0" in message
    assert "Install the server's version there" in message
    assert vacant.hellos == []
