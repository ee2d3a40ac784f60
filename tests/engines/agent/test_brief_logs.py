"""The logs of prefetched launches, which get no links unless they last or are long."""

import os
import signal
from types import SimpleNamespace

import pytest

from batchyard.agent.files.brief_logs import LARGEST_COPY, find_again
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal, LogOpened
from batchyard.model.protocol.file_requests import FetchLogs
from batchyard.model.protocol.log_shipping import Chunk, Receipt
from batchyard.model.protocol.messages import LogName, Prefetch
from tests.engines.harness import TASK
from tests.support.waiting import wait_for


def prefetch(machine, script):
    """Returns its order."""
    first = machine.launch_order(["true"], directory="workitems/first", prefetch_key=1)
    launch = machine.launch_order(script, prefetch_key=1, log=LogName(1, 2, 1, ""))
    machine.send(first, Prefetch(prefetch_key=1, launch=launch))
    return launch.order


def fetch(machine, *receipts):
    """Each log's order, whether it has ended, and its output by stream."""
    updates = machine.ask(FetchLogs(receipts=receipts, pause=None)).logs.updates
    return [(each.order, each.ended, {chunk.stream: chunk.data for chunk in each.chunks}) for each in updates]


def links(machine):
    return len(os.listdir(machine.directory / "spool"))


def replace_agent(machine):
    hellos = len(machine.hellos)
    os.kill(machine.agent_pid(), signal.SIGKILL)
    wait_for(lambda: len(machine.hellos) > hellos)


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, LARGEST_COPY, LARGEST_COPY + 1])
def test_output_outlives_its_directory_and_its_agent_until_the_server_has_it(machine, size):
    order = prefetch(machine, f"printf '%{size}s' ''; printf '%{min(size, 1)}s' '' >>../stderr.txt")
    machine.result(order)
    machine.carry_out(machine.clear_order("workitems", remove=True))
    replace_agent(machine)
    assert fetch(machine) == [(order, True, {1: b" " * size, 2: b" "} if size else {})]

    assert fetch(machine, Receipt(order, (size, min(size, 1)), ended=True)) == []
    machine.boot()
    assert (links(machine), Journal(machine.directory / "journal").logs) == (0, {})


def test_short_tasks_that_print_a_line_need_no_links(machine):
    # On a busy machine any one of them may last long enough.
    def needs_none():
        before = links(machine)
        machine.result(prefetch(machine, ["echo", "line"]))
        return links(machine) == before

    wait_for(needs_none)
    assert fetch(machine)[-1][1:] == (True, {1: b"line\n"})


@pytest.mark.slow
def test_output_is_found_when_the_agent_dies_in_a_launchs_first_moment(machine):
    order = prefetch(machine, f"trap '' TERM; kill -9 {machine.agent_pid()}; echo out; echo err >&2")
    wait_for(lambda: len(machine.hellos) > 1)
    assert fetch(machine) == [(order, True, {1: b"out\n", 2: b"err\n"})]


def test_a_launch_that_lasts_is_linked_and_followed(machine):
    order = prefetch(machine, "echo early; exec sleep 600")
    wait_for(lambda: links(machine) == 2)
    wait_for(lambda: fetch(machine) == [(order, False, {1: b"early\n"})])


def test_a_routine_look_passes_over_a_running_launch_and_its_end_needs_no_link(tmp_path):
    trash = Trash(tmp_path / "trash")
    spool = Spool(tmp_path / "spool", trash, Nodes(tmp_path / "nodes", trash), Journal(tmp_path / "journal"))
    launch = SimpleNamespace(order=1, log=LogName(1, 2, 1, ""), node_id="n", directory=TASK)
    with (tmp_path / "out").open("a+b", buffering=0) as stdout, (tmp_path / "err").open("a+b") as stderr:
        spool.open(launch, stdout.fileno(), stderr.fileno(), is_brief=True)
        stdout.write(b"line\n")
    assert spool.take(lambda _: True).updates == ()
    spool.finish(1)
    (update,) = spool.take(lambda _: False).updates
    assert (update.chunks, update.ended) == ((Chunk(1, 0, b"line\n"),), True)
    assert os.listdir(tmp_path / "spool") == []


def test_another_file_in_the_place_of_a_stream_is_not_taken_for_it(tmp_path):
    nodes, task = Nodes(tmp_path / "nodes", Trash(tmp_path / "trash")), tmp_path / "nodes/n" / TASK
    task.mkdir(parents=True)
    for name in ("stdout.txt", "stderr.txt", "other"):
        (task / name).touch()
    files = tuple(((task / name).stat().st_ino, os.geteuid()) for name in ("stdout.txt", "stderr.txt"))
    opened = LogOpened(order=1, name=LogName(1, 2, 1, ""), node_id="n", directory=TASK, files=files)
    (task / "other").replace(task / "stdout.txt")
    assert [stream for stream, _ in find_again(nodes, opened)] == [2]


@pytest.mark.parametrize("stored", [0, 7])
def test_a_stream_that_was_deleted_and_died_with_its_agent_says_so_after_what_is_stored(tmp_path, stored):
    trash, journal = Trash(tmp_path / "trash"), Journal(tmp_path / "journal")
    name = LogName(1, 2, 1, "")
    journal.record(LogOpened(order=1, name=name, node_id="n", directory=TASK, files=((1, 0), (2, 0))))
    spool = Spool(tmp_path / "spool", trash, Nodes(tmp_path / "nodes", trash), journal)
    (question,) = spool.take(lambda _: False).updates
    assert (question.chunks, question.ended) == ((), False)
    spool.acknowledge([Receipt(1, (stored, 0))])
    chunks = [chunk for update in spool.take(lambda _: False).updates for chunk in update.chunks]
    found = [(chunk.stream, chunk.offset, b"incomplete" in chunk.data) for chunk in chunks]
    assert found == [(1, stored, True), (2, 0, True)]
