"""`batchyard stop`, `serve` taking over, a terminal that closes, and the commands that follow a job meanwhile."""

import fcntl
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from batchyard.client import http
from batchyard.client.datadir import DataDirectory
from batchyard.client.discovery import connect
from batchyard.client.errors import UnreachableError
from batchyard.client.events import server_sent
from batchyard.client.reconnecting import ReconnectingClient
from batchyard.server import ServerOptions, embedded_server
from tests.support.background import background_servers
from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

TASK = "/jobs/job/tasks/held"


class Held:
    """A task that notes each of its runs, and waits for the latch."""

    def __init__(self, command, latch):
        self._data, self._latch, self._runs = command.data, latch, command.directory / "runs"

    def start(self):
        """Returns its process's id."""
        script = f"echo $$ >> {self._runs}; {self._latch.script}"
        with connect(self._data) as client:
            client.request("POST", "/pools", body={"id": "pool", "targetDedicatedNodes": 1})
            client.request("POST", "/jobs", body={"id": "job", "poolInfo": {"poolId": "pool"}})
            task = {"id": "held", "commandLine": shlex.join(["sh", "-c", script])}
            client.request("POST", "/jobs/job/tasks", body=task)
        return wait_for(self.runs)[0]

    def runs(self):
        return list(map(int, self._runs.read_text().split())) if self._runs.exists() else []

    def finish(self):
        """Returns how often it ran."""
        self._latch.open()
        with connect(self._data) as client:
            wait_for(lambda: client.get(TASK)["state"] == "completed")
            info = client.get(TASK)["executionInfo"]
        assert (info["result"], info["retryCount"]) == ("success", 0)
        return len(self.runs())


@pytest.fixture
def held(alone, latch):
    return Held(alone, latch)


def endpoint(command):
    with connect(command.data, start=False) as client:
        return client.credentials.endpoint


@pytest.mark.slow
def test_stop_ends_everything_and_work_waits_until_it_is_resumed(alone, held):
    task = held.start()
    stopped = alone("stop")
    assert (stopped.returncode, stopped.stdout.startswith(b"Stopped the server")) == (0, True)
    assert not is_alive(task)
    assert background_servers(alone.data) + ServerProcess(alone.data).processes() == []

    with connect(alone.data) as client:
        assert client.get(TASK)["state"] == "active"
    assert "batchyard retry" in alone("why", "job").stdout.decode()
    assert held.runs() == [task]

    connect(alone.data, resume=True).close()
    wait_for(lambda: len(held.runs()) == 2)
    assert not DataDirectory(alone.data).stop_mark.exists()
    assert held.finish() == 2


@pytest.mark.slow
def test_stop_stops_a_foreground_server_even_if_frozen_and_serve_lets_work_go_on(alone, held):
    with ServerProcess(alone.data) as server:
        held.start()
        os.kill(server.pid, signal.SIGSTOP)
        assert alone("stop").returncode == 0
        assert not is_alive(server.pid)
        assert server.stop() == 0
        server.start()
        assert held.finish() == 2
    assert not DataDirectory(alone.data).stop_mark.exists()


@pytest.mark.slow
def test_stop_honours_keep_tasks_and_a_second_ends_them(alone, held):
    with ServerProcess(alone.data, "--keep-tasks"):
        task = held.start()
        assert b"running tasks go on" in alone("stop").stdout
        assert is_alive(task)
        assert b"had left running" in alone("stop").stdout
        assert not is_alive(task)


@pytest.mark.slow
def test_stop_ends_the_tasks_of_a_server_and_an_agent_that_were_killed(alone, held):
    task = held.start()
    for pid in (*background_servers(alone.data), int((alone.data / "machine/agent.pid").read_text())):
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda pid=pid: not is_alive(pid))
    assert alone("stop").returncode == 0
    assert not is_alive(task)


@pytest.mark.slow
def test_ctrl_c_under_stop_cuts_the_grace_short(alone, tmp_path, latch):
    script = f"trap 'touch {tmp_path}/warned' TERM; touch {tmp_path}/began; {latch.script}"
    assert alone("run", "--detach", "--grace", "1h", "--", "sh", "-c", script).returncode == 0
    wait_for((tmp_path / "began").exists)
    stop = alone.start("stop")
    wait_for((tmp_path / "warned").exists)
    stop.send_signal(signal.SIGINT)
    assert alone.finish(stop).returncode == 0
    assert background_servers(alone.data) + ServerProcess(alone.data).processes() == []


@pytest.mark.slow
def test_stop_signals_no_process_that_only_has_the_dead_servers_id(alone):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (alone.data / "machine").mkdir(parents=True)
        (alone.data / "server.lock").write_text(f"{stranger.pid} background\n")
        assert b"No server is running" in alone("stop").stdout
        assert stranger.poll() is None


@pytest.mark.slow
def test_stop_spares_a_program_with_a_server_inside(alone):
    with embedded_server(ServerOptions(DataDirectory(alone.data), port=0)):
        result = alone("stop")
        assert (result.returncode, "Stop it where it was started" in result.stderr) == (1, True)
        assert endpoint(alone)


