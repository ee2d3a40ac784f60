"""Puts into words how a process went: a task, a member, or a preparation, release or start task."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchyard.cli.display import Json
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.records import TERMINATED

PREPARATION = "jobPreparationTaskExecutionInfo"
RELEASE = "jobReleaseTaskExecutionInfo"
ENDED_JOB_STATES = ("terminating", "completed", "deleting")


def outcome(execution: Mapping[str, Any] | None) -> str:
    if not execution:
        return "not-run"
    if "result" not in execution:
        return "running" if "startTime" in execution else "waiting"
    if "failureInfo" not in execution:
        return "succeeded"
    return "stopped" if execution["failureInfo"]["message"] == TERMINATED else "failed"


def cause(execution: Mapping[str, Any]) -> str | None:
    failure = execution.get("failureInfo")
    if failure is None:
        return None
    if failure["code"] == "FailureExitCode":
        return f"exit code {execution['exitCode']}"
    return f"{failure['message'].splitlines()[0]} [{failure['code']}]"


def visits(client: Client, job: Json) -> Iterator[Json]:
    """The job's preparation and release on each node."""
    if "jobPreparationTask" in job:
        yield from client.items(route("jobs", job["id"], "jobpreparationandreleasetaskstatus"))


def has_members(task: Json) -> bool:
    return "gang" in task or "multiInstanceSettings" in task


def gang(client: Client, job_id: str, task_id: str) -> Json:
    report: Json = client.get(OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "members"))
    return report


def member_label(member: Json) -> str:
    return f"{member['role']}:{member['roleIndex']}"


def task_counts(client: Client, job_id: str) -> dict[str, int]:
    counts: dict[str, int] = client.get(route("jobs", job_id, "taskcounts"))["taskCounts"]
    return counts


def tally(counts: Mapping[str, int], *, has_ended: bool) -> str:
    labels = {"succeeded": "succeeded", "failed": "failed", "running": "running"}
    labels["active"] = "not run" if has_ended else "waiting"
    return ", ".join(f"{counts[name]:,} {label}" for name, label in labels.items() if counts[name]) or "none"
