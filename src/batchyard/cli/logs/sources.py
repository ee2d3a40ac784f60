"""Finds the processes whose output is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass

from batchyard.cli import executions, queries
from batchyard.cli.display import Json
from batchyard.cli.streams import node_folder
from batchyard.client.errors import ignoring
from batchyard.client.http import Client, route
from batchyard.model import layout


@dataclass(frozen=True)
class Source:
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


def of_task(client: Client, job_id: str, task: Json) -> Iterator[Source]:
    if task["state"] not in ("running", "completed") or "nodeInfo" not in task:
        return
    pool_id, info = task["nodeInfo"]["poolId"], task["executionInfo"]
    if not executions.has_members(task):
        folder = route("jobs", job_id, "tasks", task["id"], "files")
        yield Source(pool_id, task["nodeInfo"]["nodeId"], folder, info, executions.try_number(info), task["id"])
        return
    with ignoring("TaskNotFound"):  # It was deleted after it was listed.
        gang = queries.gang(client, job_id, task["id"])
        for member in gang["members"]:
            if "startTime" in member:
                folder = node_folder(pool_id, member["nodeId"], member["directory"])
                label = executions.member_label(member)
                yield Source(pool_id, member["nodeId"], folder, member, gang["attempt"], task["id"], label)


def of_step(client: Client, job: Json, step: str) -> Iterator[Source]:
    for visit in queries.visits(client, job):
        if info := visit.get(step):
            yield _on_node(visit["poolId"], visit["nodeId"], info["taskRootDirectory"], info)


def of_start_tasks(pool_id: str, nodes: list[Json]) -> Iterator[Source]:
    for node in nodes:
        if info := node.get("startTaskInfo"):
            yield _on_node(pool_id, node["id"], layout.STARTUP, info)


def _on_node(pool_id: str, node_id: str, directory: str, info: Json) -> Source:
    return Source(pool_id, node_id, node_folder(pool_id, node_id, directory), info, executions.try_number(info))
