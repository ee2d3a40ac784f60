"""All that a launch writes to stdout and stderr reaches their files."""

import os
import signal

import psutil
import pytest

from batchyard.model.protocol.messages import Stop
from tests.engines.harness import TASK
from tests.support.processes import is_alive, shims_of
from tests.support.waiting import until_exists, wait_for


def test_opening_a_stream_by_its_name_loses_nothing(machine):
    script = "echo a; echo b >/dev/stdout; echo c | tee /dev/stdout /dev/stderr; echo d >/dev/stderr; exit 1"
    assert machine.run(script).stderr_tail == "c\nd\n"
    assert machine.output() == "a\nb\nc\nc\n"


def test_a_flood_on_both_streams_is_whole_by_the_time_of_the_result(machine):
    result = machine.run("seq 1000000 & seq 1000000 >&2; wait")
    expected = "".join(f"{number}\n" for number in range(1, 1_000_001))
    assert {machine.output(), (machine.root / TASK / "stderr.txt").read_text()} == {expected}
    assert result.usage.write_bytes >= 2 * len(expected)


def test_part_of_a_line_is_in_the_file_while_the_task_runs(machine):
    order = machine.launch("printf half; echo $$ >pids; exec sleep 600")
    machine.pids(1)
    wait_for(lambda: machine.output() == "half")
    machine.send(Stop(order=order))
    assert machine.result(order).stopped


def test_a_process_that_lingers_can_go_on_writing(machine):
    machine.run(f"({until_exists('go')}; echo later >/dev/stdout) & echo first", may_linger=True)
    assert machine.output() == "first\n"
    machine.run("echo other", directory="workitems/other")
    (machine.wd / "go").touch()
    wait_for(lambda: machine.output() == "first\nlater\n")


def test_a_lingering_flood_does_not_hold_the_result_back(machine):
    assert machine.run("(while echo y; do :; done) & echo $! >pids", may_linger=True).exit_code == 0
    assert is_alive(*machine.pids(1))


def test_what_a_task_writes_after_its_agents_death_is_kept(machine):
    machine.launch("trap 'seq 100000; exit' TERM; echo 0; echo $$ >pids; sleep 600 & wait")
    machine.pids(1)
    shims = shims_of(machine.agent_pid())
    machine.stop(keep_tasks=True)
    machine.signal_agent()
    wait_for(lambda: not any(is_alive(each.pid) for each in shims))
    assert machine.output().split() == [str(number) for number in range(100_001)]


def test_the_last_words_of_a_task_whose_shim_is_killed_are_kept(machine):
    script = "echo first; seq 5000; echo last >&2; kill -9 $PPID; exec sleep 600"
    result = machine.run(script)
    assert (result.exit_code, result.stderr_tail) == (137, "last\n")
    assert machine.output().split() == ["first", *map(str, range(1, 5001))]


def test_a_stranger_that_holds_a_stream_neither_delays_the_result_nor_writes_into_the_next_task(machine):
    order = machine.launch("echo $$ >pids; exec sleep 600")
    (pid,) = machine.pids(1)
    with open(f"/proc/{pid}/fd/1", "wb", buffering=0) as stream:
        os.kill(pid, signal.SIGTERM)
        machine.result(order)
        machine.run("echo next")
        with pytest.raises(BrokenPipeError):
            stream.write(b"stray")
    assert machine.output() == "next\n"


def test_launches_leave_no_descriptor_open_in_their_shim(machine):
    machine.run("echo $PPID")
    shim = psutil.Process(int(machine.output()))
    for command in (["missing"], [""], "echo more; exit 1"):
        machine.run(command)
    # Its own three streams, the signals, oom_score_adj and two buffers.
    wait_for(lambda: shim.num_fds() <= 7)
