"""What a gang's members need of a launch: tools, a second command in one directory, and grace."""

import time

import pytest

from batchyard import __version__
from batchyard.model.protocol.messages import GRACE_SECONDS, Stop
from batchyard.model.times import HOUR, SECOND
from tests.engines.harness import TASK
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

STUBBORN = "trap 'touch warned' TERM; echo $$ >pids; while :; do sleep 0.02; done"


def test_the_batchyard_command_works_whatever_the_tasks_python_settings(machine):
    script = "echo 'raise SystemExit(9)' >click.py; batchyard --version"
    environment = {"PYTHONPATH": ".", "PYTHONHOME": "/nowhere"}
    assert machine.run(script, needs_tools=True, environment=environment).exit_code == 0
    assert machine.output() == f"batchyard {__version__}\n"
    machine.run("echo $PATH")
    assert "tools" not in machine.output().rpartition("/")[2]


def test_the_tools_come_last_and_are_mended(machine):
    machine.run('echo broken >"$(command -v batchyard)"; echo $PATH', needs_tools=True)
    assert machine.output().endswith(f":{machine.directory}/tools\n")
    assert machine.run(["batchyard", "--version"], needs_tools=True).exit_code == 0


def test_a_launch_that_resumes_keeps_files_output_and_lingering_processes(machine):
    machine.run("echo one; echo uno >&2; sleep 600 & echo $! >pids", may_linger=True)
    assert machine.run("echo two; echo dos >&2; test -e pids", resumes=True).exit_code == 0
    assert machine.output() == "one\ntwo\n"
    assert (machine.root / TASK / "stderr.txt").read_text() == "uno\ndos\n"
    assert is_alive(*machine.pids(1))


def test_a_launch_that_resumes_replaces_output_that_is_no_file(machine):
    machine.run("touch other; ln -sf wd/other ../stdout.txt; rm ../stderr.txt; mkfifo ../stderr.txt")
    assert machine.run("echo two; echo dos >&2; exit 1", resumes=True).stderr_tail == "dos\n"
    assert (machine.output(), (machine.wd / "other").read_text()) == ("two\n", "")


def test_the_grace_covers_descendants_after_the_command_has_gone(either_machine):
    machine = either_machine
    child = f"trap 'sleep {GRACE_SECONDS + 0.5}; touch saved; exit' TERM; echo $$ >pids; while :; do sleep 0.02; done"
    order = machine.launch(["sh", "-c", 'sh -c "$0" & wait', child], grace=HOUR)
    machine.pids(1)
    machine.send(Stop(order=order, graceful=True))
    assert (machine.result(order).exit_code, machine.result(order).stopped) == (143, True)
    assert (machine.wd / "saved").exists()


@pytest.mark.slow
def test_the_grace_runs_out(machine):
    order = machine.launch(STUBBORN, grace=3 * SECOND)
    machine.pids(1)
    asked = time.monotonic()
    machine.send(Stop(order=order, graceful=True))
    assert machine.result(order).exit_code == 137
    assert time.monotonic() - asked > 2.9


@pytest.mark.parametrize("cut", ["stop", "clear"])
def test_a_grace_can_be_shortened_but_not_lengthened(machine, cut):
    order = machine.launch(STUBBORN, grace=HOUR)
    machine.pids(1)
    graceful = Stop(order=order, graceful=True)
    machine.send(graceful)
    wait_for((machine.wd / "warned").exists)
    machine.send(Stop(order=order) if cut == "stop" else machine.clear_order(TASK, remove=False), graceful)
    assert machine.result(order).exit_code == 137
