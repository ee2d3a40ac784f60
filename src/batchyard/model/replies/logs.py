"""What the routes for logs tell a client."""

from enum import StrEnum
from typing import Any, TypeAlias

import msgspec

STREAM_NAMES = {1: "stdout", 2: "stderr"}
# An excerpt's bytes are the body of its reply, and these headers have the rest.
OFFSET_HEADER = "Batchyard-Offset"
OBSTACLE_HEADER = "Batchyard-Obstacle"
LARGEST_EXCERPT = 8 * 1024 * 1024


class Step(StrEnum):
    PREPARATION = "preparation"
    RELEASE = "release"


class _Wire(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    pass


class Source(_Wire, frozen=True, kw_only=True):
    """One process in one try: a task, a member, or preparation or release on a node."""

    log: int
    node_id: str
    task_id: str | None = None
    # Such as worker:0.
    member: str | None = None
    step: Step | None = None
    # None for a step.
    number: int | None = msgspec.field(default=None, name="try")


class _Frame(_Wire, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    pass


class Output(_Frame, frozen=True, kw_only=True):
    """It may repeat bytes after a reconnection, and skips those that the server does not keep."""

    source: Source
    stream: str
    offset: int
    data: bytes
    # What precedes `offset` was not asked for.
    is_first: bool = False
    # Nothing follows in this stream. Only a reply that goes log by log says so.
    is_last: bool = False
    # The task emptied its file here, so this does not continue the line before.
    is_afresh: bool = False


class Closed(_Frame, frozen=True, kw_only=True):
    """The process has ended, and all that it wrote has been sent."""

    log: int


class EarlierTry(_Wire, frozen=True, kw_only=True):
    number: int
    result: str
    exit_code: int | None = None
    failure_info: dict[str, Any] | None = None


class Retried(_Frame, frozen=True, kw_only=True):
    """A task has begun a try after its first. A gang's comes once for each member."""

    task_id: str
    number: int = msgspec.field(name="try")
    # The one before, and any before that which had no log.
    earlier: list[EarlierTry]


class Unfinished(_Frame, frozen=True, kw_only=True):
    """The try has ended, but the end of its log has not reached the server."""

    source: Source


class Absent(_Frame, frozen=True, kw_only=True):
    """The server has no log of a try that has ended. The latest may still be on its node."""

    task_id: str | None = None
    # Those of a gang that have none.
    members: list[str] | None = None
    step: Step | None = None
    node_id: str | None = None
    # 0 for a task that ran under a release that kept no tries.
    number: int | None = msgspec.field(default=None, name="try")
    is_latest: bool = True


class Position(_Frame, frozen=True, kw_only=True):
    """Pass it as `after` to go on from here."""

    after: int


class End(_Frame, frozen=True, kw_only=True):
    """The last frame of a reply that was not cut short."""

    after: int
    # The most tries that any of the tasks has begun.
    tries: int = 0
    # Whether any of the processes that were asked about has started.
    has_started: bool = False


Frame: TypeAlias = Output | Closed | Retried | Unfinished | Absent | Position | End


class Obstacle(StrEnum):
    OUT_OF_REACH = "outOfReach"
    GONE = "gone"


class Excerpt(msgspec.Struct, frozen=True, kw_only=True):
    """Part of one stream. It is empty at the end. With an obstacle, the bytes before it, or any after, are missing."""

    offset: int
    data: bytes = b""
    obstacle: Obstacle | None = None
