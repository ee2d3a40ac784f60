"""The server's end of one connection to an agent."""

import asyncio
import itertools
from collections.abc import Callable

import msgspec

from batchyard.host.channel import Answer, Channel, FromAgent, Handshake, Leaving, Question, Reports
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.messages import PROTOCOL_VERSION, Report

_decoder: msgspec.msgpack.Decoder[FromAgent] = msgspec.msgpack.Decoder(FromAgent)


class AgentConnection(Channel[FromAgent]):
    def __init__(self, deliver: Callable[["AgentConnection", list[Report]], None]) -> None:
        super().__init__(_decoder.decode)
        self.handshake: Handshake | None = None
        # Set once the first batch has been delivered, or none will be.
        self.opened = asyncio.Event()
        self.lost = asyncio.Event()
        self.leaving: asyncio.Future[Leaving] = asyncio.get_running_loop().create_future()
        self._deliver = deliver
        self._numbers = itertools.count()
        self._questions: dict[int, asyncio.Future[FileReply]] = {}

    async def ask(self, request: FileRequest) -> FileReply:
        if self.lost.is_set():
            raise ConnectionError("The agent is out of reach.")
        number = next(self._numbers)
        self._questions[number] = asyncio.get_running_loop().create_future()
        try:
            self.send(Question(number=number, request=request))
            return await self._questions[number]
        finally:
            del self._questions[number]

    def received(self, frame: FromAgent) -> None:
        match frame:
            case Reports():
                self._deliver(self, frame.batch)
                self.opened.set()
            case Answer():
                if (reply := self._questions.get(frame.number)) and not reply.done():
                    reply.set_result(frame.reply)
            case Leaving() if not self.leaving.done():
                self.leaving.set_result(frame)
            case Handshake():
                self.handshake = frame
                if frame.version != PROTOCOL_VERSION:
                    self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        self.opened.set()
        for reply in self._questions.values():
            if not reply.done():
                reply.set_exception(ConnectionError("The connection to the agent broke."))
