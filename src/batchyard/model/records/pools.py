"""Records of pools."""

from enum import StrEnum

from batchyard.model.records.common import Failure, Record
from batchyard.model.records.users import ADMIN
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.times import Instant, Ticks
from batchyard.model.usage import Usage


class PoolState(StrEnum):
    ACTIVE = "active"
    DELETING = "deleting"


class AllocationState(StrEnum):
    STEADY = "steady"
    RESIZING = "resizing"
    STOPPING = "stopping"


class AutoScaleRun(Record, kw_only=True):
    time: Instant
    results: str
    error: Failure | None = None


class UsageInterval(Record, kw_only=True):
    """The life of a node that has left its pool. A slot counts as a core."""

    node_id: str
    pool_id: str
    vm_size: str
    cores: int
    start: Instant
    end: Instant


class PoolRecord(Record, kw_only=True):
    key: int
    spec: PoolSpec
    created: Instant
    modified: Instant
    state: PoolState
    state_time: Instant
    allocation_state: AllocationState
    allocation_time: Instant
    # The id of a user.
    owner: int = ADMIN
    resize_errors: tuple[Failure, ...] = ()
    dedicated_nodes: int = 0
    low_priority_nodes: int = 0
    auto_scale_run: AutoScaleRun | None = None
    # Of the tasks that have run in it.
    usage: Usage = Usage()
    # Of the dedicated nodes that have left it.
    past_core_time: Ticks = 0
    # Whether it is the pool that Batchyard makes for jobs of `run`, whose slots are the machine's cores.
    is_default: bool = False
    # Whether it was made for one job of `run`, which waits for machines as long as it takes.
    is_for_a_run: bool = False
    # A job of `run` has named it while it was being deleted, so the default pool is made in its place.
    is_wanted_again: bool = False
    # What each node has, if its vmSize has GPUs and it has nodes.
    node_gpus: int | None = None
