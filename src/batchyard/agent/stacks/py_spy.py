"""Runs py-spy on one process. It only reads memory, so the process goes on whatever becomes of py-spy."""

import os
import re
import resource
import time
from contextlib import suppress
from functools import cache
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import IO

import msgspec

from batchyard.agent.stacks import memory_relay
from batchyard.host import linux
from batchyard.model.stacks import Frame, ProcessStack
from batchyard.training.stacks.frames import since_fork

TOO_SLOW = "py-spy did not answer in time"
_MOST_FRAMES = 100
_LONGEST_TEXT = 300
# A stack that changes while it is read can come out torn.
_TRIES = 3
# It ends a py-spy that spins after its agent has died.
_CPU_SECONDS = 30


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Thread(msgspec.Struct):
    frames: list[_Frame]
    thread_name: str | None = None
    os_thread_id: int | None = None


class _NoStackError(Exception):
    pass


def dump(pid: int, deadline: float) -> ProcessStack:
    """It blocks, and can do so past the deadline if the process's memory lies on a mount that hangs."""
    problem = TOO_SLOW
    for _ in range(_TRIES):
        if time.monotonic() >= deadline:
            break
        try:
            return ProcessStack(pid=pid, frames=_main_frames(pid, _run(pid, deadline)))
        except PermissionError:
            return ProcessStack(pid=pid, problem=_denial())
        except (OSError, _NoStackError, msgspec.DecodeError) as error:
            problem = str(error) if linux.status(pid) else "the process has just ended"
    return ProcessStack(pid=pid, problem=problem)


@cache
def program() -> str:
    """The one that was installed with us, which need not be on any PATH."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("py-spy") or ():
            if file.name == "py-spy":
                return str(file.locate())
    raise _NoStackError("py-spy is not installed beside Batchyard")


def _run(pid: int, deadline: float) -> bytes:
    uid, gid = _owner(pid)
    # The program is run by its descriptor, since a task's user may be unable to reach its folder.
    with open(program(), "rb") as binary, _memory_file() as output, _memory_file() as errors:

        def spawn() -> Popen[bytes]:
            child = Popen(
                ["py-spy", "dump", "--json", "--nonblocking", "--pid", str(pid)],
                executable=f"/proc/self/fd/{binary.fileno()}",
                pass_fds=[binary.fileno()],
                stdin=DEVNULL,
                stdout=output,
                stderr=errors,
                env={},
                cwd="/",
                user=uid,
                group=gid,
                extra_groups=None if uid is None else [],
            )
            with suppress(OSError):
                resource.prlimit(child.pid, resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
            return child

        child = memory_relay.run(spawn, pid, deadline) if memory_relay.is_needed() else spawn()
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except TimeoutExpired:
            child.kill()
            child.wait()
            raise _NoStackError(TOO_SLOW) from None
        output.seek(0)
        errors.seek(0)
        if child.returncode == 0:
            return output.read()
        said = errors.read().decode(errors="replace")
    if re.search("permission denied|not permitted", said, re.IGNORECASE):
        raise PermissionError
    words = said.strip().partition("\n")[0].removeprefix("Error: ")[:_LONGEST_TEXT]
    raise _NoStackError(f"py-spy failed ({words or f'status {child.returncode}'})")


def _memory_file() -> IO[bytes]:
    """A pipe would have to be emptied meanwhile, and the disk may be full."""
    return open(os.memfd_create("py-spy"), "w+b")


def _owner(pid: int) -> tuple[int, int] | tuple[None, None]:
    """py-spy parses what a task controls, so it does not run as root for a task that does not."""
    if os.geteuid() != 0:
        return None, None
    uid, gid = map(int, re.findall(rb"^[UG]id:\s+(\d+)", linux.read(f"/proc/{pid}/status"), re.MULTILINE))
    return (uid, gid) if uid else (None, None)


def _denial() -> str:
    with suppress(OSError):
        if (scope := int(linux.read("/proc/sys/kernel/yama/ptrace_scope"))) > 1:
            return f"kernel.yama.ptrace_scope is {scope}, which forbids reading a process's memory"
    return "the agent's user may not read the process's memory"


def _main_frames(pid: int, output: bytes) -> tuple[Frame, ...]:
    threads = [thread for thread in msgspec.json.decode(output, type=list[_Thread]) if thread.frames]
    if not threads:
        raise _NoStackError("no thread is in Python code")
    # The oldest comes last.
    main = next((each for each in threads if each.os_thread_id == pid or each.thread_name == "MainThread"), threads[-1])
    frames = since_fork(
        [
            Frame(function=each.name[:_LONGEST_TEXT], file=each.filename[-_LONGEST_TEXT:], line=each.line)
            for each in main.frames
        ]
    )
    half = _MOST_FRAMES // 2
    return frames if len(frames) <= _MOST_FRAMES else frames[:half] + frames[-half:]
