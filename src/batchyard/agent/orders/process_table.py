"""The runs and operations that have processes, by directory, and the order in which a shutdown ends them."""

import asyncio
from collections import defaultdict
from collections.abc import Set
from typing import Any, TypeAlias

from msgspec.structs import replace

from batchyard.agent.launch.run import RunningLaunch
from batchyard.agent.process.operations import Operation

TableEntry: TypeAlias = RunningLaunch | Operation[Any]


class ProcessTable:
    def __init__(self) -> None:
        # Each run is under its own directory and under each one above it.
        self._under: defaultdict[tuple[str, ...], set[TableEntry]] = defaultdict(set)
        # In a shutdown: the members that each coordination service still serves.
        self._served: dict[TableEntry, set[TableEntry]] = {}
        self._emptied = asyncio.Event()

    def under(self, parts: tuple[str, ...]) -> Set[TableEntry]:
        return self._under.get(parts, frozenset())

    def add(self, run: TableEntry) -> None:
        for depth in range(len(run.parts) + 1):
            self._under[run.parts[:depth]].add(run)

    def remove(self, run: TableEntry) -> None:
        for depth in range(len(run.parts) + 1):
            runs = self._under[run.parts[:depth]]
            runs.remove(run)
            if not runs:
                del self._under[run.parts[:depth]]
        if self._served:
            self._served.pop(run, None)
            for members in self._served.values():
                members.discard(run)
            self._stop_idle_services()
        if not self._under:
            self._emptied.set()

    def preempt_all(self) -> None:
        """Members need their service to agree on a checkpoint, so it hears first and is stopped last."""
        ordinary = [run for run in self.under(()) if isinstance(run, Operation) or run.pipe is None]
        for service in self.under(()):
            if isinstance(service, RunningLaunch) and service.pipe is not None:
                service.pipe.send(replace(service.pipe.gang_status, preempted=True))
                # The first part is the node, and a gang has the same directory on each.
                self._served[service] = {run for run in ordinary if run.parts[1:-1] == service.parts[1:-1]}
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
