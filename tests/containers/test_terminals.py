"""`run -i` and `exec` in a container, under a task user."""

import subprocess

import pytest

from tests.cli.conftest import Command
from tests.containers.podman import IMAGE
from tests.support.terminals import Screen
from tests.support.waiting import wait_for


@pytest.fixture
def cli(tmp_path, server):
    command = Command(tmp_path)
    command.environment |= server.environment | {"TERM": "vt100"}
    yield command
    for process in command.processes:
        with process:
            process.kill()


def test_both_commands_give_a_terminal_inside_the_container(cli):
    flags = ["--name", "inside", "--no-files", "--image", IMAGE, "--env", "PS1=ready> "]
    own = Screen(cli.start, "run", "-i", *flags, "--", "sh", size=(31, 97))
    own.expect("ready> ")
    own.resize(40, 120)
    own.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo $TERM $(id -u) $(hostname) .\r")
    host = own.expect(r"vt100 65534 (\w+) \.")[1]

    piped = cli.start("exec", "inside", "--", "sh", "-c", "cat; hostname; id -u >&2; exit 3", stdin=subprocess.PIPE)
    assert (*piped.communicate(b"in ", timeout=60), piped.returncode) == (f"in {host}\n".encode(), b"65534\n", 3)

    closed = Screen(cli.start, "exec", "inside", "--", "sh", "-c", "trap '' HUP; echo up; exec sleep 654")
    closed.expect("up")
    closed.close()
    wait_for(
        lambda: b"ps -o" in (shown := cli("exec", "inside", "--", "ps", "-o", "args").stdout) and b"654" not in shown
    )

    beside = Screen(cli.start, "exec", "inside", "--", "sh")
    beside.expect("ready> ")
    own.type("exit 5\r")
    assert own.finish() == 5
    assert beside.finish() > 0


@pytest.mark.parametrize("flags", [["--image", IMAGE], []], ids=["container", "host"])
def test_a_task_user_can_open_its_streams_by_name(cli, flags):
    screen = Screen(cli.start, "run", "-i", "--no-files", *flags, "--", "sh", "-c", "id -u >$(tty)")
    assert (screen.finish(), "65534" in screen.shown) == (0, True), screen.shown
