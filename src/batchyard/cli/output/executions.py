"""Puts into words how a process went: a task, a member, or a preparation, release or start task."""

from collections.abc import Mapping
from typing import Any

from batchyard.cli.output.display import Cell, Json, Value

PREPARATION = "jobPreparationTaskExecutionInfo"
RELEASE = "jobReleaseTaskExecutionInfo"
ENDED_JOB_STATES = ("terminating", "completed", "deleting")
# The refusals of a job in one of those states.
JOB_HAS_ENDED = ("JobCompleted", "JobBeingTerminated", "JobBeingDeleted")
# `run` puts this name in its job's metadata, and makes the job end with its tasks once it has added the last.
MARK_OF_RUN = "batchyard-run"


def outcome(execution: Mapping[str, Any] | None) -> str:
    if not execution:
        return "not-run"
    if "result" not in execution:
        return "running" if "startTime" in execution else "waiting"
    if "failureInfo" not in execution:
        return "succeeded"
    # The records bring in every spec, which a plain listing has no need of.
    from batchyard.model.records import TERMINATED

    return "stopped" if execution["failureInfo"]["message"].startswith(TERMINATED) else "failed"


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
