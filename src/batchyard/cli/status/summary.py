"""What became of a job: its nodes' preparation and release, its failed tasks, and its result."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Self

from batchyard.cli.errors import FAILED
from batchyard.cli.output import executions
from batchyard.cli.output.display import Json, counted, duration, task_name
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.status import queries, sizing, unshipped
from batchyard.cli.status.explanations import quote_culprit, quote_tail, with_code
from batchyard.cli.status.origin import Origin
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client, route
from batchyard.model import layout
from batchyard.model.replies.states import OUT_OF_MEMORY
from batchyard.model.specs.runs import DEFAULT_POOL, OUTPUTS_CONTAINER
from batchyard.model.times import SECOND, parse_instant

if TYPE_CHECKING:
    from rich.table import Table

_STEPS = {"Preparation": executions.PREPARATION, "Release": executions.RELEASE}
# They would add nothing to the result.
_ORDINARY_ENDS = ("AllTasksComplete", "JMComplete", "Cancelled")
_UNSUCCESSFUL = ("failed", "timedOut", "cancelled")
_MOST_FAILED_TASKS = 20
_MOST_TAILS = 3
_TAIL_BYTES = 2000
# The statuses that a shell gives.
LAUNCH_STATUS = {"CommandProgramNotFound": 127, "CommandLaunchFailed": 126}


@dataclass(frozen=True)
class JobSummary:
    job: Json
    origin: Origin | None
    succeeded: int
    failed: int
    unrun: int
    # Of those that did not run, the ones that were never submitted.
    missing: int
    # The first few.
    failed_tasks: list[Json]
    # A sentence for each file that they seem to have failed for, because it was not shipped.
    not_shipped: list[str]
    nodes: list[Json]

    @classmethod
    def fetch(cls, client: Client, job_id: str) -> Self:
        path = route("jobs", job_id)
        job, counts = queries.job(client, job_id), queries.task_counts(client, job_id)
        origin = Origin.of(job)
        missing = origin.missing_tasks(job, counts) if origin else 0
        failures = {"$filter": "executionInfo/result eq 'failure'", "$select": "id,commandLine,executionInfo,status"}
        failed_tasks = list(islice(client.items(f"{path}/tasks", failures), _MOST_FAILED_TASKS))
        return cls(
            job=job,
            origin=origin,
            succeeded=counts["succeeded"],
            failed=counts["failed"],
            unrun=counts["active"] + counts["running"] + missing,
            missing=missing,
            failed_tasks=failed_tasks,
            not_shipped=unshipped.diagnoses(client, job, (task["id"] for task in failed_tasks)),
            nodes=list(queries.job_nodes(client, job)),
        )

    def failed_nodes(self, step: str) -> list[Json]:
        return [node for node in self.nodes if _has_failed(node.get(_STEPS[step], {}))]

    @property
    def end_reason(self) -> str:
        """Empty if the job has not ended."""
        info = self.job["executionInfo"]
        return str(info.get("terminateReason") or info.get("schedulingError", {}).get("message", ""))

    @property
    def is_success(self) -> bool:
        return bool(self.job["status"]["result"] == "succeeded" and not self.missing)

    @property
    def can_be_retried(self) -> bool:
        if "terminal" in self.job.get("run", ()):
            return False
        # A retry ships again only a folder that was shipped before.
        if self.not_shipped and self.origin and self.origin.files is None:
            return False
        return not self.missing and bool(self.failed or (self.unrun and self.job["state"] == "completed"))

    @property
    def has_files(self) -> bool:
        """Whether its tasks may have left outputs, or files in private directories."""
        if "run" in self.job:
            return "cwd" not in self.job["run"]
        # Jobs from before there were run settings name their outputs in this item.
        return any(item["name"] == OUTPUTS_CONTAINER for item in self.job.get("metadata", ()))

    @property
    def status(self) -> int:
        if self.origin and self.origin.is_command and self.failed_tasks:
            info = self.failed_tasks[0]["executionInfo"]
            return int(info.get("exitCode") or LAUNCH_STATUS.get(info["failureInfo"]["code"], FAILED))
        return 0 if self.is_success else FAILED


def show_summary(summary: JobSummary, client: Client, terminal: Terminal) -> None:
    if summary.nodes:
        terminal.show(_node_table(summary))
    for step, key in _STEPS.items():
        for position, node in enumerate(summary.failed_nodes(step)):
            terminal.say(f"{step} failed on {node['nodeId']}: {_cause(node[key])}", "red")
            if position < _MOST_TAILS and (tail := _stderr_tail(client, node, node[key])):
                terminal.say("\n".join(quote_tail(tail)))
    _show_failed_tasks(summary, terminal)
    if summary.end_reason == "JMComplete" and (summary.unrun or any(map(_was_terminated, summary.failed_tasks))):
        terminal.say("The job ended with its manager. To let other tasks finish, set killJobOnCompletion to false.")
    if summary.missing:
        terminal.say(f"The job ended before {counted(summary.missing, 'task')} had been submitted.")
    on_default_pool = summary.job["executionInfo"].get("poolId") == DEFAULT_POOL
    for sentence in sizing.advice(queries.usage_by_request(client, summary.job["id"]), slots_are_cores=on_default_pool):
        terminal.say(sentence, "yellow")
    for sentence in summary.job["executionInfo"].get("warnings", ()):
        terminal.say(sentence, "yellow")
    terminal.say(_last_line(summary), "bold green" if summary.is_success else "bold red")


def _show_failed_tasks(summary: JobSummary, terminal: Terminal) -> None:
    for task in summary.failed_tasks:
        name = task_name(task["id"], capital=True)
        terminal.say(f"{name} {executions.predicate(task['status'])}: {_cause(task['executionInfo'])}", "red")
        if lines := quote_culprit(task["executionInfo"]["failureInfo"]):
            terminal.say("\n".join(lines))
    if summary.failed > len(summary.failed_tasks):
        terminal.say(f"... and {summary.failed - len(summary.failed_tasks)} more.", "red")
    for sentence in summary.not_shipped:
        terminal.say(sentence, "yellow")


def _last_line(summary: JobSummary) -> str:
    total = summary.succeeded + summary.failed + summary.unrun
    parts = [f"{summary.succeeded:,} of {counted(total, 'task')} succeeded"]
    shares = summary.job["status"]["tasks"]
    parts += (f"{share['count']:,} {share['words']}" for share in shares if share["result"] in _UNSUCCESSFUL)
    if summary.unrun:
        parts.append(f"{summary.unrun:,} did not run")
    for step in _STEPS:
        if nodes := summary.failed_nodes(step):
            parts.append(f"{step.lower()} failed on {counted(len(nodes), 'node')}")
    job, tally = summary.job, ", ".join(parts)
    info = job["executionInfo"]
    if "endTime" not in info:
        return f"Job {job['id']} is still {job['state']}: {tally}."
    result = executions.predicate(job["status"]) + (
        " in" if job["status"]["result"] in ("succeeded", "failed") else " after"
    )
    early = "" if summary.end_reason in _ORDINARY_ENDS else f" It was terminated: {summary.end_reason}."
    return f"Job {job['id']} {result} {_time_taken(info)}: {tally}.{early}"


def _time_taken(info: Json) -> str:
    seconds = (parse_instant(info["endTime"]) - parse_instant(info["startTime"])) / SECOND
    return span.pretty if seconds >= 60 and (span := duration(info)) else f"{seconds:.1f} s"


def _node_table(summary: JobSummary) -> "Table":
    from rich.table import Table
    from rich.text import Text

    steps = {step: key for step, key in _STEPS.items() if f"job{step}Task" in summary.job}
    table = Table("Node", *steps, box=None, pad_edge=False)
    for node in sorted(summary.nodes, key=lambda node: node["nodeId"]):
        table.add_row(node["nodeId"], *(Text(*_step_result(node.get(key))) for key in steps.values()))
    return table


def _step_result(info: Json | None) -> tuple[str, str]:
    """With its style."""
    if info is None or "endTime" not in info:
        return "not run" if info is None else "not finished", "dim"
    time = _time_taken(info)
    if _has_failed(info):
        return f"FAILED in {time}", "bold red"
    if "failureInfo" in info:
        return f"stopped after {time}", "yellow"
    return f"succeeded in {time}", "green"


def _has_failed(info: Json) -> bool:
    """Preparation that was still running when the job ended is not at fault."""
    return executions.outcome(info).plain == "failed"


def _was_terminated(task: Json) -> bool:
    return bool(task["status"]["result"] == "cancelled")


def _cause(info: Json) -> str:
    failure = info["failureInfo"]
    if failure["code"] == "FailureExitCode":
        return str(executions.cause(info))
    if failure["code"].startswith("Gang") or failure["code"] == OUT_OF_MEMORY:
        # Its message says what its details do.
        return with_code(failure["message"], failure["code"])
    if failure["code"] == "TaskEnded" and executions.detail(failure, "Member"):
        return with_code(failure["message"], failure["code"])
    others = (detail for detail in failure.get("details", ()) if detail["value"] != failure["message"])
    details = "".join(f" {detail['name']}: {detail['value']}" for detail in others)
    return f"{failure['message']}{details} [{failure['code']}]"


def _stderr_tail(client: Client, node: Json, info: Json) -> str:
    file = f"{info.get('taskRootDirectory')}/{layout.STDERR}"
    path = route("pools", node["poolId"], "nodes", node["nodeId"], "files", file)
    # The file may be empty, or the node gone.
    with suppress(RefusedError):
        return client.request("GET", path, headers={"ocp-range": f"bytes=-{_TAIL_BYTES}"}).text
    return ""
