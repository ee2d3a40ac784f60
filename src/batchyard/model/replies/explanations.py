"""Answers to "why does this wait?" and "why did it fail?"."""

from enum import StrEnum

import msgspec

from batchyard.model.replies.status import Tone


class Outlook(StrEnum):
    NOT_YET = "notYet"
    # Unless someone changes something.
    NEVER = "never"
    UNDER_WAY = "underWay"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Explanation(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    task_id: str
    code: str
    message: str
    # True if the task will never run unless someone changes something.
    stuck: bool = False
    # The end of the standard error of the task, or of the preparation or start task that holds it up.
    stderr_tail: str = ""
    outlook: Outlook | None = None
    # What a person can do about it, with commands between backquotes. Empty if nothing is amiss.
    remedy: str = ""
    # In a job's explanation: how many tasks are known to share the reason, this one included.
    count: int = 1
    # The ids of a few more of them.
    others: tuple[str, ...] = ()
    # The line of standard error that names the cause of a failure, or how the task was stopped.
    summary: str = ""
    tone: Tone = Tone.QUIET
    # The first of the nodes that will not take the task until someone acts.
    node_id: str = ""


class StepFailure(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    """A job's preparation or release, on the nodes where it failed of one cause."""

    step: str
    # The first few.
    node_ids: tuple[str, ...]
    count: int
    code: str
    message: str
    summary: str
    stderr_tail: str
    remedy: str


class JobExplanation(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    # True if tasks wait, none runs, and none ever will unless someone changes something.
    stuck: bool
    # One for each cause, of bounded number.
    waiting: tuple[Explanation, ...]
    failed: tuple[Explanation, ...]
    # A sentence, if a notice of the job's end could not be delivered.
    notice: str = ""
    # Sentences, if an agent that the job needs does not answer.
    silence: str = ""
    steps: tuple[StepFailure, ...] = ()


class Effect(msgspec.Struct, kw_only=True, frozen=True):
    question: str
    # Sentences, with commands between backquotes.
    consequences: tuple[str, ...]


class Actions(msgspec.Struct, kw_only=True, frozen=True):
    """None for what cannot be done now."""

    cancel: Effect | None
    retry: Effect | None


class HeldNode(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    node_id: str
    slots: int
    gpus: int | float
    # In bytes.
    memory: int = 0


class ReservationReport(msgspec.Struct, rename="camel", kw_only=True, frozen=True):
    """The room that a pool keeps for its first waiting gang or wide task."""

    job_id: str
    task_id: str
    nodes: tuple[HeldNode, ...]
    # None if a task in the way has no time limit.
    starts_by: str | None
