"""The machines that a server knows. Memory is in bytes."""

from enum import StrEnum

from batchyard.model.replies.status import Tone
from batchyard.model.replies.usage import Reply, Reserved


class MachineState(StrEnum):
    UP = "up"
    # Its agent is connected, but does not answer.
    SILENT = "silent"
    # Its tasks may still be running, until its lease ends.
    UNREACHABLE = "unreachable"
    DOWN = "down"
    # It is being given back or forgotten.
    LEAVING = "leaving"
    # A host of Ray's on which no agent runs.
    UNUSED = "unused"


class MachineStatus(Reply, kw_only=True, frozen=True):
    words: str
    tone: Tone
    takes_work: bool


class MachineNode(Reply, kw_only=True, frozen=True):
    pool_id: str
    node_id: str
    # Whether scheduling is disabled on it.
    drained: bool = False


class MachineInfo(Reply, kw_only=True, frozen=True):
    # None for a host that is unused.
    machine: str | None
    # The engine's name for it.
    host: str
    hostname: str
    address: str
    state: MachineState
    status: MachineStatus
    # Whether its agent is connected.
    alive: bool
    cores: int
    gpus: int
    labels: dict[str, str]
    # What its tasks may reserve between them.
    memory: int | None = None
    reserved: Reserved = Reserved()
    nodes: tuple[MachineNode, ...] = ()
    # Whether it was drained as a whole, so that pools pass it over.
    drained: bool = False
    # cgroup or polling.
    memory_enforcement: str | None = None
    # Why a private directory that exists only there could not be copied to storage.
    save_failure: str | None = None
