"""Probe."""

import os

import pytest

from batchyard.model.protocol.messages import Probe, Stop
from batchyard.model.records import LastOutput
from batchyard.model.times import SECOND
from tests.engines.harness import NODE, TASK

STAY = "echo $$ >pids; exec sleep 600"


def probe(machine, *directories):
    return machine.carry_out(Probe(order=machine.next_order(), node_id=NODE, directories=list(directories)))


def test_the_last_line_is_found_in_whatever_was_written(machine):
    lines = {
        b"one\ntwo\n\n  \n": "two",
        b"start\n 10%\r 20%\r": " 20%",
        b"dos\r\nunfinished": "unfinished",
        b"bad \xff \xc3\xa9\n": "bad \ufffd \xe9",
        b"x" * 100_000 + b"end\n": f"...{'x' * 194}end",
    }
    for number, data in enumerate(lines):
        (machine.root / str(number)).mkdir(parents=True)
        (machine.root / str(number) / "stdout.txt").write_bytes(data)
    outputs = probe(machine, *map(str, range(len(lines)))).outputs
    assert [output.line for output in outputs] == list(lines.values())


@pytest.mark.parametrize("later", ["stdout", "stderr"])
def test_the_file_that_was_written_later_counts(machine, later):
    machine.run("echo stdout; echo stderr >&2")
    # The task cannot set these times, as its shim may copy the output to the files afterwards.
    for stream in ("stdout", "stderr"):
        time = 2000 if stream == later else 1000
        os.utime(machine.root / TASK / f"{stream}.txt", (time, time))
    assert probe(machine, TASK).outputs == (LastOutput(time=2000 * SECOND, line=later),)


@pytest.mark.parametrize(
    "script",
    [
        "true",
        "echo gone; rm ../stdout.txt",
        "rm ../stdout.txt; mkfifo ../stdout.txt",
        "echo elsewhere >other; ln -sf wd/other ../stdout.txt",
    ],
    ids=["silent", "missing", "fifo", "link"],
)
def test_without_output_the_time_is_the_launchs_start(machine, script):
    order = machine.launch(f"{script}; {STAY}")
    machine.pids(1)
    result = probe(machine, TASK, "absent")
    machine.send(Stop(order=order))
    assert result.outputs == (LastOutput(time=machine.result(order).start_time), LastOutput(time=result.end_time))


def test_a_linked_directory_is_not_followed(machine):
    machine.run("echo words")
    (machine.root / "link").symlink_to(TASK)
    assert [output.line for output in probe(machine, TASK, "link").outputs] == ["words", ""]
