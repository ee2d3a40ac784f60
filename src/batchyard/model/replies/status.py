"""The one account of a job, task or node that the commands and the dashboard show."""

from enum import StrEnum

import msgspec


class Tone(StrEnum):
    GOOD = "good"
    BAD = "bad"
    WARY = "wary"
    BUSY = "busy"
    QUIET = "quiet"


class Result(StrEnum):
    WAITING = "waiting"
    STUCK = "stuck"
    PREPARING = "preparing"
    RUNNING = "running"
    UNREACHABLE = "unreachable"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timedOut"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    NOT_RUN = "notRun"
    # Only of jobs.
    DISABLED = "disabled"
    STOPPING = "stopping"
    DELETING = "deleting"
    # Only of nodes.
    IDLE = "idle"
    DRAINING = "draining"
    DRAINED = "drained"
    STARTING = "starting"
    START_TASK_FAILED = "startTaskFailed"
    UNUSABLE = "unusable"
    RESTARTING = "restarting"
    LEAVING = "leaving"
    DEALLOCATED = "deallocated"
    PREEMPTED = "preempted"


class Share(msgspec.Struct, kw_only=True, frozen=True):
    """Those of a job's tasks that have one result."""

    result: Result
    words: str
    tone: Tone
    count: int


class Status(msgspec.Struct, rename="camel", kw_only=True, frozen=True, omit_defaults=True):
    result: Result
    words: str
    tone: Tone
    # Sentences, where the words leave something out.
    detail: str = ""
    # Only of a job.
    tasks: tuple[Share, ...] | None = None
    # Only of a node: whether its free slots can be used.
    takes_work: bool | None = None
