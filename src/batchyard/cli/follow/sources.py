"""Finds where on their nodes processes have left their output."""

from collections.abc import Iterator
from dataclasses import dataclass

from batchyard.cli.output import executions
from batchyard.cli.output.display import Json
from batchyard.cli.status import queries
from batchyard.client.errors import ignoring
from batchyard.client.http import Client, route
from batchyard.model import layout
from batchyard.model.replies.logs import Absent, Step

_STEPS = {Step.PREPARATION: executions.PREPARATION, Step.RELEASE: executions.RELEASE}
_TASK_FIELDS = "id,state,executionInfo,nodeInfo,gang,multiInstanceSettings"


@dataclass(frozen=True)
class NodeOutput:
    """One try of a task, of a gang's member, or of a preparation, release or start task."""

    pool_id: str
    node_id: str
    # The route of the directory that holds its output.
    folder: str
    execution: Json
    try_number: int
    task_id: str | None = None
    member: str | None = None

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.task_id, self.member))) or self.node_id

    @property
    def is_over(self) -> bool:
        return "result" in self.execution


def of_absent(client: Client, job_id: str, absent: Absent) -> Iterator[NodeOutput]:
    if absent.step is not None:
        steps = _of_step(client, client.get(route("jobs", job_id)), _STEPS[absent.step])
        yield from (source for source in steps if source.node_id == absent.node_id)
        return
    with ignoring("TaskNotFound"):
        task = client.get(route("jobs", job_id, "tasks", str(absent.task_id)), {"$select": _TASK_FIELDS})
        yield from (
            each for each in _of_task(client, job_id, task) if not absent.members or each.member in absent.members
        )


def _of_task(client: Client, job_id: str, task: Json) -> Iterator[NodeOutput]:
    if task["state"] != "completed" or "nodeInfo" not in task:
        return
    pool_id, info = task["nodeInfo"]["poolId"], task["executionInfo"]
    if not executions.has_members(task):
        folder = route("jobs", job_id, "tasks", task["id"], "files")
        yield NodeOutput(pool_id, task["nodeInfo"]["nodeId"], folder, info, executions.try_number(info), task["id"])
        return
    with ignoring("TaskNotFound"):  # It was deleted after it was listed.
        gang = queries.gang(client, job_id, task["id"])
        for member in gang["members"]:
            if "startTime" in member:
                folder = _node_folder(pool_id, member["nodeId"], member["directory"])
                label = executions.member_label(member)
                yield NodeOutput(pool_id, member["nodeId"], folder, member, gang["attempt"], task["id"], label)


def _of_step(client: Client, job: Json, step: str) -> Iterator[NodeOutput]:
    for job_node in queries.job_nodes(client, job):
        if info := job_node.get(step):
            yield _on_node(job_node["poolId"], job_node["nodeId"], info["taskRootDirectory"], info)


def of_start_tasks(pool_id: str, nodes: list[Json]) -> Iterator[NodeOutput]:
    for node in nodes:
        if info := node.get("startTaskInfo"):
            yield _on_node(pool_id, node["id"], layout.STARTUP, info)


def _on_node(pool_id: str, node_id: str, directory: str, info: Json) -> NodeOutput:
    return NodeOutput(pool_id, node_id, _node_folder(pool_id, node_id, directory), info, executions.try_number(info))


def _node_folder(pool_id: str, node_id: str, directory: str) -> str:
    return route("pools", pool_id, "nodes", node_id, "files", *directory.split("/"))
