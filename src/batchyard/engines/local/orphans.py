"""Ends what a killed agent left running, where no server will start another agent to do it."""

from batchyard.engines.local.engine import LocalEngine
from batchyard.host.home import Home
from batchyard.model.protocol.messages import Report


class _Nobody:
    def reported(self, machine: str, reports: list[Report]) -> None:
        """The results stay in the agent's journal."""

    def disconnected(self, machine: str) -> None:
        pass

    def lost(self, machine: str) -> None:
        pass


async def end_orphans(home: Home) -> None:
    """An agent ends its predecessor's processes before it says Hello."""
    engine = LocalEngine(home.path, gpus=())
    await engine.start(_Nobody())
    await engine.stop(keep_tasks=False)
