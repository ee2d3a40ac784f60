"""Looks at launches that may hang: at their last output, and at their stacks if they have long been silent."""

from collections.abc import Sequence, Set

from batchyard.agent.clock import now
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.probing import last_output
from batchyard.agent.orders.process_table import ProcessTable, TableEntry
from batchyard.agent.process.watching import Watch
from batchyard.agent.stacks.sampler import take_stacks
from batchyard.model.protocol.file_requests import FileReply, ReadStacks
from batchyard.model.protocol.messages import Probed
from batchyard.model.stacks import Stacks

_UNWATCHED = "its processes are just starting, or out of the agent's sight"


class Inspector:
    def __init__(self, nodes: Nodes, process_table: ProcessTable) -> None:
        self._nodes = nodes
        self._process_table = process_table

    def outputs(self, order: int, node_id: str, directories: Sequence[str]) -> Probed:
        time, outputs = now(), []
        for directory in directories:
            start_time = max((run.start_time for run in self._runs(node_id, directory)), default=None)
            outputs.append(last_output(self._nodes, node_id, directory, start_time, time))
        return Probed(order=order, start_time=time, end_time=time, outputs=tuple(outputs))

    async def stacks(self, node_id: str, directories: Sequence[str]) -> tuple[Stacks, ...]:
        watches = [watch for directory in directories if (watch := _watch_of(self._runs(node_id, directory)))]
        taken = dict(zip(watches, await take_stacks(watches), strict=True))

        def of_launch(runs: Set[TableEntry]) -> Stacks:
            # Only one that still runs, as the shim of one that has ended may have been running another task.
            if (watch := _watch_of(runs)) and watch in taken:
                return taken[watch]
            return Stacks(problem=_UNWATCHED if runs else "no process runs")

        return tuple(of_launch(self._runs(node_id, directory)) for directory in directories)

    async def answer(self, request: ReadStacks) -> FileReply:
        silence = self.outputs(0, request.node_id, request.directories).silence
        stacks = () if request.silence_only else await self.stacks(request.node_id, request.directories)
        return FileReply(silence=silence, stacks=stacks)

    def _runs(self, node_id: str, directory: str) -> Set[TableEntry]:
        return self._process_table.under((node_id, *directory.split("/")))


def _watch_of(runs: Set[TableEntry]) -> Watch | None:
    return next((run.watch for run in runs if run.watch), None)
