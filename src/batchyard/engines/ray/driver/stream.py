"""The server's end of one connection to an actor: ordered batches each way, until a call fails."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from batchyard.engines.base import EngineError
from batchyard.engines.ray.calls import FAULTS, call
from batchyard.host.channel import Answer, Question
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.messages import Command, Report

# Longer than it can take to end an earlier agent and then give up on a new one.
OPENING_SECONDS = 60.0

_batches = msgspec.msgpack.Decoder(list[list[Report] | None])


class Stream:
    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._id = os.urandom(8).hex()
        self._unsent: list[Command] = []
        self._has_unsent = asyncio.Event()
        # Done once all the commands so far have been delivered.
        self._delivered: asyncio.Future[None] | None = None
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, receive: Callable[[list[Report] | None], None]) -> None:
        """`receive` gets None where the actor lost its agent. Raises EngineError, or one of FAULTS."""
        if refusal := await call(self._actor.open, self._id, seconds=OPENING_SECONDS):
            raise EngineError(refusal)
        directions = [asyncio.create_task(self._write()), asyncio.create_task(self._read(receive))]
        try:
            await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._ended.set_result(None)
            faults = [direction.exception() for direction in directions if not direction.cancel()]
        if fault := next(filter(None, faults), None):
            raise fault

    def send(self, commands: Sequence[Command]) -> None:
        if not self._has_unsent.is_set():
            self._delivered = asyncio.get_running_loop().create_future()
            self._has_unsent.set()
        self._unsent += commands

    async def ask(self, request: FileRequest) -> FileReply:
        asking = asyncio.create_task(self._ask(request, self._delivered))
        either: list[asyncio.Future[Any]] = [asking, self._ended]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if asking.done() and (answer := asking.result()) is not None:
                return msgspec.msgpack.decode(answer, type=Answer).reply
        finally:
            asking.cancel()
        raise ConnectionError("The connection to the agent broke.")

    async def _ask(self, request: FileRequest, earlier_commands: asyncio.Future[None] | None) -> bytes | None:
        if earlier_commands is not None:
            await asyncio.shield(earlier_commands)
        question = msgspec.msgpack.encode(Question(number=0, request=request))
        try:
            answer: bytes | None = await call(self._actor.ask, question, seconds=None)
        except FAULTS:
            return None
        return answer

    async def _write(self) -> None:
        """One call at a time keeps the order, and what comes meanwhile makes the next batch."""
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            commands, delivered, self._unsent = self._unsent, self._delivered, []
            await call(self._actor.deliver, self._id, msgspec.msgpack.encode(commands))
            assert delivered is not None
            delivered.set_result(None)

    async def _read(self, receive: Callable[[list[Report] | None], None]) -> None:
        while (polled := await call(self._actor.poll, self._id)) is not None:
            for batch in _batches.decode(polled):
                receive(batch)
