"""Whole machines, for an engine that has many: those that the core keeps, those that it lacks, and what there is."""

import msgspec

# The label of a machine that pools match with their vmSize.
SIZE_LABEL = "vm-size"


class KnownMachine(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """A machine that has said Hello. Unless it is lost, the engine owes the listener another Hello or its loss."""

    name: str
    # As in its last Hello, so that a new server knows where to look and how long the machine may go on unheard.
    host: str = ""
    lease_seconds: float | None = None
    lost: bool = False


class Shape(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """So many more machines, each with at least this much."""

    cores: int = 1
    memory: int = 0
    gpus: int = 0
    # A pool's vmSize. It narrows the choice only if some machine has it as its label.
    vm_size: str = ""
    # Hosts that the work has been found unable to use.
    avoided: tuple[str, ...] = ()
    count: int = 1


class Fleet(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    # One that was in an earlier fleet, and is not in this one, is given back or forgotten. One that has been in none
    # may have a Hello on its way.
    machines: tuple[KnownMachine, ...] = ()
    # Beyond those machines, and only where machines are taken as work needs them.
    wanted: tuple[Shape, ...] = ()


class HostInfo(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    host: str
    hostname: str
    address: str
    alive: bool
    cores: int
    gpus: int
    labels: dict[str, str]
    # The name of the machine whose agent runs there.
    machine: str | None = None
