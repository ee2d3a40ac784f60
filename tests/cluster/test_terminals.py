"""Terminals on other machines."""

from batchyard.client.discovery import to_variables
from tests.cli.conftest import Command
from tests.support.terminals import Screen


def test_both_commands_reach_a_task_on_another_machine(cluster, tmp_path):
    command = Command(tmp_path)
    command.environment |= to_variables(cluster.server.credentials)
    script = "echo on $(hostname) $(stty size); read x; seq 50000; exit $x"
    screen = Screen(command.start, "run", "-i", "--name", "typed", "--no-files", "--", "sh", "-c", script)
    host = screen.expect(r"on (\S+) 24 100")[1]
    assert host in cluster.hosts
    assert command("exec", "typed", "--", "hostname").stdout == f"{host}\n".encode()
    screen.type("7\r")
    assert screen.finish() == 7
    assert [int(word) for word in screen.shown.split("\r\n") if word.isdigit()] == [7, *range(1, 50001)]
