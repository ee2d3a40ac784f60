"""The part of a task's record that only a gang has."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby, islice

import msgspec
from msgspec import field
from msgspec.structs import replace

from batchyard.model.records.common import Execution, Failure, Record
from batchyard.model.resources import Resources, Share, total
from batchyard.model.stacks import StackGroup, Stacks
from batchyard.model.times import Instant, Ticks


class Need(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """So many processes that each take the same resources."""

    count: int
    slots: int
    gpus: int
    memory: int = 0
    shares: tuple[Share, ...] = ()

    @classmethod
    def of(cls, count: int, each: Resources) -> "Need":
        return cls(count, each.slots, each.gpus, each.memory, each.shares)

    @property
    def resources(self) -> Resources:
        """Of one process."""
        return Resources(self.slots, self.memory, self.gpus, self.shares)


class LastOutput(Record, kw_only=True):
    """The last line of stdout or stderr, whichever was written later. With no output, the time is the start's."""

    time: Instant
    line: str = ""


class ErrorReport(Record, kw_only=True):
    """What a gang's coordination service has seen go wrong."""

    message: str
    # Whether the gang cannot go on. A script may well outlive a barrier's timeout.
    fatal: bool = False
    # The member at fault. A fatal error report without one is a start-up timeout.
    rank: int | None = None


class BarrierState(StrEnum):
    WAITING = "waiting"
    PASSED = "passed"
    FAILED = "failed"
    # Its callers went away, or the attempt ended.
    ABANDONED = "abandoned"


class BarrierRecord(Record, kw_only=True):
    """One use of a barrier, or a framework's start-up or shutdown."""

    # From 1 in each attempt, in the order in which they began.
    number: int
    title: str
    state: BarrierState
    # Ranks. One that has arrived stays so, whatever becomes of it.
    arrived: tuple[int, ...]
    missing: tuple[int, ...]
    # Those of the arrived that stopped waiting before it was over.
    left: tuple[int, ...] = ()
    # The error that its callers got.
    message: str = ""

    def at_end_of_attempt(self) -> "BarrierRecord":
        return replace(self, state=BarrierState.ABANDONED) if self.state is BarrierState.WAITING else self


class MemberRecord(Record, kw_only=True):
    node_id: str
    address: str
    # 0 until the node has found one.
    port: int = 0
    gpus: tuple[str, ...] = ()
    # None until it starts.
    execution: Execution | None = None
    # Only for a gang with a stallTimeout, as of the last look.
    last_output: LastOutput | None = None
    # Only during that look. A verdict takes them over.
    stacks: Stacks | None = None


class GangPhase(StrEnum):
    PREPARING = "preparing"
    FINDING_PORTS = "findingports"
    # A multi-instance task's coordination commands run.
    COORDINATING = "coordinating"
    RUNNING = "running"
    # The members have been told of a failure, and have a moment to end by themselves.
    WARNING = "warning"
    STOPPING = "stopping"
    SWEEPING = "sweeping"
    UPLOADING = "uploading"


class GangRecord(Record, kw_only=True):
    """A gang or a multi-instance task, and its latest attempt. It has members from placement until a requeue."""

    # By role.
    needs: tuple[Need, ...]
    one_per_node: bool = False
    # Whether its members may share the slots of a pool that has too few.
    oversubscribes: bool = False
    # If not 0, its members are shared evenly among so many nodes.
    nodes: int = 0
    # From 1; 0 until the first begins.
    attempt: int = 0
    # None while it holds no slots.
    phase: GangPhase | None = None
    members: tuple[MemberRecord, ...] = ()
    coordinator_port: int = 0
    # Whether the members find their directories as the attempt before left them.
    retry: bool = False
    # When the next look for a stall is due, or when the warning is over.
    due: Instant | None = None
    # The ranks that failed by themselves, in the order in which that was heard, and when the first was.
    suspects: tuple[int, ...] = ()
    suspected: Instant | None = None
    error_report: ErrorReport | None = field(default=None, name="complaint")
    # Those under way and the last few, oldest first, as its coordination service last reported them.
    barriers: tuple[BarrierRecord, ...] = ()
    # The numbers of those at which members waited when the attempt was last live.
    open_barriers: tuple[int, ...] = ()
    # During a look for a stall: the shortest silence that it has found.
    quiet: Ticks | None = None
    # Where the members stood, if it has failed of a stall.
    stacks: tuple[StackGroup, ...] = ()
    # How the attempt ends, once that is decided. With neither, it was stopped from outside.
    succeeded: bool = False
    verdict: Failure | None = None
    culprit: int | None = None
    # The rank that went down with its node.
    lost: int | None = None
    # That node's host, if the whole machine was lost.
    lost_host: str = ""
    upload_failure: Failure | None = None
    # Whether its uploads have come to the collection of its private directories.
    collected: bool = False
    # Why the attempt before failed, if this one took its place at once. The members' output has been replaced.
    previous_failure: Failure | None = None

    @property
    def size(self) -> int:
        return sum(need.count for need in self.needs)

    def at_fault(self, failure: Failure | None) -> int | None:
        """The rank that is blamed for the attempt's end. A stop from outside may name one that kept others waiting."""
        named = (int(detail.value) for detail in (failure.details if failure else ()) if detail.name == "Rank")
        return next((rank for rank in (*named, self.culprit, self.lost) if rank is not None), None)

    @property
    def even_shares(self) -> list[int]:
        """How many members lie on each of its `nodes`."""
        each, more = divmod(self.size, self.nodes)
        return [each + (position < more) for position in range(self.nodes)]

    def bundled(self, bundles: Iterable[tuple[int, int | None]]) -> "GangRecord":
        """A request with one part for each node, given its number of members and, if they share any, its slots."""
        members, parts = iter(self.resources_by_rank), []
        for count, slots in bundles:
            together = total(islice(members, count))
            parts.append(together if slots is None else together.with_slots(slots))
        needs = tuple(Need.of(len(list(alike)), each) for each, alike in groupby(parts))
        return GangRecord(needs=needs, one_per_node=True)

    @property
    def resources_by_rank(self) -> list[Resources]:
        return [each for need in self.needs for each in [need.resources] * need.count]
