"""Ending a task ends its descendants, with a cgroup and without one."""

import glob
import os
import signal
import time

import psutil
import pytest

from batchyard.host import linux
from batchyard.model.protocol.messages import GRACE_SECONDS, Stop
from tests.engines.harness import TASK
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

SLEEPER = "sh -c 'echo $$ >>pids; exec sleep 600'"
# `timeout` puts itself and its child in a process group of their own.
FAMILY = f"{SLEEPER} & timeout 600 {SLEEPER} & echo $$ >>pids; wait"
STUBBORN = """sh -c 'trap "" TERM; echo $$ >>pids; exec sleep 600'"""
UNTIL_PIDS = "until [ -s pids ]; do sleep 0.01; done"

cgroup_only = pytest.mark.parametrize("process_grouping", ["cgroup"], indirect=True)


def test_stop_ends_the_whole_family(either_machine):
    order = either_machine.launch(FAMILY)
    pids = either_machine.pids(3)
    either_machine.send(Stop(order=order))
    result = either_machine.result(order)
    assert (result.exit_code, result.stopped) == (143, True)
    assert not any(map(is_alive, pids))


def test_a_suspended_task_still_gets_to_clean_up(either_machine):
    order = either_machine.launch("trap 'echo tidy >&2; exit 0' TERM; echo $$ >pids; kill -STOP $$")
    (pid,) = either_machine.pids(1)
    wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    either_machine.send(Stop(order=order))
    result = either_machine.result(order)
    assert (result.exit_code, result.stopped, result.stderr_tail) == (0, True, "tidy\n")


def test_what_ignores_sigterm_is_killed_after_the_grace(either_machine):
    machine = either_machine
    command = machine.launch(f"exec {STUBBORN}")
    child = machine.launch(f"{STUBBORN} & wait", directory="workitems/other")
    pids = machine.pids(1) + machine.pids(1, "workitems/other")
    asked = time.monotonic()
    machine.send(Stop(order=command), Stop(order=child))
    assert (machine.result(child).exit_code, machine.result(command).exit_code) == (143, 137)
    assert time.monotonic() - asked > GRACE_SECONDS - 0.1
    assert not any(map(is_alive, pids))


def test_a_launch_s_own_grace_may_be_shorter_than_the_usual(machine):
    order = machine.launch("trap 'sleep 1; touch late' TERM; echo $$ > pids; while :; do sleep 0.02; done", grace=0)
    machine.pids(1)
    machine.send(Stop(order=order, graceful=True))
    assert (machine.result(order).signal, (machine.wd / "late").exists()) == ("SIGKILL", False)


def test_what_a_command_leaves_behind_is_ended_before_its_result(either_machine):
    result = either_machine.run(f"{SLEEPER} & {UNTIL_PIDS}")
    assert (result.exit_code, result.stopped) == (0, False)
    assert not is_alive(*either_machine.pids(1))


def test_children_that_fork_and_exit_at_once_do_not_escape(either_machine):
    machine = either_machine
    orders = [machine.launch("( ( (sleep 600 &) &) &) &", directory=f"workitems/{number}") for number in range(30)]
    for order in orders:
        machine.result(order)
    assert not [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(machine.root))]


def test_a_daemon_in_its_own_session_ends_with_its_task(either_machine):
    either_machine.run(f"setsid {SLEEPER} & {UNTIL_PIDS}")
    assert not is_alive(*either_machine.pids(1))


@cgroup_only
def test_nested_cgroups_are_emptied_and_all_are_removed(either_machine):
    machine = either_machine
    own = machine.directory.stat()
    path = f"{linux.own_cgroup()}/batchyard-{own.st_dev}-{own.st_ino}"
    nest = f'inner=$(dirname $(grep -lx $$ {path}/*/cgroup.procs))/inner; mkdir "$inner"'
    machine.launch(f'{nest}; echo $$ >"$inner/cgroup.procs" && exec {SLEEPER}')
    (pid,) = machine.pids(1)
    assert glob.glob(f"{path}/*/inner")
    machine.stop(keep_tasks=False)
    assert not is_alive(pid)
    assert not os.path.exists(path)


def test_stopping_one_task_spares_the_others(either_machine):
    machine = either_machine
    machine.launch(SLEEPER, directory=f"{TASK}2")
    (bystander,) = machine.pids(1, f"{TASK}2")
    machine.launch(f"exec {STUBBORN}")
    machine.pids(1)
    machine.carry_out(machine.clear_order(TASK, remove=False))
    assert is_alive(bystander)
    assert machine.disconnections == 0


def test_a_command_that_had_already_exited_was_not_stopped(either_machine):
    machine = either_machine
    order = machine.launch(SLEEPER)
    (pid,) = machine.pids(1)
    shim = psutil.Process(machine.agent_pid()).children()[0].children()[0]
    os.kill(machine.agent_pid(), signal.SIGSTOP)
    machine.send(Stop(order=order), Stop(order=999))
    os.killpg(os.getpgid(pid), signal.SIGKILL)
    wait_for(lambda: not shim.children())
    os.kill(machine.agent_pid(), signal.SIGCONT)
    assert not machine.result(order).stopped


def test_lingering_processes_live_until_a_clear_covers_them(either_machine):
    machine = either_machine
    order = machine.run(f"{SLEEPER} & {UNTIL_PIDS}", may_linger=True).order
    (pid,) = machine.pids(1)
    machine.send(Stop(order=order))
    machine.run(["true"], directory="workitems/other")
    machine.carry_out(machine.clear_order("workitems/other", remove=True))
    assert is_alive(pid)
    machine.carry_out(machine.clear_order("workitems/job", remove=False))
    assert not is_alive(pid)
    assert machine.wd.exists()


def test_a_cleared_path_is_free_for_the_next_command(either_machine):
    machine = either_machine
    old = machine.launch(FAMILY)
    pids = machine.pids(3)
    clear, new = machine.clear_order(TASK, remove=True), machine.launch_order("ls; echo new", retry=True)
    machine.send(clear, new)
    assert machine.result(clear.order).failure is None
    assert machine.results[old].stopped
    assert not any(map(is_alive, pids))
    assert (machine.result(new.order).stopped, machine.output()) == (False, "new\n")


def test_removing_a_node_deletes_any_tree_and_follows_no_link(unprivileged_machine, tmp_path):
    machine = unprivileged_machine
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/precious").touch()
    deep = "d/" * 1500
    script = f"ln -s {tmp_path}/outside link && mkdir -p {deep} shut/in && chmod 0 shut/in shut ../../../../.."
    assert machine.run(script).exit_code == 0
    assert machine.carry_out(machine.clear_order("", remove=True)).failure is None
    assert not machine.root.exists()
    wait_for(machine.trash_is_empty)
    assert (tmp_path / "outside/precious").exists()


def test_a_clear_does_not_reach_through_a_link(machine, tmp_path):
    (tmp_path / "outside/precious").mkdir(parents=True)
    machine.boot()
    (machine.root / "workitems/job").symlink_to(tmp_path / "outside")
    assert machine.carry_out(machine.clear_order("workitems/job/precious", remove=True)).failure is None
    assert (tmp_path / "outside/precious").exists()


def test_trash_that_an_earlier_agent_left_is_deleted(unstarted):
    (unstarted.directory / "trash/old/wd").mkdir(parents=True)
    unstarted.start()
    wait_for(unstarted.trash_is_empty)
