"""`batchyard run -i`, on a real terminal."""

import os
import signal
import subprocess
import sys

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.host.home import Home
from tests.support.processes import is_alive
from tests.support.terminals import Screen
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.slow

SHELL = ("env", "PS1=ready> ", "HISTFILE=/dev/null", "bash", "--norc")


def test_a_shell_has_the_window_job_control_and_the_exit_status(cli, unique_id):
    job = unique_id()
    cli.environment["TERM"] = "vt100"
    screen = Screen(cli.start, "run", "-i", "--name", job, "--", *SHELL, size=(31, 97))
    screen.expect("ready> ")
    screen.type("echo $TERM $(stty size) $PWD\r")
    screen.expect(f"vt100 31 97 {cli.directory}\r\n")
    screen.type("sh -c 'trap \"stty size\" WINCH; echo trap$((1+1)); while :; do sleep 0.05; done'\r")
    screen.expect("trap2")
    screen.resize(40, 120)
    screen.expect("40 120")
    screen.type("\x03")
    screen.expect("ready> ")
    screen.type("exit 7\r")
    assert screen.finish() == 7
    assert "batchyard retry" not in screen.shown
    assert b"vt100 31 97" in cli("logs", job).stdout
    refused = cli("retry", job)
    assert (refused.returncode, "run -i" in refused.stderr) == (1, True)


def test_breakpoint_stops_in_the_debugger(cli):
    screen = Screen(cli.start, "run", "-i", "--", sys.executable, "-c", "x = 6\nbreakpoint()\nprint('x is', x)")
    screen.expect(r"\(Pdb\) ")
    screen.type("!x *= 7\r")
    screen.expect(r"\(Pdb\) ")
    screen.type("c\r")
    screen.expect("x is 42")
    assert screen.finish() == 0


def test_it_waits_its_turn_and_keeps_what_was_typed_meanwhile(cli, yard, latch, unique_id):
    pool, job = yard.pool(), unique_id()
    yard.await_counts(yard.job(("first", latch.script), pool=pool), running=1)
    screen = Screen(cli.start, "run", "-i", "--pool", pool, "--name", job, "--", "sh", "-c", "read x; echo got $x")
    screen.expect(f"Job {job}")
    yard.await_counts(job, active=1)
    screen.type("early\r")
    latch.open()
    assert screen.finish() == 0
    assert screen.shown.count("got early") == 1


@pytest.mark.parametrize("how", ["closed", "SIGTERM"])
def test_the_job_ends_with_the_terminal_even_if_it_ignores_that(cli, api, unique_id, hang_ups, how):
    job = unique_id()
    screen = Screen(cli.start, "run", "-i", "--name", job, "--", "sh", "-c", "trap '' HUP TERM; echo =$$=; sleep 600")
    pid = int(screen.expect(r"=(\d+)=")[1])
    if how == "closed":
        screen.close()
    else:
        screen.process.send_signal(signal.SIGTERM)
        assert screen.finish() == 143
    wait_for(lambda: api.get(f"/jobs/{job}")["state"] == "completed")
    assert not is_alive(pid)


def test_an_interrupted_task_is_not_run_again_and_its_output_is_shown_once(alone):
    screen = Screen(alone.start, "run", "-i", "--", "sh", "-c", "echo >>starts; echo on$((1+1)); exec sleep 600")
    screen.expect("on2")
    os.kill(int(Home(DataDirectory(alone.data).machine).pid_file.read_text()), signal.SIGKILL)
    assert screen.finish() != 0
    assert (screen.shown.count("on2"), (alone.directory / "starts").read_text()) == (1, "\n"), screen.shown


def test_pipes_carry_input_and_each_output_once(cli):
    process = cli.start("run", "-i", "--", "sh", "-c", "cat; echo aside >&2; exit 3", stdin=subprocess.PIPE)
    stdout, stderr = process.communicate(b"a\r\n\x03\x04", timeout=60)
    assert (process.returncode, stdout, stderr.count(b"aside\n")) == (3, b"a\r\n\x03\x04", 1), stderr


def test_a_command_that_ends_at_once_or_never_starts_is_reported(cli):
    assert cli("run", "-i", "--", "echo", "hi").stdout == b"hi\n"
    screen = Screen(cli.start, "run", "-i", "--", "no-such-program")
    assert screen.finish() == 127
    assert "not on the task's PATH" in screen.shown


@pytest.mark.parametrize(
    "flags", [["--array", "1-2"], ["--gang", "2"], ["--retries", "1"], ["--memory", "50M-1G"], ["--detach"]]
)
def test_flags_for_work_that_nobody_attends_are_refused(cli, flags):
    result = cli("run", "-i", *flags, "--", "true")
    assert (result.returncode, f"-i cannot be combined with {flags[0]}" in result.stderr) == (2, True)
