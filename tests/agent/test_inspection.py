"""A launch's stacks are never those of another."""

import asyncio
from dataclasses import dataclass

from batchyard.agent.orders import inspection
from batchyard.agent.orders.process_table import ProcessTable
from batchyard.agent.process.watching import Watch
from batchyard.model.stacks import ProcessStack, Stacks


@dataclass(frozen=True)
class Launch:
    parts: tuple[str, ...]
    watch: Watch


def test_a_launch_that_ends_during_the_look_does_not_get_the_stacks_of_its_shim_s_next_task(monkeypatch):
    table, found = ProcessTable(), Stacks(processes=(ProcessStack(pid=7),))
    ending, staying = (Launch(("node", name), Watch(shim, 0, print)) for shim, name in enumerate("ab", 5))
    table.add(ending)
    table.add(staying)

    async def take_stacks(watches):
        table.remove(ending)
        return [found] * len(watches)

    monkeypatch.setattr(inspection, "take_stacks", take_stacks)
    stacks = asyncio.run(inspection.Inspector(None, table).stacks("node", ["a", "b"]))
    assert stacks == (Stacks(problem="no process runs"), found)
