"""The stacks that an agent takes. `make test-cgroups` also runs the first test as a plain user under Yama."""

import asyncio
import ctypes
import mmap
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import msgspec
import psutil
import pytest

from batchyard.agent.process.watching import Watch
from batchyard.agent.stacks import memory_relay, py_spy
from batchyard.agent.stacks.sampler import take_stacks
from batchyard.model.protocol.file_requests import ReadStacks
from tests.engines.harness import NODE, TASK
from tests.support.waiting import wait_for

TRAIN = """\
import multiprocessing, os, time
def load_batch(token):
    print(os.getpid(), file=open("pids", "w"), flush=True); time.sleep(600)
with multiprocessing.Pool(1):
    load_batch("hush" + "hush")
"""
LAUNCH = "import subprocess, sys; subprocess.run([sys.executable, sys.argv[1]])"
READ = """\
import ctypes as c, errno, struct, sys
into, read = c.create_string_buffer(8), c.CDLL(None, use_errno=True).process_vm_readv
local, remote = (struct.pack("PN", address, 8) for address in (c.addressof(into), int(sys.argv[1])))
for pid in sys.argv[2:]:
    size = read(int(pid), local, c.c_ulong(1), remote, c.c_ulong(1), c.c_ulong(0))
    print(into.raw[:size].decode() if size > 0 else errno.errorcode[c.get_errno()])
"""
ASK = ReadStacks(node_id=NODE, directories=(TASK,))


@pytest.fixture
def sleeper():
    code = "import time; print(flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


@pytest.fixture(params=["direct", "relayed"])
def _either_way(request, monkeypatch):
    if request.param == "relayed":
        monkeypatch.setattr(memory_relay, "is_needed", lambda: True)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    def use(script):
        (path := tmp_path / "py-spy").write_text(script)
        path.chmod(0o755)
        monkeypatch.setattr(py_spy, "program", lambda: str(path))

    return use


def take(process, seconds=10):
    (stacks,) = asyncio.run(take_stacks([Watch(process.pid, 0, print)], seconds))
    return stacks.processes[0]


def test_a_descendant_has_its_stack_and_its_launcher_and_pool_are_helpers(machine, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    machine.launch(f"{sys.executable} -c '{LAUNCH}' {tmp_path}/train.py; true")
    (pid,) = machine.pids(1)

    def settled():
        (stacks,) = machine.ask(ASK).stacks
        print(stacks)
        return [each.helper for each in stacks.processes] == [True, False, True] and stacks

    stacks = wait_for(settled)
    working = stacks.processes[1]
    assert working.pid == pid
    assert [(frame.function, frame.line) for frame in working.frames] == [("load_batch", 3), ("<module>", 5)]
    assert b"hushhush" not in msgspec.json.encode(stacks)
    if os.environ.get("BATCHYARD_TEST_YAMA"):
        assert Path("/proc/sys/kernel/yama/ptrace_scope").read_text() == "1\n"
        alone = subprocess.run([py_spy.program(), "dump", "--nonblocking", "-p", str(pid)], capture_output=True)
        assert b"Permission" in alone.stderr, "the task must stay closed to all but its ancestors"


def test_a_launch_without_python_and_a_directory_without_a_launch_have_reasons(machine):
    assert machine.ask(ASK).stacks[0].problem == "no process runs"
    machine.launch("exec sleep 600")
    wait_for(lambda: machine.ask(ASK).stacks[0].problem == "no process is Python (sleep)")


@pytest.mark.usefixtures("_either_way")
def test_py_spy_reads_a_process(sleeper):
    assert [(frame.file, frame.line) for frame in take(sleeper).frames] == [("<string>", 1)]


@pytest.mark.usefixtures("_either_way")
def test_a_py_spy_that_hangs_is_killed_and_the_task_goes_on(sleeper, stand_in):
    stand_in("#!/bin/sh\nexec /bin/sleep 654\n")
    assert take(sleeper, seconds=0.4).problem == py_spy.TOO_SLOW
    wait_for(lambda: "sleep" not in [child.name() for child in psutil.Process().children()])
    assert psutil.Process(sleeper.pid).status() == psutil.STATUS_SLEEPING


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("Error: Unsupported version of Python", "py-spy failed (Unsupported version of Python)"),
        ("Permission Denied: Try running again", "the agent's user may not read the process's memory"),
    ],
)
def test_a_py_spy_that_fails_gives_the_reason(sleeper, stand_in, words, problem):
    stand_in(f"#!/bin/sh\necho '{words}' >&2; exit 1\n")
    assert take(sleeper).problem == problem


def test_the_relay_reads_up_to_the_end_of_the_memory_and_only_in_its_own_process(sleeper, tmp_path):
    with open(tmp_path / "pages", "w+b") as file:
        file.truncate(2 * mmap.PAGESIZE)
        pages = mmap.mmap(file.fileno(), 0)
        file.truncate(mmap.PAGESIZE)
    word = (ctypes.c_char * 4).from_buffer(pages, mmap.PAGESIZE - 4)
    word.raw = b"word"
    command = [sys.executable, "-c", READ, str(ctypes.addressof(word)), str(os.getpid()), str(sleeper.pid)]
    spawn = partial(subprocess.Popen, command, stdout=subprocess.PIPE)
    with memory_relay.run(spawn, os.getpid(), time.monotonic() + 30) as reader:
        assert reader.stdout.read().decode().split() == ["word", "EPERM"]


def test_the_relay_answers_into_the_memory_that_its_reader_has_at_the_call():
    """On some kernels a reader gets its own memory only after Popen has returned. An exec has that effect on all."""
    word = ctypes.create_string_buffer(b"sentence")
    again = f"{READ}import os; os.execv(sys.executable, [sys.executable, '-c', {READ!r}, *sys.argv[1:]])"
    command = [sys.executable, "-uc", again, str(ctypes.addressof(word)), str(os.getpid())]
    spawn = partial(subprocess.Popen, command, stdout=subprocess.PIPE)
    with memory_relay.run(spawn, os.getpid(), time.monotonic() + 30) as reader:
        assert reader.stdout.read().decode().split() == ["sentence", "sentence"]
