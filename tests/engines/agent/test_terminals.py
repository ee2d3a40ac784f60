"""Terminals by way of a real agent: repeated questions, flow control and the lease."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from batchyard.model.protocol.terminals import CloseTerminal, OpenTerminal, ReadTerminal, WriteTerminal
from batchyard.model.specs.terminals import TerminalSettings, Window
from tests.engines.harness import NODE, TASK
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

PIPES = TerminalSettings()
PTY = TerminalSettings(window=Window(rows=24, columns=80))
ENDLESS = "echo $$ >pids; exec sleep 600"


def opening(script=None, settings=PIPES, name="t"):
    arguments = ("sh", "-c", script) if script else ()
    return OpenTerminal(terminal=name, node_id=NODE, directory=TASK, arguments=arguments, settings=settings)


def read(machine, offset=0):
    return machine.ask(ReadTerminal(terminal="t", stdout=offset, stderr=0))


def read_all(machine):
    data = b""
    while not (output := read(machine, len(data)).output).has_ended:
        data += output.stdout
    return data + output.stdout, output.exit_code


@pytest.fixture
def task(machine):
    order = machine.launch(ENDLESS)
    machine.pids(1)
    return order


def test_repeated_questions_lose_and_double_nothing(machine, task):
    for _ in range(2):
        assert machine.ask(opening("echo once >>starts; cat")).error is None
    for offset, data, taken in ((0, b"abc", 3), (0, b"abc", 3), (1, b"bcde", 5), (0, b"a", 5)):
        assert machine.ask(WriteTerminal(terminal="t", offset=offset, data=data)).taken == taken
    assert machine.ask(WriteTerminal(terminal="t", offset=6, data=b"g")).error == "InvalidRange"
    machine.ask(WriteTerminal(terminal="t", offset=5, is_last=True))
    wait_for(lambda: read(machine).output.has_ended)
    assert [read(machine, offset).output.stdout for offset in (0, 0, 2, 2)] == [b"abcde", b"abcde", b"cde", b"cde"]
    assert [read(machine, offset).error for offset in (1, 6)] == ["InvalidRange"] * 2
    assert (machine.wd / "starts").read_text() == "once\n"


def test_a_command_waits_for_a_slow_reader(machine, task):
    machine.ask(opening("head -c 3000000 /dev/zero; touch written"))
    wait_for(lambda: len(read(machine).output.stdout) >= 256 * 1024)
    assert not (machine.wd / "written").exists()
    assert read_all(machine) == (bytes(3_000_000), 0)


def test_a_closed_terminal_leaves_no_descriptor(machine, task):
    def use(settings):
        machine.ask(opening("echo hi", settings))
        assert read_all(machine)[1] == 0
        machine.ask(CloseTerminal(terminal="t"))
        assert read(machine).error == "TerminalNotFound"

    def held():
        links = []
        for path in Path(f"/proc/{machine.agent_pid()}/fd").iterdir():
            with suppress(FileNotFoundError):
                links.append(os.readlink(path))
        return {link for link in links if link.startswith(("pipe:", "/dev/pt"))}

    before = held()
    use(PTY)
    use(PIPES)
    assert held() <= before


def test_a_launch_has_its_terminal_for_one_client_and_logs_it(machine):
    order = machine.launch("echo $$ >pids; read x </dev/tty; echo got $x; exit 4", terminal=PTY)
    machine.pids(1)
    assert machine.ask(opening()).error is None
    assert machine.ask(opening(name="other")).error == "OperationInvalidForCurrentState"
    machine.ask(WriteTerminal(terminal="t", offset=0, data=b"it\r"))
    assert machine.result(order).exit_code == 4
    assert read_all(machine) == (b"it\r\ngot it\r\n", 4)
    assert machine.output() == "it\ngot it\n"


@pytest.mark.slow
def test_a_launch_that_nobody_attends_fails_and_is_not_taken_for_interrupted(machine):
    result = machine.run(ENDLESS, terminal=TerminalSettings(window=PTY.window, lease_seconds=1))
    assert (result.failure.code, result.stopped) == ("TerminalClosed", False)


@pytest.mark.slow
def test_a_command_whose_client_is_silent_is_hung_up(machine, task):
    machine.ask(opening("echo $$ >>pids; exec sleep 600", TerminalSettings(lease_seconds=2)))
    own, other = machine.pids(2)
    wait_for(lambda: not is_alive(other))
    assert (read(machine).error, is_alive(own)) == ("TerminalNotFound", True)


def test_a_launch_that_has_ended_cannot_be_entered(machine):
    machine.run(["true"])
    assert machine.ask(opening("true")).error == "TaskHasNoProcess"