def test_stop_refuses_while_the_variables_name_another_server(cli):
    connect(cli.data).close()
    result = cli("stop")
    assert (result.returncode, "AZURE_BATCH_ENDPOINT names a server" in result.stderr) == (2, True)
    assert background_servers(cli.data)


@pytest.mark.slow
def test_serve_takes_over_without_disturbing_tasks_or_followers(alone, held):
    task, old = held.start(), endpoint(alone)
    with connect(alone.data) as probe, ReconnectingClient(probe.credentials, 60, lambda _: None) as follower:
        waiting = alone.start("wait", "job")
        with ServerProcess(alone.data) as server:
            assert background_servers(alone.data) == []
            assert server.endpoint != old
            assert is_alive(task)
            # The task was launched with the old address in AZ_BATCH_ACCOUNT_URL.
            assert follower.get(TASK)["state"] == "running"
            assert follower.credentials.endpoint == old
            # A crash costs it neither.
            server.kill()
            server.start()
            with http.Client(probe.credentials._replace(directory=None)) as as_task:
                assert as_task.get(TASK)["state"] == "running"
            assert held.finish() == 1
            assert alone.finish(waiting).returncode == 0


@pytest.mark.slow
def test_a_takeover_that_fails_leaves_a_server_in_the_background(alone, held):
    held.start()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = alone("serve", "--port", str(taken.getsockname()[1]))
    assert (result.returncode, "Cannot listen" in result.stderr) == (1, True)
    assert len(background_servers(alone.data)) == 1
    assert held.finish() == 1


@pytest.mark.slow
def test_a_terminal_that_closes_under_serve_gives_a_logged_stop_that_keeps_the_tasks(alone, held):
    ours, theirs = pty.openpty()
    server = alone.start(
        *("serve", "--port", "0"),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    wait_for((alone.data / "endpoint").exists, 60)
    task, address = held.start(), endpoint(alone)
    os.close(ours)
    assert server.wait(60) == 0
    assert "Stopping on SIGHUP" in (alone.data / "server.log").read_text()
    assert not (alone.data / "endpoint").exists()
    assert is_alive(task)
    assert held.finish() == 1
    assert endpoint(alone) == address


@pytest.mark.slow
def test_under_nohup_serve_outlives_its_terminal(alone):
    command = ["nohup", sys.executable, "-m", "batchyard", "serve", "--port", "0"]
    server = subprocess.Popen(command, env=alone.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    alone.processes.append(server)
    assert b"is serving" in server.stdout.readline()
    server.send_signal(signal.SIGHUP)
    assert endpoint(alone)
    server.terminate()
    assert "SIGHUP" not in alone.finish(server).stderr


@pytest.mark.slow
def test_a_follower_replaces_a_background_server_that_crashed_but_not_one_that_was_stopped(alone, held):
    held.start()
    with connect(alone.data) as probe, ReconnectingClient(probe.credentials, 60, lambda _: None) as follower:
        (first,) = background_servers(alone.data)
        os.kill(first, signal.SIGKILL)
        assert follower.get(TASK)["state"] == "running"
        assert held.finish() == 1

        assert alone("stop").returncode == 0
        follower.seconds = 0.5
        with pytest.raises(UnreachableError, match="no server is running"):
            follower.get(TASK)
        assert background_servers(alone.data) == []


@pytest.mark.slow
def test_a_follower_finds_a_server_that_returns_at_another_address(alone):
    data, away = DataDirectory(alone.data), Event()
    with embedded_server(ServerOptions(data, port=0)), connect(alone.data) as probe:
        follower = ReconnectingClient(probe.credentials, 60, lambda _: away.set())
    with follower, ThreadPoolExecutor() as threads:
        first_message = threads.submit(lambda: next(server_sent(follower, f"{http.OWN_ROUTES}/events")))
        assert away.wait(30)
        with embedded_server(ServerOptions(data, host="127.0.0.2", port=0)) as credentials:
            assert first_message.result(60)
            assert follower.credentials == credentials._replace(directory=data)
    assert not data.log.exists()


@pytest.mark.slow
def test_a_follower_waits_for_a_frozen_server_far_beyond_its_timeout(alone, held, monkeypatch):
    held.start()
    (server,), silences = background_servers(alone.data), []
    with connect(alone.data) as probe:
        follower = ReconnectingClient(probe.credentials, 0.01, lambda _: None)
    monkeypatch.setattr(http, "_REPLY_SECONDS", 0.3)
    send = follower._send
    monkeypatch.setattr(follower, "_send", lambda *request: silences.append(request) or send(*request))
    os.kill(server, signal.SIGSTOP)
    with follower, ThreadPoolExecutor() as threads:
        reply = threads.submit(follower.get, TASK)
        try:
            wait_for(lambda: len(silences) > 3 or reply.done())
        finally:
            os.kill(server, signal.SIGCONT)
        assert reply.result(60)["state"] == "running"
    assert background_servers(alone.data) == [server]
    assert held.finish() == 1
