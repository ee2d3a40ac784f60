"""Offers an agent on a Unix socket, to one server at a time."""

import asyncio
import os
from functools import partial

import msgspec

from batchyard.agent.agent import Agent
from batchyard.host.channel import Answer, Channel, Commands, ForceStop, Handshake, Leaving, Question, Reports, ToAgent
from batchyard.host.home import Home
from batchyard.model.protocol.file_requests import FileReply
from batchyard.model.protocol.messages import PROTOCOL_VERSION, Shutdown

_decoder: msgspec.msgpack.Decoder[ToAgent] = msgspec.msgpack.Decoder(ToAgent)


async def serve(agent: Agent, home: Home) -> None:
    """Returns when the agent has shut down."""
    allocation = _Allocation()
    listener = await asyncio.get_running_loop().create_unix_server(
        lambda: _ServerConnection(agent, allocation), sock=home.listen()
    )
    await agent.closing()
    listener.close()
    await agent.close()


class _Allocation:
    holder: "_ServerConnection | None" = None


class _ServerConnection(Channel[ToAgent]):
    def __init__(self, agent: Agent, allocation: _Allocation) -> None:
        super().__init__(_decoder.decode)
        self._agent = agent
        self._allocation = allocation

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._allocation.holder is not None:
            self._allocation.holder.close()
        self._allocation.holder = self
        self.send(Handshake(version=PROTOCOL_VERSION, pid=os.getpid()))
        self._agent.connect(lambda reports: self.send(Reports(batch=reports)))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._allocation.holder is self:
            self._allocation.holder = None
            self._agent.disconnect()

    def received(self, frame: ToAgent) -> None:
        match frame:
            case Commands():
                self._agent.handle(frame.batch)
                if frame.batch and isinstance(frame.batch[-1], Shutdown):
                    self.send(Leaving(graces=self._agent.graces()))
            case Question():
                self._agent.answer(frame.request).add_done_callback(partial(self._send_answer, frame.number))
            case ForceStop():
                self._agent.force_stop()

    def _send_answer(self, number: int, reply: asyncio.Future[FileReply]) -> None:
        if not reply.cancelled():
            self.send(Answer(number=number, reply=reply.result()))
