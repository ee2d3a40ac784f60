"""Warnings before the time limit, signals on request, and stops."""

import math
import os
import re
import select
import signal
import sys

import pytest

from batchyard.slurm.record import JobRecord
from batchyard.slurm.wrapper import signals
from batchyard.slurm.wrapper.script import warning_delay

pytestmark = pytest.mark.slow

# The shell and its child both report SIGUSR1, and end at SIGUSR2.
LISTENER = """
listen() { trap "echo $1" USR1; trap exit USR2; echo ready; while :; do sleep 0.01 & wait $!; done; }
listen child 2>/dev/null &
listen shell 2>/dev/null
"""


@pytest.fixture
def open_step(node, monkeypatch):
    monkeypatch.setenv("AZ_BATCH_TASK_DIR", str(node.task))
    opened = []

    def open_step():
        opened.append(signals.open_step())
        return opened[-1]

    yield open_step
    for _, pipe in opened:
        os.close(pipe)


def heard(pipe, seconds=0):
    return list(os.read(pipe, 100)) if select.select([pipe], [], [], seconds)[0] else []


@pytest.mark.parametrize(
    ("target", "processes", "reaches_steps"),
    [("batch", ["shell"], False), ("steps", [], True), ("full", ["child", "shell"], True)],
)
def test_a_signal_reaches_its_target_alone(node, open_step, target, processes, reaches_steps):
    process = node.start(LISTENER.replace("listen shell", "trap wait EXIT; listen shell"))
    assert [process.stdout.readline(), process.stdout.readline()] == ["ready\n"] * 2
    os.close(signals.open_step()[1])
    (first, one), (second, other) = open_step(), open_step()
    node.send(signal.SIGUSR1, target)
    assert (first, second) == (1, 2)
    assert heard(one) == heard(other) == [signal.SIGUSR1] * reaches_steps
    node.send(signal.SIGUSR2, "full")
    assert sorted(process.stdout.read().split()) == processes


def test_a_signal_for_all_reaches_a_step_only_through_its_pipe(node):
    (node.work / "step.py").write_text(
        "import os, signal\n"
        "from batchyard.slurm.wrapper.signals import open_step\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
        "pipe = open_step()[1]\n"
        "print('ready', flush=True)\n"
        "print(*os.read(pipe, 1), *os.read(pipe, 1), len(signal.sigpending()))\n"
    )
    process = node.start(f"trap 'echo shell' USR1; {sys.executable} step.py")
    assert process.stdout.readline() == "ready\n"
    node.send(signal.SIGUSR1, "full")
    node.send(signal.SIGUSR2, "steps")
    assert process.stdout.read() == f"{signal.SIGUSR1} {signal.SIGUSR2} 0\nshell\n"


@pytest.mark.parametrize("is_attached", [False, True])
def test_the_script_is_warned_before_its_time_limit(node, is_attached):
    body = "trap 'echo warned; exit 7' USR1; while :; do sleep 0.02; done"
    result = node.run(body, time_limit=60, signal=(signal.SIGUSR1, 59, True), is_attached=is_attached)
    assert (result.returncode, result.stdout) == (7, "warned\n")


def test_a_warning_without_b_reaches_the_steps_and_spares_the_script(node, open_step):
    os.mkfifo(node.work / "gate")
    process = node.start("echo ready; cat gate", time_limit=60, signal=(signal.SIGUSR2, 58, False))
    assert process.stdout.readline() == "ready\n"
    assert heard(open_step()[1], seconds=30) == [signal.SIGUSR2]
    (node.work / "gate").write_text("alive\n")
    assert (process.stdout.read(), process.wait()) == ("alive\n", 0)


@pytest.mark.parametrize(("limit", "lead", "delay"), [(600, 90, 510), (60, 90, 30), (20, 20, 10), (None, 90, math.inf)])
def test_a_warning_never_comes_before_a_handler_could_be_set(limit, lead, delay):
    assert warning_delay(JobRecord("", "", "", "", "", time_limit=limit, signal=(10, lead, False))) == delay


@pytest.mark.parametrize(("limit", "cause"), [(600, ""), (1, " DUE TO TIME LIMIT")])
def test_a_stop_is_noted_and_the_log_has_what_is_saved_after_the_shell_has_died(node, limit, cause):
    os.mkfifo(node.work / "gate")
    process = node.start("(trap '' TERM; echo $$; cat gate) & wait", time_limit=limit)
    group = int(process.stdout.readline())
    process.terminate()
    os.killpg(group, signal.SIGTERM)
    note = process.stdout.readline()
    (node.work / "gate").write_text("saved\n")
    assert re.fullmatch(rf"slurmstepd: error: \*\*\* JOB 12 ON gpu1 CANCELLED AT [-:T\d]{{19}}{cause} \*\*\*\n", note)
    assert process.stdout.readline() == "saved\n"
