"""Memory limits. `make test-cgroups` runs these where a cgroup enforces them, too."""

import os
import subprocess
import sys

import pytest

from batchyard.model.protocol.messages import Prefetch
from batchyard.model.resources import Resources
from tests.support.processes import is_alive

MEGABYTE = 1024 * 1024
LIMIT = 100 * MEGABYTE
LIMITED = Resources(slots=1, memory=LIMIT)
# PR_SET_DUMPABLE
HIDE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"


def python(program):
    return [sys.executable, "-S", "-c", f"import mmap, os, time\n{program}"]


def assert_out_of_memory(result):
    details = {detail.name: int(detail.value) for detail in result.failure.details}
    assert (result.failure.code, result.exit_code, result.stopped) == ("OutOfMemory", 137, False)
    assert LIMIT == details["Limit"] <= details["Peak"] == result.usage.peak_memory < 200 * MEGABYTE
    assert "100 MiB" in result.failure.message


def test_hello_says_how_much_memory_there_is_and_how_it_is_enforced(either_machine, process_grouping):
    hello = either_machine.hellos[-1]
    assert 0 < hello.memory <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if process_grouping == "session":
        assert hello.memory_enforcement == "polling"
    else:
        assert hello.memory_enforcement in os.environ.get("BATCHYARD_TEST_ENFORCEMENT", "cgroup polling").split()


def test_a_task_over_its_limit_fails_alone_and_hands_its_slot_to_no_other(either_machine):
    machine = either_machine
    machine.launch("echo $$ >pids; exec sleep 600", directory="workitems/other", resources=LIMITED)
    order = machine.launch(python("held = b'x' * (150 << 20); time.sleep(600)"), resources=LIMITED, prefetch_key=1)
    machine.send(Prefetch(prefetch_key=1, launch=machine.launch_order(["true"], directory="workitems/next")))
    assert_out_of_memory(machine.result(order))
    assert machine.result(order).successor is None
    assert is_alive(*machine.pids(1, "workitems/other"))
    assert machine.run(python("held = b'x' * (150 << 20)")).exit_code == 0


def test_the_limit_is_for_all_its_processes_together_orphans_included(either_machine):
    program = """
for _ in range(3):
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
        held = b'x' * (45 << 20)
        break
time.sleep(600)"""
    assert_out_of_memory(either_machine.run(python(program), resources=LIMITED))


@pytest.mark.slow
def test_shared_pages_count_once(either_machine):
    program = """
inherited, shared = b'x' * (30 << 20), mmap.mmap(-1, 30 << 20)
os.fork(), os.fork()
shared[::4096] = bytes(len(shared) // 4096)
time.sleep(0.6)"""
    result = either_machine.run(python(program), resources=LIMITED)
    assert (result.failure, result.exit_code) == (None, 0)


@pytest.fixture
def machine_that_cannot_trace(unstarted, interpreter, monkeypatch):
    """Like an ordinary user, its agent may not read the smaps_rollup of a process that has run HIDE."""
    monkeypatch.setenv("BATCHYARD_NO_CGROUPS", "1")
    if os.geteuid() == 0:
        interpreter('exec setpriv --bounding-set=-sys_ptrace,-sys_admin,-perfmon "$PYTHON" "$@"')
    unstarted.start()
    return unstarted


@pytest.mark.slow
@pytest.mark.local_engine
def test_shared_pages_count_once_in_processes_that_hide_them(machine_that_cannot_trace):
    program = f"""{HIDE}
assert os.system(f'cat /proc/{{os.getpid()}}/smaps_rollup')
inherited, shared = b'x' * (30 << 20), mmap.mmap(-1, 30 << 20)
os.fork(), os.fork()
shared[::4096] = bytes(len(shared) // 4096)
time.sleep(0.6)"""
    result = machine_that_cannot_trace.run(python(program), resources=LIMITED)
    assert (result.failure, result.exit_code) == (None, 0)


@pytest.mark.local_engine
def test_the_limit_holds_for_forked_workers_that_hide_their_pages(machine_that_cannot_trace):
    program = f"""{HIDE}
if not (os.fork() and os.fork() and os.fork()):
    held = b'x' * (50 << 20)
time.sleep(600)"""
    assert_out_of_memory(machine_that_cannot_trace.run(python(program), resources=LIMITED))


@pytest.mark.slow
def test_the_pages_of_a_mapped_file_do_not_count(either_machine, tmp_path):
    if subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path]) == b"tmpfs\n":
        pytest.skip("files here are memory")
    program = """
with open('large', 'w+b') as file:
    file.truncate(150 << 20)
    mapped = mmap.mmap(file.fileno(), 0)
mapped[::4096]
time.sleep(0.4)"""
    result = either_machine.run(python(program), resources=LIMITED)
    assert (result.failure, result.exit_code) == (None, 0)


@pytest.mark.slow
def test_a_child_between_vfork_and_exec_does_not_double_its_parent(either_machine):
    # The child waits in its open until the pipe has a writer.
    program = """
held = b'x' * (70 << 20)
os.mkfifo('pipe')
os.system('(sleep 0.6; : >pipe) &')
os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'pipe', os.O_RDONLY, 0)])"""
    result = either_machine.run(python(program), resources=LIMITED)
    assert (result.failure, result.exit_code) == (None, 0)
