"""What became of a job: its nodes' preparation and release, its failed tasks, and the verdict."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from rich.table import Table
from rich.text import Text

from batchyard.cli import executions, queries
from batchyard.cli.explanations import quote_culprit, quote_tail, with_code
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.terminal import Terminal
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client, route
from batchyard.model import layout
from batchyard.model.records import TERMINATED
from batchyard.model.times import SECOND, parse_instant

_STEPS = {"Preparation": executions.PREPARATION, "Release": executions.RELEASE}
_ORDINARY_ENDS = ("AllTasksComplete", "JMComplete")
_MOST_FAILED_TASKS = 20
_MOST_TAILS = 3
_TAIL_BYTES = 2000


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    end_reason: str
    succeeded: int
    failed: int
    unrun: int
    # The first few.
    failed_tasks: list[dict[str, Any]]
    nodes: list[dict[str, Any]]

    @classmethod
    def fetch(cls, client: Client, plan: Plan) -> Self:
        path = route("jobs", plan.job.id)
        counts = queries.task_counts(client, plan.job.id)
        failures = {"$filter": "executionInfo/result eq 'failure'", "$select": "id,executionInfo"}
        job = client.get(path)
        info = job["executionInfo"]
        return cls(
            plan=plan,
            end_reason=info.get("terminateReason") or info.get("schedulingError", {}).get("message", ""),
            succeeded=counts["succeeded"],
            failed=counts["failed"],
            # Tasks that were never added count as well.
            unrun=max(counts["active"] + counts["running"], plan.task_count - counts["completed"]),
            failed_tasks=list(islice(client.items(f"{path}/tasks", failures), _MOST_FAILED_TASKS)),
            nodes=list(queries.visits(client, job)),
        )

    def failed_nodes(self, step: str) -> list[dict[str, Any]]:
        return [node for node in self.nodes if _has_failed(node.get(_STEPS[step], {}))]

    @property
    def is_success(self) -> bool:
        return not (self.failed or self.unrun or self.failed_nodes("Release"))


def show_summary(outcome: Outcome, seconds: float, client: Client, terminal: Terminal) -> None:
    if outcome.nodes:
        terminal.show(_node_table(outcome.nodes))
    for step, key in _STEPS.items():
        for position, node in enumerate(outcome.failed_nodes(step)):
            terminal.say(f"{step} failed on {node['nodeId']}: {_cause(node[key])}", "red")
            if position < _MOST_TAILS and (tail := _stderr_tail(client, node, node[key])):
                terminal.say("\n".join(quote_tail(tail)))
    for task in outcome.failed_tasks:
        # `run` gives a gang from its flags the id "task".
        name = "The task" if task["id"] == "task" else f"Task {task['id']}"
        terminal.say(f"{name} failed: {_cause(task['executionInfo'])}", "red")
        if lines := quote_culprit(task["executionInfo"]["failureInfo"]):
            terminal.say("\n".join(lines))
    if outcome.failed > len(outcome.failed_tasks):
        terminal.say(f"... and {outcome.failed - len(outcome.failed_tasks)} more.", "red")
    if outcome.end_reason == "JMComplete" and (outcome.unrun or any(map(_was_terminated, outcome.failed_tasks))):
        terminal.say("The job ended with its manager. To let other tasks finish, set killJobOnCompletion to false.")
    terminal.say(_verdict(outcome, seconds), "bold green" if outcome.is_success else "bold red")


def _verdict(outcome: Outcome, seconds: float) -> str:
    total = outcome.succeeded + outcome.failed + outcome.unrun
    parts = [f"{outcome.succeeded} of {counted(total, 'task')} succeeded"]
    if outcome.failed:
        parts.append(f"{outcome.failed} failed")
    if outcome.unrun:
        parts.append(f"{outcome.unrun} did not run")
    for step in _STEPS:
        if nodes := outcome.failed_nodes(step):
            parts.append(f"{step.lower()} failed on {counted(len(nodes), 'node')}")
    result = "succeeded" if outcome.is_success else "failed"
    early = "" if outcome.end_reason in _ORDINARY_ENDS else f" It was terminated: {outcome.end_reason}."
    return f"Job {outcome.plan.job.id} {result} in {seconds:.1f} s: {', '.join(parts)}.{early}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _node_table(nodes: list[dict[str, Any]]) -> Table:
    table = Table("Node", *_STEPS, box=None, pad_edge=False)
    for node in sorted(nodes, key=lambda node: node["nodeId"]):
        table.add_row(node["nodeId"], *(_step_result(node.get(key)) for key in _STEPS.values()))
    return table


def _step_result(info: dict[str, Any] | None) -> Text:
    if info is None or "endTime" not in info:
        return Text("not run" if info is None else "not finished", "dim")
    seconds = (parse_instant(info["endTime"]) - parse_instant(info["startTime"])) / SECOND
    if _has_failed(info):
        return Text(f"FAILED in {seconds:.1f} s", "bold red")
    if "failureInfo" in info:
        return Text(f"stopped after {seconds:.1f} s", "yellow")
    return Text(f"succeeded in {seconds:.1f} s", "green")


def _has_failed(info: dict[str, Any]) -> bool:
    """Preparation that was still running when the job ended is not at fault."""
    return "failureInfo" in info and info["failureInfo"]["message"] != TERMINATED


def _was_terminated(task: dict[str, Any]) -> bool:
    return not _has_failed(task["executionInfo"])


def _cause(info: dict[str, Any]) -> str:
    failure = info["failureInfo"]
    if failure["code"] == "FailureExitCode":
        return f"exit code {info['exitCode']}"
    if failure["code"].startswith("Gang"):
        # Its message says what its details do.
        return with_code(failure["message"], failure["code"])
    news = (detail for detail in failure.get("details", ()) if detail["value"] != failure["message"])
    details = "".join(f" {detail['name']}: {detail['value']}" for detail in news)
    return f"{failure['message']}{details} [{failure['code']}]"


def _stderr_tail(client: Client, node: dict[str, Any], info: dict[str, Any]) -> str:
    file = f"{info.get('taskRootDirectory')}/{layout.STDERR}"
    path = route("pools", node["poolId"], "nodes", node["nodeId"], "files", file)
    # The file may be empty, or the node gone.
    with suppress(RefusedError):
        return client.request("GET", path, headers={"ocp-range": f"bytes=-{_TAIL_BYTES}"}).text
    return ""
