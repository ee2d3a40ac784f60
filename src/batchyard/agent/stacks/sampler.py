"""Finds the Python processes of launches, and takes their stacks within a time limit."""

import asyncio
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from batchyard.agent.process.watching import Watch
from batchyard.agent.stacks import py_spy
from batchyard.host import linux
from batchyard.model.stacks import ProcessStack, Stacks
from batchyard.training.stacks import frames

T = TypeVar("T")

SECONDS = 10.0
MOST_PROCESSES = 64
_AT_ONCE = 8
_MOST_NAMED = 3
_PYTHON = re.compile(rb"/(lib)?python[\d.]*[dmtu]*(\.so[\d.]*)?( \(deleted\))?$", re.MULTILINE)
_JAX = b"/jaxlib/"


async def take_stacks(watches: Sequence[Watch], seconds: float = SECONDS) -> list[Stacks]:
    """One for each watch. What has not answered in time has a reason in place of its stack."""
    sampler = _Sampler(time.monotonic() + seconds)
    try:
        family = await sampler.call(lambda: linux.Family(linux.statuses(linux.all_pids())))
    except (OSError, RuntimeError) as error:
        return [Stacks(problem=f"the agent could not list the processes ({str(error) or 'timed out'})")] * len(watches)
    trees = [{pid: each for pid, each in watch.processes(family).items() if each.alive} for watch in watches]
    # Every launch's oldest come first, so that no member's data loaders use up the time of another member.
    queues = [sorted(tree, key=lambda pid: (family.statuses[pid].started, pid))[:MOST_PROCESSES] for tree in trees]
    pids = [queue[turn] for turn in range(MOST_PROCESSES) for queue in queues if turn < len(queue)]
    found = dict(zip(pids, await asyncio.gather(*map(sampler.sample, pids)), strict=True))
    return [_stacks([found[pid] for pid in queue], family) for queue in queues]


class _Sampler:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def sample(self, pid: int) -> ProcessStack | str:
        try:
            async with self._turns:
                return await self.call(lambda: _sample(pid, self._deadline))
        except TimeoutError:
            return ProcessStack(pid=pid, problem=py_spy.TOO_SLOW)
        except (OSError, RuntimeError) as error:
            return ProcessStack(pid=pid, problem=f"the agent could not look ({error})")

    async def call(self, function: Callable[[], T]) -> T:
        """Even /proc can block for good, so this is on a thread that nothing waits for, unlike those of a pool."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def work() -> None:
            try:
                result.set_result(function())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=work, name="stacks", daemon=True).start()
        return await asyncio.wait_for(asyncio.wrap_future(result), left)


def _sample(pid: int, deadline: float) -> ProcessStack | str:
    """For another program than Python, its name. That is empty if it has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        name = os.fsdecode(linux.read(f"/proc/{pid}/comm")).strip().encode(errors="replace").decode()
        maps = b""
        # py-spy says best why a process is closed to us.
        with suppress(PermissionError):
            if not _PYTHON.search(maps := linux.read(f"/proc/{pid}/maps")):
                return name
        return replace(py_spy.dump(pid, deadline), blocked=_JAX in maps and _sleeps_on_futex(pid))
    return ""


def _sleeps_on_futex(pid: int) -> bool:
    """As one thread does that waits for another. A sleep, a read and a computation do not."""
    with suppress(OSError):
        return b"futex" in linux.read(f"/proc/{pid}/wchan")
    return False


def _stacks(found: Sequence[ProcessStack | str], family: linux.Family) -> Stacks:
    pythons = {each.pid: each for each in found if isinstance(each, ProcessStack)}
    if not pythons:
        names = list(dict.fromkeys(each for each in found if isinstance(each, str) and each))[-_MOST_NAMED:]
        return Stacks(problem=f"no process is Python ({', '.join(names)})" if names else "no process runs")
    workers = {pid for pid, each in pythons.items() if not frames.serves_parent(each.frames)}
    workers -= {
        pid for pid in workers if frames.is_launcher(pythons[pid].frames) and not workers.isdisjoint(family.below(pid))
    }
    # A library's own service, such as a logger's, runs none of the user's code.
    users = {pid for pid in workers if not all(map(frames.is_library, pythons[pid].frames))}
    if users:
        workers = users | {pid for pid in workers if pythons[pid].problem}
    return Stacks(processes=tuple(replace(each, helper=pid not in workers) for pid, each in pythons.items()))
