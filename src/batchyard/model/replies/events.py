"""What the event stream tells: each change of state, and a job's progress."""

from enum import StrEnum

import msgspec

from batchyard.model.times import Instant, format_instant

DELETED = "deleted"


class EventKind(StrEnum):
    TASK = "task"
    JOB = "job"
    NODE = "node"
    POOL = "pool"
    # These two belong to a connection, and are not stored.
    READY = "ready"
    RESET = "reset"


class Event(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True):
    """An event as it is sent. Numbers rise by one from event to event, and are never used twice."""

    number: int
    kind: EventKind
    time: str = ""
    id: str = ""
    state: str = ""
    job_id: str | None = None
    pool_id: str | None = None
    node_id: str | None = None
    result: str | None = None
    exit_code: int | None = None
    # Whose job or pool it is. It decides who gets the event, and is not sent.
    user: int = 0


class Change(msgspec.Struct, array_like=True, gc=False):
    """An event as it is stored, so the order of the fields is a format."""

    kind: EventKind
    time: Instant
    id: str
    state: str
    # A task's job, or a node's pool.
    owner: str | None = None
    node_id: str | None = None
    result: str | None = None
    exit_code: int | None = None
    # Whose job or pool it is.
    user: int = 0

    def as_event(self, number: int) -> Event:
        return Event(
            number=number,
            kind=self.kind,
            time=format_instant(self.time),
            id=self.id,
            state=self.state,
            job_id=self.owner if self.kind is EventKind.TASK else None,
            pool_id=self.owner if self.kind is EventKind.NODE else None,
            node_id=self.node_id,
            result=self.result,
            exit_code=self.exit_code,
            user=self.user,
        )


class Progress(msgspec.Struct, kw_only=True, frozen=True):
    state: str
    active: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    # True if tasks wait, none runs, and none ever will unless someone changes something.
    stuck: bool = False
