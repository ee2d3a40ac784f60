"""What a server and its driver process say to each other: the calls of an engine and of its listener."""

from typing import TypeAlias

from batchyard.host.channel import Hurry
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import HostInfo, MachineRequest
from batchyard.model.protocol.messages import Command, Message, Report


class Provide(Message, frozen=True, kw_only=True):
    requests: list[MachineRequest]


class Send(Message, frozen=True, kw_only=True):
    machine: str
    commands: list[Command]


class Ask(Message, frozen=True, kw_only=True):
    number: int
    machine: str
    request: FileRequest


class Quit(Message, frozen=True, kw_only=True):
    keep_tasks: bool


class Started(Message, frozen=True, kw_only=True):
    refusal: str = ""


class Counted(Message, frozen=True, kw_only=True):
    hosts: list[HostInfo]


class Reported(Message, frozen=True, kw_only=True):
    machine: str
    reports: list[Report]


class Disconnected(Message, frozen=True, kw_only=True):
    machine: str


class Lost(Message, frozen=True, kw_only=True):
    machine: str


class Answered(Message, frozen=True, kw_only=True):
    number: int
    # None if the machine is out of reach.
    reply: FileReply | None = None


class Logged(Message, frozen=True, kw_only=True):
    level: int
    text: str


ToDriver: TypeAlias = Provide | Send | Ask | Quit | Hurry
FromDriver: TypeAlias = Started | Counted | Reported | Disconnected | Lost | Answered | Logged
