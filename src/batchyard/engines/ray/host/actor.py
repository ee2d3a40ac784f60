"""The Ray actor that holds a host for one server.

Ray ships this module's code to the host, and it imports Batchyard only when called. So a host whose installation
differs, or that has none, can still say so. For the same reason only plain values and bytes cross to it.
"""

from typing import TYPE_CHECKING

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
    """The methods' names are a wire format: a server also stops the actors that an earlier release made."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._made: AgentRelay | None = None

    @property
    def _relay(self) -> "AgentRelay":
        from batchyard.engines.ray.host.relay import AgentRelay

        self._made = self._made or AgentRelay(self._namespace)
        return self._made

    async def identify(self) -> str:
        return installed_version()

    async def introduce(self) -> tuple[str, str | None]:
        return await self._relay.introduce()

    async def open(self, stream: str) -> str | None:
        return await self._relay.open(stream)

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
        await self._relay.kill_agent(erases=False)

    async def erase(self) -> None:
        await self._relay.kill_agent(erases=True)
