"""The server that a command starts by itself: what it takes along, when it leaves, and when it may not start."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trustme
from msgspec.structs import replace

from batchyard.agent.shim import cgroups
from batchyard.client.datadir import DataDirectory
from batchyard.client.discovery import connect
from batchyard.client.errors import NoServerError
from batchyard.client.provenance import Provenance
from batchyard.host import linux
from batchyard.host.home import Home
from batchyard.server import RayOptions, ServerOptions, embedded_server
from batchyard.server.directory import record_provenance
from batchyard.store.schema import MIGRATIONS
from tests.formats.released import unpack
from tests.support.background import background_servers, stop_background
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


def the_server(command):
    (pid,) = background_servers(command.data)
    return psutil.Process(pid)


def schema_version(data):
    with contextlib.closing(sqlite3.connect(data / "batchyard.db")) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def refusal(data):
    """Why no server starts there. Nothing may be written meanwhile."""
    before = sorted(data.rglob("*"))
    try:
        with pytest.raises(NoServerError, match="none starts by itself") as error:
            connect(data).close()
    finally:
        stop_background(data)
    assert sorted(data.rglob("*")) == before
    return str(error.value)


@pytest.fixture
def released(alone, tmp_path):
    """The data directory is one that the first release wrote."""
    data = unpack("version-1", tmp_path / "sample").rename(alone.data)
    # Samples are kept without their keys.
    DataDirectory(data).ensure_key()
    return data


@pytest.fixture
def served(alone):
    """The data directory is as a plain `batchyard serve` leaves it."""
    data = DataDirectory(alone.data)
    data.create()
    data.ensure_key()
    record_provenance(ServerOptions(data), 7420)
    return data


@pytest.mark.slow
def test_commands_that_race_start_one_server_which_is_on_loopback_and_private(alone):
    racers = [alone.start("jobs", "--json") for _ in range(4)]
    assert [(done.returncode, done.stderr) for done in map(alone.finish, racers)] == [(0, "")] * 4
    listening = [each.laddr.ip for each in the_server(alone).net_connections() if each.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"]
    log = alone.data / "server.log"
    assert log.read_text().count("Serving at") == 1
    assert "Another server" not in log.read_text()
    assert [path.stat().st_mode & 0o077 for path in (alone.data, log)] == [0, 0]


@pytest.mark.slow
def test_the_servers_of_two_directories_do_not_collide(alone, tmp_path, request):
    request.addfinalizer(lambda: stop_background(tmp_path / "other"))
    with connect(alone.data) as one, connect(tmp_path / "other") as other:
        assert len({one.credentials.endpoint, other.credentials.endpoint, "http://127.0.0.1:7420"}) == 3


@pytest.mark.slow
def test_the_server_takes_nothing_of_the_command_that_started_it(alone):
    def estrange():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    mine = dict.fromkeys(("TOKEN", "PYTHONPATH", "LD_LIBRARY_PATH", "https_proxy", "LC_PAPER"), "/a-secret")
    alone.environment |= mine | {"PATH": f"/a-secret:{os.environ['PATH']}"}
    reading, writing = os.pipe()
    command = alone.start("jobs", pass_fds=[writing], preexec_fn=estrange)
    os.close(writing)
    assert alone.finish(command).returncode == 0
    os.set_blocking(reading, False)
    with open(reading, "rb") as pipe:
        assert pipe.read() == b""

    server = the_server(alone)
    for process in (server, *server.children()):
        assert "a-secret" not in str(process.environ())
        assert process.cwd() == "/"
        assert os.getsid(process.pid) != command.pid
    status = dict(line.split(":\t", 1) for line in Path(f"/proc/{server.pid}/status").read_text().splitlines())
    assert int(status["SigBlk"], 16) == 0
    assert not int(status["SigIgn"], 16) & (1 << signal.SIGUSR1 - 1 | 1 << signal.SIGHUP - 1)


def test_an_installation_that_is_found_by_pythonpath_can_start_its_server(alone, tmp_path):
    shutil.copytree(Path(cgroups.__file__).parents[2], tmp_path / "lib" / "batchyard")
    alone.environment["PYTHONPATH"] = "lib"
    assert alone("jobs").returncode == 0
    assert the_server(alone).environ()["PYTHONPATH"] == str(tmp_path / "lib")


def test_a_server_that_is_started_inside_a_task_leaves_that_tasks_cgroup(alone, unique_id):
    outer = Path(linux.own_cgroup() or "/proc/none", unique_id("test"))
    task = outer / "batchyard-1-2" / "0"
    try:
        task.mkdir(parents=True)
    except OSError:
        pytest.skip("no cgroup is writable")
    try:
        command = alone.start("jobs", preexec_fn=lambda: (task / "cgroup.procs").write_text("0"))
        assert alone.finish(command).returncode == 0
        assert cgroups.members(str(task.parent)) == []
        assert the_server(alone).pid in cgroups.members(str(outer))
    finally:
        stop_background(alone.data)
        cgroups.remove(str(outer))


@pytest.mark.slow
def test_env_completion_stop_and_the_variables_start_no_server(alone):
    assert alone("env").returncode == 1
    assert "No server is running" in alone("stop").stdout.decode()
    completion = {"_BATCHYARD_COMPLETE": "bash_complete", "COMP_WORDS": "batchyard logs ", "COMP_CWORD": "2"}
    command = [sys.executable, "-m", "batchyard"]
    assert subprocess.run(command, env=alone.environment | completion, capture_output=True).returncode == 0
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        alone.environment |= {
            "AZURE_BATCH_ENDPOINT": f"http://127.0.0.1:{unused.getsockname()[1]}",
            "AZURE_BATCH_ACCOUNT": "batchyard",
            "AZURE_BATCH_ACCESS_KEY": "a2V5",
        }
        assert "unset AZURE_BATCH_ENDPOINT" in alone("jobs").stderr
    assert not alone.data.exists()


@pytest.mark.slow
def test_the_server_outlasts_work_and_schedules_and_then_leaves_with_its_agent(alone, latch, monkeypatch):
    def stays():
        """For twice its idle time. A loaded machine can only make this miss a fault, and never see a false one."""
        with pytest.raises(psutil.TimeoutExpired):
            server.wait(4)

    monkeypatch.setenv("BATCHYARD_IDLE_SECONDS", "2")
    task = {"id": "held", "commandLine": shlex.join(["sh", "-c", latch.script])}
    later = {"doNotRunUntil": "2100-01-01T00:00:00Z"}
    with connect(alone.data) as client:
        server = the_server(alone)
        client.request("POST", "/pools", body={"id": "pool", "targetDedicatedNodes": 1})
        client.request("POST", "/jobs", body={"id": "job", "poolInfo": {"poolId": "pool"}})
        client.request("POST", "/jobs/job/tasks", body=task)
        stays()
        body = {"id": "later", "schedule": later, "jobSpecification": {"poolInfo": {"poolId": "pool"}}}
        client.request("POST", "/jobschedules", body=body)
        latch.open()
        stays()
        client.request("DELETE", "/jobschedules/later")
    wait_for(lambda: not background_servers(alone.data))
    assert ServerProcess(alone.data).processes() == []
    assert "nothing to do for 2 seconds" in (alone.data / "server.log").read_text()
    with connect(alone.data) as client:
        assert client.get("/jobs/job/tasks/held")["executionInfo"]["result"] == "success"


@pytest.mark.slow
def test_the_server_stays_until_the_logs_have_reached_it(alone, latch):
    alone.environment["BATCHYARD_IDLE_SECONDS"] = "2"
    assert alone("run", "-d", "--name", "job", "--", "sh", "-c", f"{latch.script}; echo late").returncode == 0
    server, log = the_server(alone), alone.data / "server.log"
    with contextlib.closing(sqlite3.connect(alone.data / "logs.db", isolation_level=None)) as logs:
        logs.execute("BEGIN IMMEDIATE")
        latch.open()
        wait_for(lambda: "Job job is completed" in log.read_text())
        with pytest.raises(psutil.TimeoutExpired):
            server.wait(4)
        assert "nothing to do" not in log.read_text()
        logs.execute("ROLLBACK")
        wait_for(lambda: not background_servers(alone.data))
        assert (b"late\n",) in logs.execute("SELECT data FROM entries").fetchall()


@pytest.mark.slow
def test_a_server_whose_directory_is_removed_exits_and_spares_the_next(alone, monkeypatch, request):
    monkeypatch.setenv("BATCHYARD_IDLE_SECONDS", "20")
    connect(alone.data).close()
    first = the_server(alone)
    (agent,) = first.children()
    request.addfinalizer(agent.terminate)
    shutil.rmtree(alone.data)
    with connect(alone.data) as client:
        wait_for(lambda: first.pid not in background_servers(alone.data))
        with connect(alone.data, start=False) as again:
            assert again.credentials == client.credentials


@pytest.mark.slow
def test_the_port_that_a_crashed_server_left_is_never_spoken_to(alone, served):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        served.announce(f"http://127.0.0.1:{stranger.getsockname()[1]}", None)
        connect(alone.data).close()
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"), [("BATCHYARD_GPUS", "many"), ("BATCHYARD_IDLE_SECONDS", "soon"), ("BATCHYARD_IDLE_SECONDS", "0")]
)
def test_a_start_that_fails_gives_its_cause(alone, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(NoServerError, match=f"no server could be started.*{name}.*'{value}'"):
        connect(alone.data)
    wait_for(lambda: not background_servers(alone.data))


@pytest.mark.slow
def test_a_data_directory_that_cannot_be_made_is_explained(alone, tmp_path):
    (tmp_path / "file").touch()
    result = alone("jobs", "--data", "file/data")
    assert result.returncode == 2
    assert f"cannot start a server on {tmp_path}/file/data: Not a directory" in result.stderr


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({"host": "10.0.0.1", "port": 80, "keep_tasks": True}, "--host 10.0.0.1 --port 80 --keep-tasks"),
        ({"task_user": "nobody", "gpus": "0,"}, "--task-user nobody --gpus 0,"),
        ({"ray": RayOptions("head:6379", lease_seconds=9)}, "--engine ray --ray-address head:6379 --lease 9"),
    ],
)
def test_no_server_starts_where_the_last_had_settings_of_its_own(served, settings, flags):
    record_provenance(ServerOptions(served, **settings), 7420)
    assert refusal(served.path).endswith(f"batchyard serve --data {served.path} {flags}")


@pytest.mark.slow
def test_tls_keeps_servers_from_starting_until_a_plain_one_has_served(alone, tmp_path):
    data, pem = DataDirectory(alone.data), tmp_path / "both.pem"
    trustme.CA().issue_cert("batch.example").private_key_and_cert_chain_pem.write_to_path(pem)
    with embedded_server(ServerOptions(data, port=0, certificate=pem, private_key=pem)):
        pass
    assert f"--tls-cert {pem} --tls-key {pem}" in refusal(alone.data)
    with embedded_server(ServerOptions(data, port=0, gpus="3")):
        pass
    with connect(alone.data) as client:
        assert [machine["gpus"] for machine in client.get("/batchyard/v1/machines")["value"]] == [3]


@pytest.mark.parametrize("change", [{"hostname": "elsewhere"}, {"machine_id": "another"}])
def test_no_server_starts_on_another_hosts_directory(served, change):
    replace(Provenance.read(served), **change).write(served)
    assert "last served on another host" in refusal(served.path)


def test_no_server_starts_on_another_users_directory(served, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: served.key_file.stat().st_uid + 1)
    assert "belongs to another user" in refusal(served.path)


def test_no_server_starts_on_a_copy_or_past_a_damaged_record(served, tmp_path):
    assert f"copied or moved from {served.path}" in refusal(shutil.copytree(served.path, tmp_path / "copy"))
    served.provenance_file.write_text("{")
    assert "served.json cannot be read" in refusal(served.path)


@pytest.mark.slow
def test_no_server_starts_on_a_backup(alone, released, tmp_path):
    (released / "key").write_text("a2V5\n")
    assert alone("backup", "copy").returncode == 0
    assert "it is a backup" in refusal(tmp_path / "copy")
    # As an earlier release made them.
    (tmp_path / "copy" / "served.json").unlink()
    assert "it is a backup" in refusal(tmp_path / "copy")


def test_an_earlier_releases_cluster_and_task_user_are_recognised(released):
    (released / "machine").chmod(0o711)
    assert "--task-user NAME" in refusal(released)
    (released / "engine").write_text("ray\n")
    assert "--engine ray" in refusal(released)


@pytest.mark.slow
def test_a_migration_is_preceded_by_a_backup_and_that_is_said(alone, released):
    result = alone("jobs", "--json")
    assert "ended" in [job["id"] for job in json.loads(result.stdout)]
    (backup,) = (released / "backups").iterdir()
    assert str(backup) in result.stderr
    assert "secrets" in result.stderr
    assert (schema_version(backup), schema_version(released)) == (1, len(MIGRATIONS))
    assert (backup / "storage/containers/results/a.txt").read_text() == "stored"
    assert "it is a backup" in refusal(backup)

    stop_background(released)
    assert alone("jobs").stderr == ""
    assert list((released / "backups").iterdir()) == [backup]


@pytest.mark.slow
def test_without_a_backup_nothing_is_migrated(released):
    (released / "backups").touch()
    with pytest.raises(NoServerError, match="no backup could be made"):
        connect(released)
    assert schema_version(released) == 1


@pytest.mark.slow
def test_without_its_key_nothing_is_backed_up_or_migrated(released):
    (released / "key").unlink()
    with pytest.raises(NoServerError, match=r"no backup could be made: the account's key, .* is missing"):
        connect(released)
    assert (schema_version(released), (released / "key").exists()) == (1, False)


@pytest.mark.slow
def test_an_agent_that_an_earlier_release_kept_is_not_disturbed_and_nothing_is_migrated(alone, released):
    home = Home(released / "machine")
    with (
        home.lock() as lock,
        home.listen() as listener,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[lock]) as agent,
    ):
        home.pid_file.write_text(f"{agent.pid}\n")
        for result in (alone("jobs"), alone("serve", "--port", "0")):
            assert result.returncode == 1
            assert f"left its agent running on {released}, as process {agent.pid}" in result.stderr
        assert (schema_version(released), (released / "backups").exists()) == (1, False)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert alone("jobs").returncode == 0
    assert schema_version(released) == len(MIGRATIONS)


@pytest.mark.slow
def test_a_backup_has_the_logs_and_a_retry_there_resumes_from_the_stored_outputs(alone, tmp_path):
    script = "echo step >> ckpt; wc -l < ckpt; test $(wc -l < ckpt) = 2"
    assert alone("run", "--name", "train", "--output", "ckpt", "--", "sh", "-c", script).stdout == b"1\n"
    assert alone("backup", "copy").returncode == 0
    with ServerProcess(tmp_path / "copy"):
        assert alone("logs", "train", "--data", "copy").stdout == b"1\n"
        assert alone("retry", "train", "--data", "copy").returncode == 0
        result = alone("attach", "train", "--data", "copy")
    assert (result.returncode, result.stdout) == (0, b"1\n2\n"), result.stderr
    assert alone("wait", "train").returncode == 1
