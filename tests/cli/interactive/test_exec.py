"""`batchyard exec`, on a real terminal and on pipes."""

import os
import signal
import subprocess

import pytest

from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.terminals import Screen
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

SHELL = ("env", "PS1=ready> ", "HISTFILE=/dev/null", "bash", "--norc")


@pytest.fixture
def job(yard, latch):
    task = {"id": "work", "environmentSettings": [{"name": "COLOUR", "value": "teal"}]} | yard.shell(latch.script)
    job = yard.job(task)
    yard.await_counts(job, running=1)
    return job


def test_a_shell_is_in_the_task_and_leaves_it_running(cli, api, job):
    screen = Screen(cli.start, "exec", job, "--", *SHELL, size=(31, 97))
    screen.expect("ready> ")
    screen.type("echo $COLOUR $(stty size) $PWD; sh -c 'echo up$((1+1)); exec sleep 600'\r")
    screen.expect(rf"teal 31 97 \S+/{job}/job-1/work/wd\r\n")
    screen.expect("up2")
    screen.type("\x03")
    screen.expect("ready> ")
    screen.type("exit\r")
    assert screen.finish() == 130
    assert api.get(f"/jobs/{job}/tasks/work")["state"] == "running"


def test_ctrl_c_reaches_a_command_that_does_not_claim_the_terminal_itself_as_bash_does(cli, job):
    script = "echo up$((1+1)) >/dev/tty; exec sleep 600"
    screen = Screen(cli.start, "exec", job, "--", "sh", "-c", script)
    screen.expect("up2")
    screen.type("\x03")
    assert screen.finish() == 130


def test_a_shell_and_what_it_left_end_with_the_task(cli, yard, job, latch):
    screen = Screen(cli.start, "exec", job, "work", "--", *SHELL)
    screen.expect("ready> ")
    screen.type("nohup sleep 600 >/dev/null 2>&1 & echo =$$=$!=\r")
    pids = screen.expect(r"=(\d+)=(\d+)=").groups()
    latch.open()
    assert screen.finish() == 129
    assert "The task has ended" in screen.shown
    yard.await_counts(job, succeeded=1)
    assert not any(is_alive(int(pid)) for pid in pids)


def test_a_closed_terminal_ends_the_command_and_not_the_task(cli, api, job, hang_ups):
    screen = Screen(cli.start, "exec", job, "--", "sh", "-c", "trap '' HUP; echo =$$=; exec sleep 600")
    pid = int(screen.expect(r"=(\d+)=")[1])
    screen.close()
    wait_for(lambda: not is_alive(pid))
    assert api.get(f"/jobs/{job}/tasks/work")["state"] == "running"


def test_pipes_carry_more_than_any_buffer_holds_exactly(cli, job):
    content = os.urandom(5_000_000)
    process = cli.start("exec", job, "--", "sh", "-c", "cat; echo aside >&2; exit 3", stdin=subprocess.PIPE)
    stdout, stderr = process.communicate(content, timeout=60)
    assert (process.returncode, stderr, stdout == content) == (3, b"aside\n", True)


def test_a_closed_input_is_an_empty_one(cli, job):
    result = cli.finish(cli.start("exec", job, "--", "wc", "-c", preexec_fn=lambda: os.close(0)))
    assert (result.returncode, result.stdout) == (0, b"0\n"), result.stderr


def test_a_reader_that_leaves_ends_the_command(cli, job):
    process = cli.start("exec", job, "--", "sh", "-c", "echo $$; exec yes")
    pid = int(process.stdout.readline())
    process.stdout.close()
    assert process.wait(30) == 128 + signal.SIGPIPE
    wait_for(lambda: not is_alive(pid))


def test_a_member_is_chosen_by_name(cli, yard, latch):
    gang = {"id": "gang", "gang": {"roles": [{"name": "worker", "numTasks": 2}]}} | yard.shell(latch.script)
    job = yard.job(gang, pool=yard.pool(taskSlotsPerNode=2))
    yard.await_counts(job, running=1)
    assert cli("exec", job, "--member", "worker:1", "--", "pwd").stdout.endswith(b"/gang/1/wd\n")
    assert "a rank below 2" in cli("exec", job, "--member", "2", "--", "pwd").stderr


def test_what_cannot_be_entered_is_named(cli, yard, latch):
    job = yard.job(*((name, latch.script) for name in "abc"), pool=yard.pool(taskSlotsPerNode=2))
    yard.await_counts(job, running=2)
    for arguments, status, words in (
        ([job, "--", "true"], 2, "name one: a, b"),
        ([job, "c", "--", "true"], 1, "Task c is active"),
        ([job, "a", "--", "no-such-program"], 127, "not on the task's PATH"),
        ([job, "a"], 2, "after --"),
    ):
        result = cli("exec", *arguments)
        assert (result.returncode, words in result.stderr) == (status, True), result.stderr


def test_a_terminal_outlasts_the_death_of_the_server(alone):
    with ServerProcess(alone.data) as server:
        job = alone("run", "--detach", "--", "sleep", "600").stdout.decode().strip()
        wait_for(lambda: alone("exec", job, "--", "true").returncode == 0)
        screen = Screen(alone.start, "exec", job, "--", "sh", "-c", "echo up; read x; echo got $x")
        screen.expect("up")
        server.kill()
        screen.expect("Waiting for the terminal")
        assert not screen.is_raw
        screen.type("this\r")
        server.start()
        assert screen.finish() == 0
        assert (screen.shown.count("up\r"), screen.shown.count("got this")) == (1, 1)
