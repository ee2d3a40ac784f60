"""Hands the shipped files that a task left unchanged on to its job's next task, by way of a spare."""

import logging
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

log = logging.getLogger(__name__)

# More would stand idle, as the agent's own share of each task takes longer than a move.
_MOST_PROCESSES = 2


class Movers:
    """Moves would be a third of the agent's work for short tasks. So theirs go to processes, on other cores."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._idle = IdleProcesses()
        self._room = _MOST_PROCESSES if len(os.sched_getaffinity(0)) > 1 else 0
        self._last_short = float("-inf")

    async def run(self, move: Move, task_seconds: float) -> list[str]:
        """Returns what `carry_out` does. Raises OSError."""
        if task_seconds < IDLE_SECONDS:
            last, self._last_short = self._last_short, time.monotonic()
            if self._last_short - last < IDLE_SECONDS and self._room > 0:
                # JSON cannot carry a name that is not UTF-8.
                with suppress(UnicodeEncodeError):
                    return await self._ask(msgspec.json.encode(move) + b"\n")
        return await in_thread(partial(carry_out, move))

    async def close(self) -> None:
        """For when no move runs any more."""
        await self._idle.close()

    async def _ask(self, line: bytes) -> list[str]:
        idle = self._idle.take()
        child = idle or Subprocess(self._supervisor, module_command(carry_out.__module__), keeps_all=True)
        self._room -= 1
        try:
            child.write(line)
            paths = await child.next_answer(list[str])
        finally:
            self._room += 1
        if paths is not None:
            self._idle.keep(child)
        elif idle is None:
            # The next would probably fail too, so threads take its place.
            self._room -= 1
            log.warning("A process that hands shipped files on has failed: %s", (await child.outcome()).last_words)
        return paths or []


async def hand_on(survey: Survey, working: str, spares: Spares, movers: Movers) -> Set[str]:
    """Returns the paths that the next task can have, which are gone from here."""
    manifest = survey.manifest
    # An earlier agent's files may have lost their contents to a power cut.
    if not (manifest.source and manifest.moment.time and manifest.agent == THIS_AGENT):
        return set()
    moved: Contents = {}
    # There may be no room, thread or process for it.
    with suppress(OSError, RuntimeError), spares.gather(manifest.source, moved) as spare:
        if entries := await in_thread(partial(_unchanged, survey)):
            move = Move(working, str(spare), entries, manifest.processes, os.getpid())
            paths = await movers.run(move, time.time() - manifest.moment.time / 1e9)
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
