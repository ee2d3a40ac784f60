"""Hands the shipped files that a task left unchanged on to its job's next task, by way of a spare."""

import asyncio
import os
import time
from collections.abc import Set
from contextlib import suppress
from functools import partial

import msgspec

from batchyard.agent.files.copying import in_thread
from batchyard.agent.private.contents import Contents
from batchyard.agent.private.manifest import THIS_AGENT, Survey
from batchyard.agent.private.mover import Move, carry_out, without
from batchyard.agent.private.spares import Spares
from batchyard.agent.process.subprocesses import IDLE_SECONDS, IdleProcesses, Subprocess
from batchyard.agent.process.supervisor import Supervisor
from batchyard.host.installation import module_command


class Movers:
    """A move is half of the agent's work for a short task. So frequent ones go to processes, which use other cores."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._idle = IdleProcesses()
        self._room = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        self._last = float("-inf")

    async def run(self, move: Move) -> list[str]:
        """Raises OSError."""
        is_rare, self._last = time.monotonic() - self._last > IDLE_SECONDS, time.monotonic()
        with suppress(UnicodeEncodeError):
            if not is_rare:
                return await self._ask(msgspec.json.encode(move) + b"\n")
        return await in_thread(partial(carry_out, move))

    async def close(self) -> None:
        """For when no move runs any more."""
        await self._idle.close()

    async def _ask(self, line: bytes) -> list[str]:
        async with self._room:
            command = module_command(carry_out.__module__)
            child = self._idle.take() or Subprocess(self._supervisor, command, keeps_all=True)
            child.write(line)
            if (answer := await child.next_line()) is None:
                return []
            self._idle.keep(child)
        return msgspec.json.decode(answer, type=list[str])


async def hand_on(survey: Survey, working: str, spares: Spares, movers: Movers) -> Set[str]:
    """Returns paths that are gone."""
    manifest = survey.manifest
    # An earlier agent's files may have lost their contents to a power cut.
    if not (manifest.source and manifest.moment.time and manifest.agent == THIS_AGENT):
        return set()
    moved: Contents = {}
    # There may be no room, thread or process for it.
    with suppress(OSError, RuntimeError), spares.gather(manifest.source, moved) as spare:
        entries = _unchanged(survey)
        paths = await movers.run(Move(working, str(spare), entries, manifest.processes, os.getpid()))
        moved.update((path, entries[path]) for path in paths)
    return moved.keys()


def _unchanged(survey: Survey) -> Contents:
    """A folder counts only with all that it holds."""
    manifest = survey.manifest
    before, fetched = manifest.moment.proven_before(), set(manifest.fetched)
    found = {
        path: stamp
        for path, stamp in survey.untouched.items()
        if stamp.changed < before and stamp.inode == manifest.given[path].inode and path not in fetched
    }
    return without(found, manifest.given.keys() - found.keys())
