"""The Ray actor that holds a host for one machine name.

Ray ships this module's code to the host, and it imports Batchyard only when called. So a host whose installation
differs, or that has none, can still say so. For the same reason only plain values and bytes cross to it.
"""

import socket
from typing import TYPE_CHECKING

import ray

if TYPE_CHECKING:
    from batchyard.engines.ray.host.relay import AgentRelay


def installed_version() -> str:
    try:
        from batchyard import __version__
        from batchyard.model.protocol.messages import PROTOCOL_VERSION
    except ImportError as fault:
        return f"no usable Batchyard ({fault})"
    return f"Batchyard {__version__} (protocol {PROTOCOL_VERSION})"


class MachineActor:
    """Until `open` it touches nothing on its host, which may turn out to be another machine's.

    The methods' names are a wire format and never change: a server also stops the actors that an earlier release made.
    """

    def __init__(self, owner: str, holds_host: bool) -> None:
        self._owner = owner
        self._holds_host = holds_host
        self._made: AgentRelay | None = None

    @property
    def _relay(self) -> "AgentRelay":
        from batchyard.engines.ray.host.relay import AgentRelay

        self._made = self._made or AgentRelay(self._owner)
        return self._made

    async def identify(self) -> tuple[str, str, str, bool]:
        """Its shape never changes: the host, its name, what it has installed, and whether all of it is reserved."""
        return ray.get_runtime_context().get_node_id(), socket.gethostname(), installed_version(), self._holds_host

    async def open(self, stream: str, lease_seconds: float) -> str | None:
        return await self._relay.open(stream, lease_seconds)

    async def poll(self, stream: str) -> bytes | None:
        return await self._relay.poll(stream)

    async def deliver(self, stream: str, commands: bytes) -> None:
        self._relay.deliver(stream, commands)

    async def ask(self, question: bytes) -> bytes | None:
        return await self._relay.ask(question)

    async def dismiss(self) -> bool:
        return await self._relay.shut_down()

    async def hurry(self) -> None:
        self._relay.force_stop()

    async def vacate(self) -> None:
        await self._relay.kill_agent()
