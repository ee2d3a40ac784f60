"""The Ray engine. All calls to Ray are made by a process of its own, which is started anew whenever it ends.

A Ray driver is tied to one raylet, and cannot outlive a restart of the head. The server must.
"""

import asyncio
import itertools
import logging
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from batchyard.engines.base import EngineError, Listener, MachineUnreachableError
from batchyard.engines.ray import frames
from batchyard.host.channel import Channel, ForceStop
from batchyard.host.installation import module_command
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import SIZE_LABEL, Fleet, HostInfo
from batchyard.model.protocol.messages import Command, Hello

log = logging.getLogger(__name__)

_SECONDS_TO_START = 90
_SECONDS_BETWEEN_TRIES = 1

_decoder: msgspec.msgpack.Decoder[frames.FromDriver] = msgspec.msgpack.Decoder(frames.FromDriver)


class _Driver(Channel[frames.FromDriver]):
    def __init__(self, receive: Callable[[frames.FromDriver], None]) -> None:
        super().__init__(_decoder.decode)
        self.started: asyncio.Future[frames.DriverReady] = asyncio.get_running_loop().create_future()
        self.ended = asyncio.Event()
        self._receive = receive

    def received(self, frame: frames.FromDriver) -> None:
        if not isinstance(frame, frames.DriverReady):
            self._receive(frame)
        elif not self.started.done():
            self.started.set_result(frame)

    def connection_lost(self, exc: Exception | None) -> None:
        self.received(frames.DriverReady(refusal="Ray's driver exited as it started."))
        self.ended.set()


class RayEngine:
    def __init__(self, settings: frames.DriverSettings) -> None:
        self._settings = msgspec.json.encode(settings).decode()
        self._listener: Listener | None = None
        self._driver: _Driver | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._forced = False
        # None until the server has said what it wants.
        self._fleet: Fleet | None = None
        self._known: set[str] = set()
        self._connected: set[str] = set()
        self._hosts: list[HostInfo] = []
        self._numbers = itertools.count()
        self._questions: dict[int, asyncio.Future[FileReply | None]] = {}

    async def start(self, listener: Listener) -> None:
        self._listener = listener
        self._driver = await self._start_driver()
        self._supervisor = asyncio.create_task(self._supervise())

    def provide(self, fleet: Fleet) -> None:
        known = {machine.name for machine in fleet.machines}
        self._connected -= self._known - known
        self._fleet, self._known = fleet, known
        self._tell(frames.Provide(fleet=fleet))

    async def hosts(self) -> list[HostInfo]:
        """As last seen, while the head is away."""
        return self._hosts

    def send(self, machine: str, commands: Sequence[Command]) -> None:
        if machine in self._connected:
            self._tell(frames.Send(machine=machine, commands=list(commands)))

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        if machine in self._connected:
            number = next(self._numbers)
            self._questions[number] = asyncio.get_running_loop().create_future()
            try:
                self._tell(frames.Ask(number=number, machine=machine, request=request))
                if (reply := await self._questions[number]) is not None:
                    return reply
            finally:
                del self._questions[number]
        raise MachineUnreachableError(machine)

    async def stop(self, *, keep_tasks: bool) -> None:
        self._listener = None
        if self._supervisor is None:
            return
        supervisor, self._supervisor = self._supervisor, None
        supervisor.cancel()
        await asyncio.wait([supervisor])
        if self._driver is not None:
            self._tell(frames.Quit(keep_tasks=keep_tasks))
            await self._driver.ended.wait()
        elif not keep_tasks:
            log.error("Ray is out of reach, so tasks may run until their machines' leases end.")
        self._forget_driver()

    def force_stop(self) -> None:
        self._forced = True
        self._tell(ForceStop())

    def _tell(self, frame: frames.ToDriver) -> None:
        if self._driver is not None:
            self._driver.send(frame)

    async def _start_driver(self) -> _Driver:
        driver = _Driver(self._receive)
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                await asyncio.get_running_loop().create_unix_connection(lambda: driver, sock=ours)
                process = subprocess.Popen(
                    [*module_command("batchyard.engines.ray.driver.main"), self._settings],
                    # Ray would otherwise start a cluster of its own for a call that comes after its shutdown.
                    env=os.environ | {"RAY_ENABLE_AUTO_CONNECT": "0"},
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    start_new_session=True,
                )
            threading.Thread(target=process.wait, name="driver-reaper", daemon=True).start()
            if refusal := (await asyncio.wait_for(driver.started, _SECONDS_TO_START)).refusal:
                raise EngineError(refusal)
        except BaseException as fault:
            driver.close()
            if isinstance(fault, OSError):
                raise EngineError(f"Ray's driver does not start: {fault.strerror or 'it timed out'}.") from fault
            raise
        if self._forced:
            driver.send(ForceStop())
        return driver

    async def _supervise(self) -> None:
        while self._driver is not None:
            await self._driver.ended.wait()
            log.warning("The connection to Ray has ended, and is being made again.")
            self._forget_driver()
            while self._driver is None:
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
                try:
                    self._driver = await self._start_driver()
                except EngineError as fault:
                    log.warning("%s", fault)
            if self._fleet is not None:
                self.provide(self._fleet)

    def _forget_driver(self) -> None:
        self._driver = None
        for number in self._questions:
            self._receive(frames.Answered(number=number))
        for machine in list(self._connected):
            self._receive(frames.Disconnected(machine=machine))
        self._connected.clear()

    def _receive(self, frame: frames.FromDriver) -> None:
        match frame:
            case frames.HostList():
                self._hosts = frame.hosts
            case frames.Logged():
                log.log(frame.level, "%s", frame.text)
            case frames.Answered():
                with suppress(KeyError, asyncio.InvalidStateError):
                    self._questions[frame.number].set_result(frame.reply)
            case frames.Reported() | frames.Disconnected() | frames.Lost():
                if self._listener is not None:
                    self._pass_on(frame, self._listener)

    def _pass_on(self, frame: frames.Reported | frames.Disconnected | frames.Lost, listener: Listener) -> None:
        """Of a machine that has been given back, only a Hello is news."""
        machine = frame.machine
        if isinstance(frame, frames.Reported):
            if isinstance(hello := frame.reports[0], Hello):
                sizes = {host.labels[SIZE_LABEL] for host in self._hosts if SIZE_LABEL in host.labels}
                frame.reports[0] = msgspec.structs.replace(hello, vm_sizes=tuple(sorted(sizes)))
                self._connected.add(machine)
            if machine in self._connected:
                listener.reported(machine, frame.reports)
            return
        if machine in self._connected:
            self._connected.remove(machine)
            listener.disconnected(machine)
        if isinstance(frame, frames.Lost) and machine in self._known:
            listener.lost(machine)
