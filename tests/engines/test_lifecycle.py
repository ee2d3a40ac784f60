"""The agent across connections, deaths and restarts."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import sys

import msgspec
import psutil
import pytest

from batchyard.agent.journal import Journal, SessionStarted
from batchyard.engines.base import EngineError
from batchyard.host import linux
from batchyard.host.home import Home
from batchyard.model.protocol.file_requests import Place, StatFile
from batchyard.model.protocol.messages import Boot, Confirm, Resync
from tests.engines.harness import NODE, Machine
from tests.support.processes import is_alive, kill_with_shims
from tests.support.waiting import until_exists, wait_for

pytestmark = pytest.mark.slow

SLEEPERS = "sleep 600 & echo $! >>pids; echo $$ >>pids; wait"
DAEMON = "sleep 600 & echo $! >pids"
GATED = f"echo $$ >>pids; {until_exists('go')}; exit 5"


def resync(machine):
    count = len(machine.hellos)
    machine.send(Resync())
    return wait_for(lambda: machine.hellos[count:])[0]


def test_an_order_is_carried_out_once_and_remembered_until_confirmed(machine):
    launch = machine.launch_order(GATED, retry=True)
    machine.send(launch, launch)
    machine.pids(1)
    (machine.wd / "go").touch()
    result = machine.result(launch.order)
    machine.send(launch)
    hello = resync(machine)
    assert (hello.nodes, hello.unfinished, hello.finished) == ([NODE], [], [result])
    assert len(machine.pids(1)) == 1
    machine.send(Confirm(orders=[launch.order]))
    assert resync(machine).finished == []


def test_commands_are_ignored_until_the_latest_hello_is_welcomed(unstarted):
    unstarted.welcoming = False
    first = unstarted.start()
    second = resync(unstarted)
    boots = [Boot(order=order, node_id=NODE) for order in (1, 2, 3)]
    unstarted.send(boots[0], unstarted.welcome(first), boots[1], unstarted.welcome(second), boots[2])
    unstarted.result(3)
    assert list(unstarted.results) == [3]
    assert first.boot == second.boot


def test_tasks_outlive_the_server_and_the_next_one_gets_their_results(machine):
    order = machine.launch(GATED)
    machine.pids(1)
    machine.stop(keep_tasks=True)
    hello = machine.start()
    assert (hello.boot, hello.unfinished) == (machine.hellos[0].boot, [order])
    (machine.wd / "go").touch()
    assert machine.result(order).exit_code == 5


@pytest.mark.local_engine
def test_an_agent_without_a_server_finishes_its_tasks_and_then_exits(process_grouping, unstarted):
    machine = unstarted
    machine.start(idle_seconds=0.3)
    machine.run(DAEMON, directory="startup", may_linger=True)
    order = machine.launch(GATED)
    machine.pids(1)
    agent = machine.agent_pid()
    machine.stop(keep_tasks=True)
    (machine.wd / "go").touch()
    wait_for(lambda: not is_alive(agent))
    assert not is_alive(*machine.pids(1, "startup"))
    result = machine.start().finished[-1]
    assert (result.order, result.exit_code, result.stopped) == (order, 5, False)


@pytest.mark.local_engine
def test_an_agent_whose_directory_was_deleted_still_exits(unstarted):
    unstarted.start(idle_seconds=0.3)
    unstarted.boot()
    agent = unstarted.agent_pid()
    shutil.rmtree(unstarted.directory)
    unstarted.stop(keep_tasks=True)
    wait_for(lambda: not is_alive(agent))


def test_a_clean_stop_leaves_no_process_and_keeps_the_results(either_machine):
    machine = either_machine
    machine.run(DAEMON, directory="startup", may_linger=True)
    order = machine.launch(SLEEPERS)
    pids = [*machine.pids(2), *machine.pids(1, "startup"), machine.agent_pid()]
    machine.stop(keep_tasks=False)
    assert not any(map(is_alive, pids))
    assert machine.disconnections == 0
    result = machine.start().finished[-1]
    assert (result.order, result.stopped) == (order, True)


def test_sigterm_stops_the_tasks_and_the_next_agent_reports_them(machine):
    order = machine.launch(SLEEPERS)
    pids = machine.pids(2)
    machine.signal_agent(signal.SIGTERM)
    assert not any(map(is_alive, pids))
    (hello,) = wait_for(lambda: machine.hellos[1:])
    assert [(result.order, result.stopped) for result in hello.finished] == [(order, True)]


def test_a_dead_agent_is_replaced_and_its_orphans_are_gone_before_the_hello(either_machine):
    machine = either_machine
    confirmed = machine.boot()
    machine.send(Confirm(orders=[confirmed.order]))
    unconfirmed = machine.run(DAEMON, directory="startup", may_linger=True)
    machine.launch(["env", "-i", "/bin/sh", "-c", f'trap "" TERM; {SLEEPERS}'])
    pids = machine.pids(2) + machine.pids(1, "startup")
    resync(machine)
    machine.signal_agent()
    (hello,) = wait_for(lambda: machine.hellos[2:])
    assert not any(map(is_alive, pids))
    assert (hello.unfinished, hello.finished, machine.disconnections) == ([], [unconfirmed], 1)
    assert hello.boot != machine.hellos[0].boot
    assert machine.run(["true"]).exit_code == 0


def test_a_stop_just_after_the_agents_death_still_ends_its_tasks(either_machine):
    either_machine.launch(SLEEPERS)
    pids = either_machine.pids(2)
    either_machine.signal_agent()
    either_machine.stop(keep_tasks=False)
    assert not any(map(is_alive, pids))


@contextlib.contextmanager
def edited_journal(machine):
    """Kill the agent and its shims while no server watches, and change what it wrote."""
    machine.stop(keep_tasks=True)
    kill_with_shims(machine.agent_pid())
    journal = Journal(machine.directory / "journal")
    yield journal
    journal.compact()
    journal.close()


@pytest.mark.parametrize("process_grouping", ["session"], indirect=True)
@pytest.mark.local_engine
def test_a_task_spawned_just_before_the_agents_death_is_found_without_a_record(either_machine):
    either_machine.launch(SLEEPERS)
    pids = either_machine.pids(2)
    with edited_journal(either_machine) as journal:
        journal.sessions.clear()
    either_machine.start()
    assert not any(map(is_alive, pids))


@pytest.mark.parametrize("process_grouping", ["session"], indirect=True)
@pytest.mark.parametrize("how", ["pid reuse", "reboot"])
@pytest.mark.local_engine
def test_a_stranger_with_a_recorded_pid_is_spared(either_machine, how):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        with edited_journal(either_machine) as journal:
            if how == "reboot":
                journal.record(msgspec.structs.replace(journal.agent, origin="an earlier boot"))
            existed_at = linux.uptime() if how == "reboot" else linux.status(stranger.pid).started - 1
            journal.record(SessionStarted(leader=stranger.pid, existed_at=existed_at))
        either_machine.start()
        assert stranger.poll() is None


def test_a_new_connection_replaces_the_old(machine):
    with Home(machine.directory).connect() as newcomer:
        newcomer.settimeout(30)
        # The engine loses its place, and then takes it back.
        while newcomer.recv(65536):
            pass
    (hello,) = wait_for(lambda: machine.hellos[1:])
    assert (machine.disconnections, hello.boot) == (1, machine.hellos[0].boot)


@pytest.mark.local_engine
def test_a_server_that_does_not_read_holds_nothing_up(machine):
    machine.stop(keep_tasks=True)
    with Home(machine.directory).connect() as deaf:
        deaf.settimeout(30)
        body = msgspec.msgpack.encode({"type": "Commands", "batch": [Resync()]})
        deaf.sendall((len(body).to_bytes(4) + body) * 20_000)
        machine.start()
        assert machine.run(["true"]).exit_code == 0


@pytest.mark.local_engine
def test_an_unreadable_message_costs_only_its_connection(machine):
    machine.stop(keep_tasks=True)
    with Home(machine.directory).connect() as confused:
        confused.settimeout(30)
        confused.sendall(b"\0\0\0\3abc")
        while confused.recv(65536):
            pass
    assert machine.start().boot == machine.hellos[0].boot


@pytest.mark.local_engine
def test_an_agent_of_another_version_is_refused_and_left_alone(machine, monkeypatch):
    machine.stop(keep_tasks=True)
    with monkeypatch.context() as patch:
        patch.setattr("batchyard.engines.local.engine.PROTOCOL_VERSION", 99)
        patch.setattr("batchyard.engines.local.connection.PROTOCOL_VERSION", 99)
        with pytest.raises(EngineError, match=rf"this server speaks 99.*kill {machine.agent_pid()}"):
            machine.start()
    assert len(machine.hellos) == 1
    assert is_alive(machine.agent_pid())


@pytest.mark.local_engine
def test_an_agent_that_cannot_start_is_explained(unstarted, interpreter):
    interpreter("echo out of luck >&2; exit 1")
    with pytest.raises(EngineError, match="cannot start: out of luck"):
        unstarted.start()


@pytest.mark.local_engine
@pytest.mark.parametrize("end", ["kill -9 $$", "echo Another agent holds it >&2; exit 1"], ids=["killed", "gave way"])
def test_a_start_survives_an_agent_that_dies_before_it_listens(unstarted, interpreter, tmp_path, end):
    interpreter(f'[ -e {tmp_path}/died ] && exec "$PYTHON" "$@"; touch {tmp_path}/died; {end}')
    unstarted.start()
    assert (tmp_path / "died").exists()
    assert len(unstarted.hellos) == 1


@pytest.mark.local_engine
def test_an_agent_that_is_always_killed_is_not_explained_by_its_log(unstarted, interpreter):
    interpreter("echo all is well >&2; kill -9 $$")
    with pytest.raises(EngineError, match="cannot start: it was killed by signal 9"):
        unstarted.start()


@pytest.mark.local_engine
def test_the_engine_keeps_trying_until_an_agent_starts(machine, interpreter, tmp_path):
    interpreter(f'[ -e {tmp_path}/mended ] && exec "$PYTHON" "$@"; echo >>{tmp_path}/tries; exit 1')
    machine.signal_agent()
    # More than one round of tries.
    wait_for(lambda: (tmp_path / "tries").exists() and (tmp_path / "tries").stat().st_size >= 6)
    with pytest.raises(ConnectionError):
        machine.ask(StatFile(place=Place(node_id=NODE, directory=""), path=""))
    (tmp_path / "mended").touch()
    wait_for(lambda: machine.hellos[1:])
    assert machine.disconnections == 1


def test_a_second_agent_is_refused(machine):
    command = [sys.executable, "-m", "batchyard.agent", machine.directory]
    second = subprocess.run(command, capture_output=True, text=True)
    assert (second.returncode, second.stderr) == (1, f"Another agent holds {machine.directory}.\n")


@pytest.mark.local_engine
def test_the_agent_takes_nothing_from_the_servers_surroundings(unstarted, tmp_path, monkeypatch):
    (tmp_path / "msgspec.py").write_text("raise SystemExit('imported from the current directory')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    monkeypatch.setenv("AZURE_BATCH_ACCESS_KEY", "the-secret")
    unstarted.start()
    pid = unstarted.agent_pid()
    assert "the-secret" not in psutil.Process(pid).environ().values()
    assert os.getsid(pid) == pid


@pytest.mark.local_engine
def test_the_socket_is_private_and_its_path_may_be_long(tmp_path):
    with contextlib.closing(Machine(tmp_path / ("long é " * 30))) as machine:
        machine.start()
        assert machine.run(["true"]).exit_code == 0
        assert (machine.directory / "agent.sock").stat().st_mode == stat.S_IFSOCK | 0o600
