"""What a server and its driver process say to each other: the calls of an engine and of its listener."""

from typing import TypeAlias

import msgspec

from batchyard.host.channel import ForceStop
from batchyard.model.protocol.file_requests import FileReply, FileRequest
from batchyard.model.protocol.fleet import Fleet, HostInfo
from batchyard.model.protocol.messages import Command, Message, Report


class DriverSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The driver's one argument, as JSON."""

    address: str
    # The address of the Ray node that the driver works through. None lets Ray choose.
    node_ip: str | None
    cluster_id: str
    lease_seconds: float
    # The cluster runs other work too, so hosts are reserved by their CPUs and GPUs.
    shared: bool


class Provide(Message, frozen=True, kw_only=True):
    fleet: Fleet


class Send(Message, frozen=True, kw_only=True):
    machine: str
    commands: list[Command]


class Ask(Message, frozen=True, kw_only=True):
    number: int
    machine: str
    request: FileRequest


class Quit(Message, frozen=True, kw_only=True):
    keep_tasks: bool


class DriverReady(Message, frozen=True, kw_only=True, tag="Started"):
    refusal: str = ""


class HostList(Message, frozen=True, kw_only=True, tag="Counted"):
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


ToDriver: TypeAlias = Provide | Send | Ask | Quit | ForceStop
FromDriver: TypeAlias = DriverReady | HostList | Reported | Disconnected | Lost | Answered | Logged
