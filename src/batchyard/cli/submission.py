"""The requests that put a plan on a server and take it off again. Each is safe to send twice."""

import secrets
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.jobfile.plan import LARGEST_REQUEST, Plan
from batchyard.client.errors import RefusedError, ignoring
from batchyard.client.http import Client, route
from batchyard.model import wire
from batchyard.model.fields import MetadataItem
from batchyard.model.jobs import OnAllTasksComplete, PoolInfo
from batchyard.model.tasks import TaskSpec

_MOST_TASKS_PER_REQUEST = 100
_ENVELOPE = len('{"value":[]}')
_JOB_HAS_ENDED = ("JobCompleted", "JobBeingTerminated", "JobBeingDeleted")


class Submission:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._plan = plan
        self._job_path = route("jobs", plan.job.id)
        # An auto pool's id is known once the job exists.
        self.pool_id = plan.job.pool_info.pool_id
        self.has_job = False

    def check(self) -> None:
        job = self._plan.job
        if self._exists(self._job_path):
            raise InputError(f"the job {job.id} exists already; give another id, or none for a new one each time")
        if self._plan.pool is None and self.pool_id and not self._exists(route("pools", self.pool_id)):
            raise InputError(f"job.poolInfo names the pool {self.pool_id}, which does not exist")

    def add_pool(self) -> bool:
        """Whether the pool is new."""
        if self._plan.pool is not None:
            with ignoring("PoolExists"):
                self._client.request("POST", "/pools", body=self._plan.pool)
                return True
        return False

    def add_job(self) -> None:
        # If the id is taken, the mark tells a try of ours whose reply was lost from another client's job.
        mark = MetadataItem(name="batchyard-run", value=secrets.token_hex(8))
        job = self._plan.job
        job = replace(job, on_all_tasks_complete=OnAllTasksComplete.NO_ACTION, metadata=(*job.metadata, mark))
        if auto_pool := job.pool_info.auto_pool_specification:
            # Otherwise the pool would go with the job, and take the last tasks' output along before it is read.
            job = replace(job, pool_info=PoolInfo(auto_pool_specification=replace(auto_pool, keep_alive=True)))
        try:
            self._client.request("POST", "/jobs", body=job)
        except RefusedError as error:
            if error.code != "JobExists" or wire.encode(mark) not in self._client.get(self._job_path).get(
                "metadata", ()
            ):
                raise
        self.has_job = True
        if auto_pool:
            self.pool_id = self._client.get(self._job_path)["executionInfo"].get("poolId")

    def add_tasks(self, interrupted: Callable[[], object]) -> None:
        """Add the tasks, and then let the job end with them. An early task's failure may end it sooner."""
        with ignoring(*_JOB_HAS_ENDED):
            for chunk in chunks(self._plan.tasks):
                if interrupted():
                    return
                self._add_chunk(chunk)
            closing = {"onAllTasksComplete": OnAllTasksComplete.TERMINATE_JOB}
            self._client.request("PATCH", self._job_path, body=closing)

    def terminate_job(self, reason: str) -> None:
        if self.has_job:
            with ignoring(*_JOB_HAS_ENDED, "JobNotFound"):
                self._client.request("POST", f"{self._job_path}/terminate", body={"terminateReason": reason})

    def delete_temporary_pool(self) -> None:
        if self._plan.pool_is_temporary and self.pool_id:
            with ignoring("PoolNotFound", "PoolBeingDeleted"):
                self._client.request("DELETE", route("pools", self.pool_id))

    def _exists(self, path: str) -> bool:
        with ignoring("JobNotFound", "PoolNotFound"):
            return bool(self._client.get(path, {"$select": "id"}))
        return False

    def _add_chunk(self, tasks: list[TaskSpec]) -> None:
        reply = self._client.request("POST", f"{self._job_path}/addtaskcollection", body={"value": tasks})
        for result in reply.json()["value"]:
            error = result.get("error")
            if error and error["code"] != "TaskExists":
                raise CommandError(f"the server refused the task {result['taskId']}: {error['message']['value']}")


def chunks(tasks: tuple[TaskSpec, ...]) -> Iterator[list[TaskSpec]]:
    chunk: list[TaskSpec] = []
    size = _ENVELOPE
    for task in tasks:
        task_size = len(msgspec.json.encode(task)) + len(",")
        if len(chunk) == _MOST_TASKS_PER_REQUEST or size + task_size > LARGEST_REQUEST:
            yield chunk
            chunk, size = [], _ENVELOPE
        chunk.append(task)
        size += task_size
    if chunk:
        yield chunk
