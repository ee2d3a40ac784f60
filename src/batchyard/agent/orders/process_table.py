"""The runs and chores that have processes, by directory, and the order in which a shutdown ends them."""

import asyncio
from collections import defaultdict
from collections.abc import Set
from typing import Any, TypeAlias

from msgspec.structs import replace

from batchyard.agent.launch.run import Run
from batchyard.agent.process.operations import Chore

Occupant: TypeAlias = Run | Chore[Any]


class Roster:
    def __init__(self) -> None:
        # Each run is under its own directory and under each one above it.
        self._under: defaultdict[tuple[str, ...], set[Occupant]] = defaultdict(set)
        # In a shutdown: the members that each coordination service still serves.
        self._served: dict[Occupant, set[Occupant]] = {}
        self._emptied = asyncio.Event()

    def under(self, steps: tuple[str, ...]) -> Set[Occupant]:
        return self._under.get(steps, frozenset())

    def add(self, run: Occupant) -> None:
        for depth in range(len(run.steps) + 1):
            self._under[run.steps[:depth]].add(run)

    def remove(self, run: Occupant) -> None:
        for depth in range(len(run.steps) + 1):
            runs = self._under[run.steps[:depth]]
            runs.remove(run)
            if not runs:
                del self._under[run.steps[:depth]]
        if self._served:
            self._served.pop(run, None)
            for members in self._served.values():
                members.discard(run)
            self._stop_idle_services()
        if not self._under:
            self._emptied.set()

    def preempt_all(self) -> None:
        """Members need their service to agree on a checkpoint, so it hears first and is stopped last."""
        ordinary = [run for run in self.under(()) if isinstance(run, Chore) or run.intercom is None]
        for service in self.under(()):
            if isinstance(service, Run) and service.intercom is not None:
                service.intercom.tell(replace(service.intercom.gang_status, preempted=True))
                # The first step is the node, and a gang has the same directory on each.
                self._served[service] = {run for run in ordinary if run.steps[1:-1] == service.steps[1:-1]}
        for run in ordinary:
            run.stop(graceful=True)
        self._stop_idle_services()

    async def until_empty(self) -> None:
        while self._under:
            self._emptied.clear()
            await self._emptied.wait()

    def _stop_idle_services(self) -> None:
        for service in [service for service, members in self._served.items() if not members]:
            del self._served[service]
            service.stop()
