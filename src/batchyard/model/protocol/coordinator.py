"""What the core tells the coordination service of one attempt of a gang.

The agent writes these to the service's stdin as lines of JSON: the CoordinatorConfig, and then each GangStatus.
Each line of the service's stdout is an ErrorReport, or an array of BarrierRecords that replaces the one before.
"""

import msgspec

from batchyard.model.specs.gangs import Framework
from batchyard.model.times import Ticks


class Peer(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    role: str
    index: int
    node_id: str
    # host:port
    address: str
    gpus: int = 0
    # Members with the same one see each other's GPUs, as the workers of one torchrun do. Empty for the others.
    gpu_group: str = ""
    background: bool = False


class CoordinatorConfig(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    # Where the service listens, as host:port.
    address: str
    attempt: int
    framework: Framework
    # Whether the framework is pointed at the service. Barriers and keys are served either way.
    hosted: bool
    startup_timeout: Ticks
    # By rank.
    peers: tuple[Peer, ...]
    # The same in every attempt.
    run_id: str = "none"
    # -1 for no limit.
    max_retries: int = 0


class GangStatus(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    """All that has happened so far, so that one may be lost or repeated."""

    # The exit code of each rank that has ended; None if it never started or was lost with its node.
    ended: dict[int, int | None] = {}
    # Why the gang has failed. Every member is to be told.
    failure: str | None = None
    culprit: int | None = None
    # The gang is about to be stopped, and should save its work.
    preempted: bool = False
