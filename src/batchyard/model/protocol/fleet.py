"""Whole machines, for an engine that has many: what the core asks for, and what there is."""

import msgspec


class MachineRequest(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """Asks for an agent on a machine of its own. Its name is never used again, and stays with its first host."""

    name: str
    vm_size: str
    # The engine's own name for the host, from the agent's Hello. Empty while none has been found.
    host: str = ""
    # Fixed when it is made: a host that is cut off could not hear of a shorter one. None leaves it to the engine.
    lease_seconds: float | None = None


class HostInfo(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    host: str
    hostname: str
    address: str
    alive: bool
    cores: int
    gpus: int
    labels: dict[str, str]
    # The name of the request that it serves.
    machine: str | None = None
