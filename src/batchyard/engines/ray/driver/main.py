"""The process that is Ray's driver for a server, to which its standard input is a socket. It ends with that."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Coroutine
from typing import Any

import msgspec
import uvloop

from batchyard.engines.base import EngineError
from batchyard.engines.ray import frames
from batchyard.engines.ray.driver.direct import DirectEngine
from batchyard.host.channel import Channel, ForceStop
from batchyard.model.protocol.fleet import HostInfo
from batchyard.model.protocol.messages import Hello, Report

_PUBLISH_SECONDS = 0.25

_decoder: msgspec.msgpack.Decoder[frames.ToDriver] = msgspec.msgpack.Decoder(frames.ToDriver)


class _Server(Channel[frames.ToDriver]):
    def __init__(self, engine: DirectEngine) -> None:
        super().__init__(_decoder.decode)
        self._engine = engine
        self._hosts: list[HostInfo] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def received(self, frame: frames.ToDriver) -> None:
        match frame:
            case frames.Send():
                self._engine.send(frame.machine, frame.commands)
            case frames.Provide():
                self._engine.provide(frame.fleet)
                self.publish_hosts()
            case frames.Ask():
                self._begin(self._answer(frame))
            case frames.Quit():
                self._begin(self._quit(frame))
            case ForceStop():
                self._engine.force_stop()

    def connection_lost(self, exc: Exception | None) -> None:
        # Ray's own shutdown would wait for a head that may be away.
        os._exit(0)

    def reported(self, machine: str, reports: list[Report]) -> None:
        if isinstance(reports[0], Hello):
            self.publish_hosts()
        self.send(frames.Reported(machine=machine, reports=reports))

    def disconnected(self, machine: str) -> None:
        self.send(frames.Disconnected(machine=machine))

    def lost(self, machine: str) -> None:
        self.send(frames.Lost(machine=machine))

    def publish_hosts(self) -> None:
        if (hosts := self._engine.list_hosts()) != self._hosts:
            self._hosts = hosts
            self.send(frames.HostList(hosts=hosts))

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, ask: frames.Ask) -> None:
        reply = None
        try:
            reply = await self._engine.ask(ask.machine, ask.request)
        except ConnectionError:
            pass
        finally:
            self.send(frames.Answered(number=ask.number, reply=reply))

    async def _quit(self, order: frames.Quit) -> None:
        try:
            await self._engine.stop(keep_tasks=order.keep_tasks)
        finally:
            self.close()


class _Forwarding(logging.Handler):
    def __init__(self, server: _Server) -> None:
        super().__init__()
        self._server = server

    def emit(self, record: logging.LogRecord) -> None:
        self._server.send(frames.Logged(level=record.levelno, text=self.format(record)))


async def _drive(engine: DirectEngine) -> None:
    server = _Server(engine)
    await asyncio.get_running_loop().create_unix_connection(lambda: server, sock=socket.socket(fileno=os.dup(0)))
    logging.getLogger("batchyard").addHandler(_Forwarding(server))
    logging.getLogger("batchyard").propagate = False
    try:
        await engine.start(server)
    except EngineError as refusal:
        server.send(frames.DriverReady(refusal=str(refusal)))
        return
    server.publish_hosts()
    server.send(frames.DriverReady())
    while not engine.is_stranded():
        await asyncio.sleep(_PUBLISH_SECONDS)
        server.publish_hosts()


if __name__ == "__main__":
    settings = msgspec.json.decode(sys.argv[1], type=frames.DriverSettings)
    uvloop.new_event_loop().run_until_complete(_drive(DirectEngine(settings)))
    os._exit(1)
