"""`batchyard run` when its user, its server or its reader does something untoward."""

import dataclasses
import fcntl
import json
import os
import pty
import shlex
import signal
import termios
from contextlib import suppress

import pytest

from batchyard.cli.errors import CommandError
from batchyard.cli.follow.follower import Follower
from batchyard.cli.jobfile import plan
from batchyard.cli.run.flags import Request
from batchyard.cli.run.runner import run
from batchyard.cli.signals import Interrupted
from batchyard.client.errors import RefusedError, UnreachableError
from batchyard.client.http import Client
from batchyard.model.specs.tasks import TaskSpec
from tests.support.waiting import until_exists, wait_for

pytestmark = pytest.mark.slow


def endless_job(release):
    return {
        "job": {"jobPreparationTask": {"commandLine": "true"}, "jobReleaseTask": {"commandLine": f"sh -c '{release}'"}},
        "tasks": [{"commandLine": "sh -c 'echo $$; exec sleep 600'"}],
    }


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("setting", ["alone", "cli"])
def test_a_signal_terminates_the_job_and_release_still_runs(request, setting, number, tmp_path):
    command = request.getfixturevalue(setting)
    process = command.start_job(**endless_job(f"touch {tmp_path}/released"))
    task = int(process.stdout.readline())
    # A terminal signals the whole group.
    os.killpg(process.pid, number)
    assert command.finish(process).returncode == 128 + number
    assert (tmp_path / "released").exists()
    assert not os.path.exists(f"/proc/{task}")


def test_a_closed_terminal_leaves_the_job_running(cli, unique_id, latch, hang_ups):
    job = unique_id()
    process = cli.start("run", "--name", job, "--", "sh", "-c", f"echo up; {latch.script}; echo on")
    assert process.stdout.readline() == b"up\n"
    os.killpg(process.pid, signal.SIGHUP)
    result = cli.finish(process)
    assert (result.returncode, f"batchyard attach {job}" in result.stderr) == (129, True)
    latch.open()
    result = cli("attach", job)
    assert (result.returncode, result.stdout) == (0, b"up\non\n")


def test_a_job_outlives_a_real_terminal_and_so_does_the_server_that_it_started(alone, latch, hang_ups):
    ours, theirs = pty.openpty()
    arguments = ["run", "--name", "left", "--", "sh", "-c", f"echo up; {latch.script}; echo on"]
    process = alone.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, preexec_fn=take_terminal)
    os.close(theirs)
    with open(ours, "rb") as screen:
        assert any(line.endswith(b"up\r\n") for line in screen)
    assert process.wait(30) == 129
    latch.open()
    result = alone("attach", "left")
    assert (result.returncode, result.stdout) == (0, b"up\non\n")


def test_a_hang_up_inside_a_finalizer_still_leaves_the_job(server, cli, unique_id, latch, monkeypatch, hang_ups):
    def hang_up_unnoticed(_follower, _seconds):
        waits.append(None)
        assert len(waits) == 1
        with suppress(Interrupted):
            signal.raise_signal(signal.SIGHUP)

    job, waits = unique_id(), []
    monkeypatch.setattr(Follower, "wait", hang_up_unnoticed)
    task = {"commandLine": shlex.join(["sh", "-c", latch.script])}
    held = plan.from_content({"job": {"id": job}, "tasks": [task]}, cli.directory)
    assert run(Request(plan=held), server.data, detach=False) == 129
    latch.open()
    assert cli("wait", job).returncode == 0


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


@pytest.fixture
def signalled_while_submitting(server, tmp_path, monkeypatch, unique_id, hang_ups):
    """Runs a job of 250 tasks in this process, with a signal just before its first tasks are added."""

    def run_with(number):
        job, request, signals = unique_id(), Client.request, [number]

        def signalling(client, method, path, **options):
            if path.endswith("/addtaskcollection") and signals:
                signal.raise_signal(signals.pop())
            return request(client, method, path, **options)

        monkeypatch.setattr(Client, "request", signalling)
        sweep = plan.from_content({"job": {"id": job}, "tasks": [{"commandLine": "true"}] * 250}, tmp_path)
        assert run(Request(plan=sweep), server.data, detach=False) == 128 + number
        return job

    return run_with


def test_a_terminal_that_closes_during_the_submission_leaves_the_job_whole(signalled_while_submitting, cli):
    result = cli("wait", signalled_while_submitting(signal.SIGHUP))
    assert (result.returncode, b"250 succeeded" in result.stdout) == (0, True)


def test_ctrl_c_during_the_submission_leaves_a_job_that_cannot_pass_for_whole(signalled_while_submitting, cli):
    result = cli("retry", signalled_while_submitting(signal.SIGINT))
    assert (result.returncode, "150 of its 250 tasks never reached" in result.stderr) == (1, True)


def test_the_first_ctrl_c_lets_a_task_save_and_the_second_kills_it_and_deletes_nothing(cli, unique_id, tmp_path):
    job = unique_id()
    script = "trap 'echo w > ckpt; echo saved' TERM; echo $$; while :; do sleep .05; done"
    process = cli.start("run", "--name", job, "--grace", "1h", "--output", "ckpt", "--", "sh", "-c", script)
    task = int(process.stdout.readline())
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == b"saved\n"
    assert os.path.exists(f"/proc/{task}")
    process.send_signal(signal.SIGINT)
    result = cli.finish(process)
    assert (result.returncode, f"batchyard attach {job}" in result.stderr) == (130, True)
    cli("attach", job)
    assert not os.path.exists(f"/proc/{task}")
    assert (tmp_path / "outputs" / job / "1" / "ckpt").read_text() == "w\n"


