"""What only the Ray engine does. Faults of whole hosts are in tests/cluster."""

import os
import signal

import psutil
import pytest

from batchyard.engines.ray.control_store import ControlStore
from batchyard.engines.ray.engine import RayEngine
from batchyard.engines.ray.leases import SLACK_SECONDS, LeaseKeeper, LeaseTable
from batchyard.host.home import Home
from batchyard.model.protocol.file_requests import Place, StatFile
from batchyard.model.protocol.fleet import KnownMachine, Shape
from tests.engines.harness import NODE, TASK
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

SLEEPERS = "sleep 600 & echo $! >>pids; echo $$ >>pids; wait"


@pytest.fixture
def vacant(new_machine, tmp_path_factory):
    """An engine can be started on a host that no actor holds. New actors find their directory by themselves."""
    machine = new_machine(tmp_path_factory.getbasetemp() / "ray0" / "machine")
    machine.kill_actors()
    (machine.directory / "tenant").unlink(missing_ok=True)
    yield machine
    machine.close()


def test_the_hello_and_the_list_of_hosts_describe_the_host(machine):
    (hello,), (host,) = machine.hellos, machine.hosts()
    assert (hello.host, hello.address, hello.gpus) == (host.host, host.address, ("3", "5"))
    assert (host.alive, host.cores, host.gpus, host.labels) == (True, 1, 2, {"vm-size": "small"})
    assert (hello.cores, hello.labels, hello.hostname) == (1, host.labels, host.hostname)
    assert (host.machine, hello.lease_seconds) == (machine.name, 60)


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
def test_a_dead_actor_is_made_again_and_the_tasks_go_on(vacant, how):
    vacant.start_engine()
    first, name = vacant.next_hello(), vacant.name
    order = vacant.launch(SLEEPERS)
    pids = vacant.pids(2)
    if how == "SIGKILL":
        os.kill(vacant.in_actor(lambda _: os.getpid()), signal.SIGKILL)
    else:
        vacant.kill_actors()
    (hello,) = wait_for(lambda: vacant.hellos[1:])
    assert (vacant.name, hello.boot, hello.unfinished, vacant.disconnections) == (name, first.boot, [order], 1)
    assert all(map(is_alive, pids))


def test_a_shared_host_is_taken_for_a_shape_that_it_has_kept_over_a_restart_and_given_back(vacant):
    vacant.start_engine(shared=True)
    vacant.provide(wanted=[Shape(gpus=3), Shape(cores=2), Shape(memory=2**50)])
    wait_for(lambda: len(vacant.pending_shapes()) == 3)
    assert (vacant.actor_names(), vacant.hellos) == (set(), [])

    first, name = vacant.next_hello(wanted=[Shape(gpus=2, vm_size="SMALL")]), vacant.name
    assert vacant.pending_shapes() == []
    wait_for(lambda: vacant.free_resources().isdisjoint({"CPU", "GPU"}))
    vacant.boot()
    vacant.stop(keep_tasks=True)
    vacant.start_engine(shared=True)
    assert vacant.next_hello(vacant.known()).boot == first.boot

    agent = vacant.agent_pid()
    vacant.provide()
    wait_for(lambda: vacant.free_resources() >= {"CPU", "GPU"})
    assert not is_alive(agent)
    assert not list(vacant.directory.glob(f"**/{NODE}"))
    assert (vacant.next_hello(wanted=[Shape()]).nodes, vacant.name) == ([], name)


