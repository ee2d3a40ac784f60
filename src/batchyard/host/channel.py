"""How messages cross a socket: each frame is a four-byte length and then msgpack."""

import asyncio
import logging
import struct
from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar, cast

import msgspec

from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.messages import Command, Message, Report

log = logging.getLogger(__name__)

_LENGTH = struct.Struct("!I")


class Handshake(Message, tag="Greeting", frozen=True, kw_only=True):
    """An agent's first frame. Its shape never changes, so that any two versions can tell that they differ."""

    version: int
    pid: int


class Commands(Message, frozen=True, kw_only=True):
    batch: list[Command]


class Reports(Message, frozen=True, kw_only=True):
    batch: list[Report]


class Question(Message, frozen=True, kw_only=True):
    number: int
    request: FileRequest


class Answer(Message, frozen=True, kw_only=True):
    number: int
    reply: FileReply


class Leaving(Message, frozen=True, kw_only=True):
    """An agent's reply to Shutdown: the seconds that each launch, named by its directory, has left until SIGKILL."""

    graces: dict[str, float]


class ForceStop(Message, tag="Hurry", frozen=True, kw_only=True):
    """A Shutdown in which no launch gets more than the usual grace."""


ToAgent: TypeAlias = Commands | Question | ForceStop
FromAgent: TypeAlias = Handshake | Reports | Answer | Leaving
Incoming = TypeVar("Incoming")

_encoder = msgspec.msgpack.Encoder()


class Channel(asyncio.Protocol, Generic[Incoming]):
    """One end of a connection. Sending never blocks, and does nothing once the channel is closed."""

    def __init__(self, decode: Callable[[bytearray], Incoming]) -> None:
        self._decode = decode
        self._buffer = bytearray()
        self._transport: asyncio.Transport | None = None

    def received(self, frame: Incoming) -> None:
        raise NotImplementedError

    def send(self, frame: Message) -> None:
        if self._transport is not None and not self._transport.is_closing():
            data = bytearray(_LENGTH.size)
            _encoder.encode_into(frame, data, _LENGTH.size)
            _LENGTH.pack_into(data, 0, len(data) - _LENGTH.size)
            self._transport.write(data)

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()
            self._transport = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while self._transport is not None and len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                return
            if len(self._buffer) == end:
                # A large frame mostly comes alone, and is then not copied.
                body, self._buffer = self._buffer, bytearray()
            else:
                body = self._buffer[:end]
                del self._buffer[:end]
            del body[: _LENGTH.size]
            try:
                frame = self._decode(body)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.error("Dropping a connection that sent an unreadable message: %s", error)
                self.close()
            else:
                self.received(frame)
