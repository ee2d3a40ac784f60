"""No descendant outlives its task, whatever it does and whatever befalls the processes above it."""

import glob
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from batchyard.agent.journal import Journal
from batchyard.host import linux
from batchyard.model.protocol.messages import Stop
from tests.support.background import background_servers, stop_background
from tests.support.processes import is_alive, kill_with_shims, shims_of
from tests.support.waiting import wait_for

# In a session of its own, an orphan, deaf to SIGTERM, and with no variable that tells whose it is.
FUGITIVE = """(setsid env -i /bin/sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 600' &)"""
SLEEP = "echo $$ >>pids; exec sleep 600"

cgroup_only = pytest.mark.parametrize("process_grouping", ["cgroup"], indirect=True)
no_cgroup = pytest.mark.parametrize("process_grouping", ["session"], indirect=True)


def test_a_worker_that_has_cut_every_tie_dies_with_a_cancelled_task(either_machine):
    machine = either_machine
    order = machine.launch(f"{FUGITIVE}; {SLEEP}", grace=0)
    pids = machine.pids(2)
    machine.send(Stop(order=order))
    assert machine.result(order).stopped
    assert not any(map(is_alive, pids))
    assert machine.run(["true"]).exit_code == 0


@pytest.mark.slow
@no_cgroup
def test_a_worker_that_has_cut_every_tie_dies_with_the_agent_though_no_other_comes(either_machine):
    machine = either_machine
    machine.launch(f"{FUGITIVE}; {SLEEP}")
    pids = machine.pids(2) + [each.pid for each in shims_of(machine.agent_pid())]
    machine.stop(keep_tasks=True)
    machine.signal_agent()
    wait_for(lambda: not any(map(is_alive, pids)))


def test_a_task_whose_shim_is_killed_is_gone_before_its_result(either_machine):
    machine = either_machine
    bystander = machine.launch(SLEEP, directory="workitems/other")
    order = machine.launch(f"{FUGITIVE}; {SLEEP}")
    pids = machine.pids(2)
    (shim,) = (each for each in shims_of(machine.agent_pid()) if pids[0] in [child.pid for child in each.children()])
    shim.kill()
    result = machine.result(order)
    assert not any(map(is_alive, pids))
    assert (result.exit_code, result.signal, result.stopped) == (137, "SIGKILL", False)
    assert is_alive(*machine.pids(1, "workitems/other"))
    assert bystander not in machine.results


def test_a_task_cannot_end_or_suspend_its_shim_by_a_lesser_signal(machine):
    assert machine.run("for name in TERM INT HUP USR1 STOP; do kill -$name $PPID; done; exit 3").exit_code == 3


def test_tasks_go_on_and_start_after_the_fork_server_is_killed(either_machine):
    machine = either_machine
    order = machine.launch(SLEEP)
    (pid,) = machine.pids(1)
    fork_server = shims_of(machine.agent_pid())[0]
    fork_server.kill()
    wait_for(lambda: not is_alive(fork_server.pid))
    assert machine.run(["true"], directory="workitems/other").exit_code == 0
    assert is_alive(pid)
    machine.send(Stop(order=order))
    assert machine.result(order).exit_code == 143


@pytest.mark.local_engine
def test_the_next_agent_ends_a_task_whose_shim_was_killed_with_the_last(either_machine, process_grouping):
    machine = either_machine
    machine.launch(["env", "-i", "/bin/sh", "-c", SLEEP])
    (pid,) = machine.pids(1)
    wait_for(lambda: process_grouping == "cgroup" or Journal(machine.directory / "journal").sessions)
    machine.stop(keep_tasks=True)
    kill_with_shims(machine.agent_pid())
    assert is_alive(pid)
    machine.start()
    assert not is_alive(pid)


def test_a_shim_is_used_again_and_none_outlives_a_stop(machine):
    parents = set()
    for script in ("echo $PPID", "echo $PPID; umask 0; cd /; sleep 600 & exit 1", "echo $PPID"):
        machine.run(script)
        parents.add(int(machine.output()))
    shims = shims_of(machine.agent_pid())
    assert parents == {shims[1].pid}
    machine.stop(keep_tasks=False)
    assert not any(is_alive(each.pid) for each in shims)


def test_a_launch_larger_than_the_sockets_buffer_arrives_whole(machine):
    environment = {f"V{number}": "x" * 100_000 for number in range(8)}
    machine.run('printf %s "$V0$V1$V2$V3$V4$V5$V6$V7" | wc -c', environment=environment)
    assert machine.output().strip() == "800000"


def test_a_running_task_costs_under_5_mb_of_ours(machine):
    for number in range(8):
        machine.launch(SLEEP, directory=f"workitems/{number}")
    for number in range(8):
        machine.pids(1, f"workitems/{number}")
    shims = shims_of(machine.agent_pid())
    assert len(shims) == 9
    assert sum(each.memory_full_info().pss for each in shims) / 8 < 5_000_000


def test_a_task_is_the_kernels_first_victim_and_the_processes_above_it_are_not(machine):
    def adjustment(pid):
        return int(Path(f"/proc/{pid}/oom_score_adj").read_text())

    machine.launch(SLEEP)
    assert adjustment(*machine.pids(1)) == 1000
    own = adjustment(machine.agent_pid())
    assert own < 1000
    wait_for(lambda: {adjustment(each.pid) for each in shims_of(machine.agent_pid())} == {own})


@cgroup_only
def test_the_agent_is_in_no_tasks_cgroup_and_has_none_that_systemd_would_remove(either_machine):
    machine = either_machine

    def run_eight():
        orders = [machine.launch("cat /proc/self/cgroup", directory=f"workitems/{number}") for number in range(8)]
        assert [machine.result(order).exit_code for order in orders] == [0] * 8

    run_eight()
    own = machine.directory.stat()
    tree = glob.glob(f"{linux.own_cgroup()}/batchyard-{own.st_dev}-{own.st_ino}/*/")
    assert len(tree) > 1
    for path in tree:
        with suppress(OSError):
            os.rmdir(path)
    run_eight()
    theirs = {path.read_text() for path in machine.root.glob("workitems/*/stdout.txt")}
    assert Path(f"/proc/{machine.agent_pid()}/cgroup").read_text() not in theirs


@pytest.mark.slow
@pytest.mark.local_engine
def test_a_background_server_outlives_the_task_that_started_it(either_machine, tmp_path):
    machine, data = either_machine, tmp_path / "inner"
    try:
        script = f"{FUGITIVE}; {sys.executable} -m batchyard jobs --data {data}"
        assert machine.run(script).exit_code == 0
        assert not is_alive(*machine.pids(1))
        machine.stop(keep_tasks=False)
        (server,) = background_servers(data)
        assert int(Path(f"/proc/{server}/oom_score_adj").read_text()) == 0
    finally:
        stop_background(data)
