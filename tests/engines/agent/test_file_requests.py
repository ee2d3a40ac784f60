"""File requests by way of a real agent. tests/agent/requests/test_browse.py has their rules."""

import os

from batchyard.model.protocol.file_requests import LARGEST_READ, DeleteFile, ListFiles, Place, ReadFile
from tests.engines.harness import NODE, TASK

PLACE = Place(node_id=NODE, directory=TASK)


def test_output_can_be_read_while_the_task_runs(machine):
    machine.launch("echo so far; echo $$ >pids; sleep 600")
    machine.pids(1)
    assert machine.ask(ReadFile(place=PLACE, path="stdout.txt", offset=3, length=99)).data == b"far\n"


def test_a_large_read_arrives_whole_up_to_the_limit(machine):
    machine.run(["true"])
    content = os.urandom(LARGEST_READ + 10)
    (machine.wd / "big").write_bytes(content)
    assert machine.ask(ReadFile(place=PLACE, path="wd/big", offset=0, length=2**40)).data == content[:LARGEST_READ]


def test_names_that_are_not_text_cross_the_socket(machine):
    machine.run(r"touch $(printf 'a\377')")
    (entry,) = machine.ask(ListFiles(place=PLACE, recursive=True, limit=9, prefix="wd/")).entries
    assert entry.name == "wd/a%FF"


def test_what_a_task_locked_is_denied_but_can_be_listed_and_deleted(unprivileged_machine):
    machine = unprivileged_machine
    machine.run("mkdir shut; touch shut/in secret; chmod 0 shut secret")
    assert machine.ask(ReadFile(place=PLACE, path="wd/secret", offset=0, length=1)).error == "FileAccessDenied"
    listing = machine.ask(ListFiles(place=PLACE, recursive=True, limit=9, prefix="wd/"))
    assert [entry.name for entry in listing.entries] == ["wd/secret", "wd/shut"]
    assert machine.ask(DeleteFile(place=PLACE, path="wd/shut", recursive=True)).error is None
