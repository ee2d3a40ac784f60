"""The requests that put a plan on a server and take it off again. Each is safe to send twice."""

import dataclasses
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.executions import JOB_HAS_ENDED, MARK_OF_RUN
from batchyard.cli.jobfile.plan import LARGEST_REQUEST, Plan
from batchyard.cli.run import default_pools
from batchyard.cli.run.outputs import Routing
from batchyard.cli.run.shipping import Shipment
from batchyard.client.errors import RefusedError, ignoring
from batchyard.client.http import Client, route
from batchyard.model import wire
from batchyard.model.fields import MetadataItem
from batchyard.model.jobs import JobSpec, OnAllTasksComplete, PoolInfo
from batchyard.model.pools import PoolSpec
from batchyard.model.tasks import TaskSpec

_MOST_TASKS_PER_REQUEST = 100
_ENVELOPE = len('{"value":[]}')
_LONGEST_ID = 64
_ID_IS_TAKEN = ("JobExists", "JobScheduleWithSameIdExists", *JOB_HAS_ENDED)


def outputs_folder(plan: Plan, job_id: str) -> Path | None:
    return (plan.outputs.to or plan.folder / "outputs") / job_id if plan.outputs else None


class Submission:
    def __init__(
        self,
        client: Client,
        plan: Plan,
        shipment: Shipment | None,
        say: Callable[[str], None],
        *,
        attended: bool = True,
    ) -> None:
        # Its job's id changes if that is taken.
        self.plan = plan
        self.routing: Routing | None = None
        # An auto pool's id is known once the job exists.
        self.pool_id = plan.job.pool_info.pool_id
        self.has_job = False
        # Whether each task is known to be one process with one try.
        self.tasks_are_plain = plan.job.job_manager_task is None and not plan.job.constraints.max_task_retry_count
        self._client = client
        self._shipment = shipment
        self._say = say
        self._attended = attended
        # If an id is taken, the mark tells a try of ours whose reply was lost from another client's job.
        self._mark = MetadataItem(name=MARK_OF_RUN, value=secrets.token_hex(8))

    @property
    def job_id(self) -> str:
        return self.plan.job.id

    @property
    def _job_path(self) -> str:
        return route("jobs", self.job_id)

    def check(self) -> None:
        if self.plan.pool is None and self.pool_id and not self._pool_exists(self.pool_id):
            raise InputError(f"the job names the pool {self.pool_id}, which does not exist")

    def add_pool(self) -> None:
        if (pool := self.plan.pool) is None:
            return
        with ignoring("PoolExists"):
            self._client.request("POST", "/pools", body=pool)
            return
        if pool.id.startswith(default_pools.SHARED_PREFIX):
            self._refill(pool)
        else:
            self._say(f"Pool {pool.id} exists already, and is used as it is.")

    def add_job(self) -> None:
        """Under the first id of NAME, NAME-2 and so on that neither a job nor a folder of outputs has."""
        asked = self.job_id
        for number in count(1):
            suffix = f"-{number}" if number > 1 else ""
            job = replace(self.plan.job, id=asked[: _LONGEST_ID - len(suffix)] + suffix)
            self.plan = dataclasses.replace(self.plan, job=job)
            folder = outputs_folder(self.plan, job.id)
            if not (folder and folder.exists()) and self._try_id():
                break
        self.has_job = True
        if self.job_id != asked:
            self._say(f"The id {asked} was used before, so this job is {self.job_id}.")
        if self.pool_id is None:
            self.pool_id = self._client.get(self._job_path)["executionInfo"].get("poolId")

    def add_tasks(self, interrupted: Callable[[], object]) -> None:
        """Add the tasks, and then let the job end with them. An early task's failure may end it sooner."""
        tasks: Iterable[TaskSpec] = self.plan.tasks
        if routing := self.routing:
            routing.open(self._client)
            tasks = (routing.sending(routing.receiving(task)) for task in tasks)
        with ignoring(*JOB_HAS_ENDED):
            for chunk in chunks(tasks):
                if interrupted():
                    return
                self._add_chunk(chunk)
            closing = {"onAllTasksComplete": OnAllTasksComplete.TERMINATE_JOB}
            self._client.request("PATCH", self._job_path, body=closing)

    def terminate_job(self, reason: str) -> None:
        if self.has_job:
            with ignoring(*JOB_HAS_ENDED, "JobNotFound"):
                self._client.request("POST", f"{self._job_path}/terminate", body={"terminateReason": reason})

    def delete_temporary_pool(self) -> None:
        if self.plan.pool_is_temporary and self.pool_id:
            with ignoring("PoolNotFound", "PoolBeingDeleted"):
                self._client.request("DELETE", route("pools", self.pool_id))

    def _refill(self, pool: PoolSpec) -> None:
        """A shared pool may have been emptied, to give its machines back."""
        path, wanted = route("pools", pool.id), pool.target_dedicated_nodes
        if self._client.get(path).get("targetDedicatedNodes", 0) < wanted:
            self._client.request("POST", f"{path}/resize", body={"targetDedicatedNodes": wanted})

    def _try_id(self) -> bool:
        if self.plan.outputs:
            self.routing = Routing(self.job_id, self.plan.outputs.patterns, self.plan.tasks)
        try:
            self._post_job()
        except RefusedError as error:
            if error.code not in _ID_IS_TAKEN:
                raise
            with ignoring("JobNotFound"):
                return wire.encode(self._mark) in self._client.get(self._job_path).get("metadata", ())
            return False
        return True

    def _post_job(self) -> None:
        """The server's refusal is what tells that it lacks the folder: to ask first would race with its tidying."""
        if self._shipment is not None:
            with ignoring("InvalidApplicationPackageReferences"):
                self._client.request("POST", "/jobs", body=self._job())
                return
            self._say(f"Shipping {self._shipment.selection.size} from {self._shipment.selection.root}")
            self._shipment.send(self._client)
        self._client.request("POST", "/jobs", body=self._job())

    def _job(self) -> JobSpec:
        job = self.plan.job
        job = replace(job, on_all_tasks_complete=OnAllTasksComplete.NO_ACTION, metadata=(*job.metadata, self._mark))
        if self._shipment is not None:
            job = replace(job, working_files=self._shipment.reference)
        if self.routing is not None:
            manager = job.job_manager_task and self.routing.sending(job.job_manager_task)
            job = replace(job, metadata=(*job.metadata, self.routing.metadata), job_manager_task=manager)
        if self._attended and (auto_pool := job.pool_info.auto_pool_specification):
            # Otherwise the pool would go with the job, and take the last tasks' output along before it is read.
            job = replace(job, pool_info=PoolInfo(auto_pool_specification=replace(auto_pool, keep_alive=True)))
        return job

    def _pool_exists(self, pool_id: str) -> bool:
        with ignoring("PoolNotFound"):
            return bool(self._client.get(route("pools", pool_id), {"$select": "id"}))
        return False

    def _add_chunk(self, tasks: list[TaskSpec]) -> None:
        if any(task.gang or task.multi_instance_settings or task.constraints.max_task_retry_count for task in tasks):
            self.tasks_are_plain = False
        reply = self._client.request("POST", f"{self._job_path}/addtaskcollection", body={"value": tasks})
        for result in reply.json()["value"]:
            error = result.get("error")
            if error and error["code"] != "TaskExists":
                raise CommandError(f"the server refused the task {result['taskId']}: {error['message']['value']}")


def chunks(tasks: Iterable[TaskSpec]) -> Iterator[list[TaskSpec]]:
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