def test_a_run_that_gives_up_on_its_server_leaves_the_job_alone(
    own_server, own_yard, tmp_path, latch, monkeypatch, capfd
):
    def lose_the_server(_follower):
        raise UnreachableError("no server answers")

    monkeypatch.setattr(Follower, "poll", lose_the_server)
    held = plan.from_content({"job": {"id": "held"}, "tasks": [own_yard.shell(latch.script)]}, tmp_path)
    with pytest.raises(UnreachableError):
        run(Request(plan=held), own_server.data, detach=False)
    assert "batchyard attach held" in capfd.readouterr().err
    latch.open()
    own_yard.await_counts("held", succeeded=1)


def test_a_run_whose_server_is_stopped_says_so_and_goes_on_after_a_retry(alone, latch):
    process = alone.start("run", "--name", "held", "--", "sh", "-c", f"echo began; {latch.script}")
    process.stdout.readline()
    alone("stop")
    assert b"stopped with `batchyard stop`" in next(line for line in process.stderr if b"Waiting for the" in line)
    latch.open()
    alone("retry", "held")
    assert alone.finish(process).returncode == 0


def test_a_second_ctrl_c_stops_the_wait_for_release(cli, tmp_path):
    process = cli.start_job(**endless_job(f"touch {tmp_path}/releasing; {until_exists(tmp_path / 'go')}"))
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    wait_for((tmp_path / "releasing").exists)
    process.send_signal(signal.SIGINT)
    result = cli.finish(process)
    (tmp_path / "go").touch()
    assert result.returncode == 130
    assert "Stopped waiting" in result.stderr


def test_a_run_outlasts_a_crash_of_the_server(alone, own_server, tmp_path):
    script = f"echo before; {until_exists(tmp_path / 'go')}; echo after; exit 3"
    process = alone.start("run", "--data", own_server.data, "--", "sh", "-c", script)
    assert process.stdout.readline() == b"before\n"
    own_server.kill()
    assert any(line.startswith(b"Waiting ") for line in process.stderr)
    (tmp_path / "go").touch()
    own_server.start()
    result = alone.finish(process)
    assert (result.returncode, result.stdout) == (3, b"after\n")


def test_a_task_that_a_restart_requeues_is_followed_again(alone, own_server, tmp_path):
    script = f"[ -e {tmp_path}/tried ] && exec echo again; touch {tmp_path}/tried; echo first; exec sleep 600"
    process = alone.start("run", "--data", own_server.data, "--", "sh", "-c", script)
    assert process.stdout.readline() == b"first\n"
    own_server.stop()
    own_server.start()
    result = alone.finish(process)
    assert (result.returncode, result.stdout) == (0, b"again\n")


def test_a_job_that_someone_deletes_ends_the_run_with_an_error(cli, api, unique_id):
    job = unique_id()
    process = cli.start_job(job={"id": job}, tasks=[{"commandLine": "sh -c 'echo up; exec sleep 600'"}])
    process.stdout.readline()
    api.request("DELETE", f"/jobs/{job}")
    result = cli.finish(process)
    assert result.returncode == 1
    assert "job does not exist" in result.stderr


def test_a_job_runs_to_its_end_after_its_reader_has_gone(cli):
    reader, writer = os.pipe()
    os.close(reader)
    process = cli.start("run", "--", "seq", "100000", stdout=writer)
    os.close(writer)
    result = cli.finish(process)
    assert result.returncode == 0
    assert "1 of 1 task succeeded" in result.stderr


def test_output_that_cannot_be_stored_fails_the_run(cli):
    with open("/dev/full", "wb") as full:
        result = cli.finish(cli.start("run", "--", "echo", "hi", stdout=full))
    assert result.returncode == 1
    assert "could not be written" in result.stderr


def test_a_submission_that_fails_midway_ends_the_job_and_deletes_its_pool(server, tmp_path, api, unique_id):
    job = unique_id()
    tasks = [{"commandLine": "sleep 600"}] * 101
    (tmp_path / "job.json").write_text(
        json.dumps({"pool": {"taskSlotsPerNode": 2}, "job": {"id": job}, "tasks": tasks})
    )
    sound = plan.from_file(tmp_path / "job.json")
    # The second request has a task that only the server finds fault with.
    faulty = dataclasses.replace(sound, tasks=(*sound.tasks, TaskSpec(id="bad id", command_line="true")))
    with pytest.raises((CommandError, RefusedError), match="an id is"):
        run(Request(plan=faulty), server.data, detach=False)
    wait_for(lambda: api.get(f"/jobs/{job}")["state"] == "completed")
    ended = api.get(f"/jobs/{job}")
    wait_for(lambda: ended["executionInfo"]["poolId"] not in {pool["id"] for pool in api.items("/pools")})


def test_a_job_that_someone_disables_is_waited_for(cli, api, unique_id, tmp_path):
    job = unique_id()
    script = f"sh -c 'echo started; {until_exists(tmp_path / 'go')}'"
    process = cli.start_job(job={"id": job}, tasks=[{"commandLine": script}])
    assert process.stdout.readline() == b"started\n"
    api.request("POST", f"/jobs/{job}/disable", body={"disableTasks": "requeue"})
    assert any(line.startswith(b"Someone has paused") for line in process.stderr)
    (tmp_path / "go").touch()
    api.request("POST", f"/jobs/{job}/enable")
    assert cli.finish(process).returncode == 0