def test_a_machine_is_found_under_a_new_ray_node_while_the_old_one_is_still_listed(vacant, tmp_path):
    from tests.engines.on_ray import second_host

    def living():
        return {host.host: host.machine for host in vacant.hosts() if host.alive and host.cores == 2}

    vacant.directory = tmp_path / "machine"
    vacant.start_engine(shared=True)
    with second_host(tmp_path / "old", vacant.directory):
        first, known = vacant.next_hello(wanted=[Shape(cores=2)]), vacant.known()
        vacant.provide(known)
        order = vacant.launch("sleep 600")
        vacant.boot()
        actor = psutil.Process(vacant.agent_pid()).parent().parent()
        with second_host(tmp_path / "new", vacant.directory):
            raylet = actor.parent()
            assert raylet.name() == "raylet"
            # Ray takes a minute to give up a node that is merely silent.
            raylet.suspend()
            try:
                actor.kill()
                hello = wait_for(lambda: vacant.hellos[1:], 30)[0]
                assert (vacant.name, hello.boot, hello.unfinished) == (known.name, first.boot, [order])
                assert vacant.ray_hosts()[first.host].alive
                assert living() == {hello.host: known.name} != {first.host: known.name}
            finally:
                raylet.resume()
                vacant.stop(keep_tasks=False)


def test_a_host_keeps_the_name_and_files_that_it_had_for_this_server_but_nothing_of_another(machine):
    machine.boot()
    machine.stop(keep_tasks=False)
    owner = machine.directory / "tenant"
    # As the last release wrote it.
    owner.write_text("batchyard-tests/machine-7")
    assert (machine.start().nodes, machine.name) == ([NODE], "machine-7")

    machine.launch(SLEEPERS)
    machine.pids(2)
    machine.stop(keep_tasks=False)
    owner.write_text("batchyard-other/machine-7")
    hello = machine.start()
    assert (hello.nodes, hello.finished, hello.unfinished) == ([], [], [])
    assert machine.name != "machine-7"


def test_a_machine_is_lost_only_once_its_tasks_have_ended_and_then_comes_back(vacant):
    vacant.start_engine(lease_seconds=0.5)
    first, known = vacant.next_hello(), vacant.known()
    order = vacant.launch(SLEEPERS)
    pids = [*vacant.pids(2), vacant.agent_pid()]
    vacant.stop(keep_tasks=True)
    vacant.kill_actors()

    # This engine does not look for the machine, as it takes no host unasked. The head has no entry for the second.
    alive_at_loss = {}
    vacant.lost = lambda name: alive_at_loss.setdefault(name, any(map(is_alive, pids)))
    vacant.start_engine(lease_seconds=0.5, shared=True)
    vacant.provide(KnownMachine(name=known.name), KnownMachine(name="gone", host="ab" * 28))
    wait_for(lambda: len(alive_at_loss) == 2, 30)
    assert alive_at_loss[known.name] is False

    hello = vacant.next_hello(wanted=[Shape()])
    assert (vacant.name, hello.boot != first.boot) == (known.name, True)
    assert [result.stopped for result in hello.finished if result.order == order] == [True]


def test_after_a_shorter_lease_is_set_the_head_is_still_told_all_that_is_left_of_the_longer(new_machine, tmp_path):
    home, store = Home(tmp_path), ControlStore.from_environment(new_machine.head)
    (tmp_path / "tenant").write_text("other/m")
    table, keeper = LeaseTable(store, "other"), LeaseKeeper(home, store, grants=True)
    table.set_length(600)
    LeaseKeeper(home, store, grants=False).renew()
    assert (home.lease.holds(), table.renewals(["m"])) == (False, {})

    keeper.renew()
    table.set_length(1)
    keeper.renew()
    # The answer might have been lost, and the longer lease kept.
    assert table.renewals(["m"])["m"].seconds > 500
    assert home.lease.seconds_left() <= 1 + SLACK_SECONDS
    keeper.renew()
    assert table.renewals(["m"])["m"].seconds == 1 + SLACK_SECONDS
    table.close()


def test_a_host_with_another_version_is_named_once_and_gets_no_work(vacant, monkeypatch, caplog):
    monkeypatch.setattr("batchyard.__version__", "99.0")
    vacant.start_engine(shared=True)
    vacant.provide(wanted=[Shape()])
    wait_for(lambda: caplog.messages and vacant.pending_shapes() and not vacant.actor_names())
    (message,) = caplog.messages
    assert "this server has Batchyard 99.0" in message
    assert "Install the server's version there" in message
    assert vacant.hellos == []
