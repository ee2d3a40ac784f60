"""Puts into words how a process went: a task, a member, or a preparation, release or start task."""

from collections.abc import Mapping
from typing import Any

from batchyard.cli.output.display import Cell, Json, Value, state

PREPARATION = "jobPreparationTaskExecutionInfo"
RELEASE = "jobReleaseTaskExecutionInfo"
ENDED_JOB_STATES = ("terminating", "completed", "deleting")
# The refusals of a job in one of those states.
JOB_HAS_ENDED = ("JobCompleted", "JobBeingTerminated", "JobBeingDeleted")
_VERBS = {"succeeded": "", "failed": "", "timedOut": "", "cancelled": "was "}


def outcome(execution: Mapping[str, Any] | None) -> Cell:
    """For a process that the API shows without a status."""
    # The records bring in every spec, which a plain listing has no need of.
    from batchyard.model import status
    from batchyard.model.records import Failure
    from batchyard.model.replies.status import Result

    if not execution:
        found = status.named(Result.NOT_RUN)
    elif "result" not in execution:
        found = status.named(Result.RUNNING if "startTime" in execution else Result.WAITING)
    else:
        info = execution.get("failureInfo")
        found = status.of_failure(info and Failure(code=info["code"], message=info["message"]))
    plain = {Result.CANCELLED: "stopped", Result.TIMED_OUT: "failed"}.get(found.result)
    return state({"words": found.words, "tone": found.tone}, plain)


def predicate(status: Json) -> str:
    """What follows a job's or a task's name in a sentence."""
    return f"{_VERBS.get(status['result'], 'is ')}{status['words']}"


def shares(status: Json) -> str:
    """A job's tasks by their results."""
    return ", ".join(f"{share['count']:,} {share['words']}" for share in status["tasks"]) or "none"


def cause(execution: Mapping[str, Any]) -> str | None:
    failure = execution.get("failureInfo")
    if failure is None:
        return None
    if failure["code"] == "FailureExitCode":
        return f"killed by {name}" if (name := signal(execution)) else f"exit code {execution['exitCode']}"
    return f"{failure['message'].splitlines()[0]} [{failure['code']}]"


def detail(failure: Mapping[str, Any], name: str) -> str:
    return next((each["value"] for each in failure.get("details", ()) if each["name"] == name), "")


def try_number(execution: Mapping[str, Any]) -> int:
    return int(1 + execution.get("retryCount", 0) + execution.get("requeueCount", 0))


def has_members(task: Json) -> bool:
    return "gang" in task or "multiInstanceSettings" in task


def member_label(member: Json) -> str:
    return f"{member['role']}:{member['roleIndex']}"


def tally(counts: Mapping[str, int], *, has_ended: bool) -> str:
    labels = {"succeeded": "succeeded", "failed": "failed", "running": "running"}
    labels["active"] = "not run" if has_ended else "waiting"
    return ", ".join(f"{counts[name]:,} {label}" for name, label in labels.items() if counts[name]) or "none"


def signal(execution: Mapping[str, Any]) -> str:
    """The name of the signal that killed the process, if one did."""
    return detail(execution.get("failureInfo", {}), "Signal")


def exit_code(execution: Json) -> Value:
    """A program gets the number alone."""
    code: int | None = execution.get("exitCode")
    return Cell(str(code), f"{code} {name}") if code is not None and (name := signal(execution)) else code
