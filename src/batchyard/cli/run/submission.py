"""The requests that put a plan on a server. Each is safe to send twice."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec.structs import replace

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.jobfile.checks import LARGEST_REQUEST
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.output.executions import JOB_HAS_ENDED
from batchyard.cli.status import owners, queries
from batchyard.client.errors import RefusedError, ignoring
from batchyard.client.http import Client, route
from batchyard.model.specs import wire
from batchyard.model.specs.fields import MetadataItem
from batchyard.model.specs.jobs import MARK_OF_RUN, JobSpec, OnAllTasksComplete
from batchyard.model.specs.runs import DEFAULT_POOL
from batchyard.model.specs.tasks import TaskSpec

if TYPE_CHECKING:
    from batchyard.cli.files.shipping import Shipment

T = TypeVar("T")

_MOST_TASKS_PER_REQUEST = 100
_ENVELOPE = len('{"value":[]}')
_LONGEST_ID = 64
_ID_IS_TAKEN = ("JobExists", "JobScheduleWithSameIdExists", *JOB_HAS_ENDED)


def outputs_parent(plan: Plan) -> Path | None:
    """The folder in which the job's outputs get a folder that is named after it."""
    return (plan.outputs.to or plan.folder / "outputs") if plan.outputs else None


class Submission:
    def __init__(self, client: Client, plan: Plan, shipment: "Shipment | None", say: Callable[[str], None]) -> None:
        self.plan = plan
        # None until the job exists. It differs from the plan's if that is taken.
        self.job_id: str | None = None
        # The other user whose job has the plan's id.
        self.rival: str | None = None
        self._client = client
        self._shipment = shipment
        self._say = say
        # If an id is taken, the mark tells a try of ours whose reply was lost from another client's job.
        self._mark = MetadataItem(name=MARK_OF_RUN, value=secrets.token_hex(8))

    def add_job(self) -> str:
        """Under the first id of NAME, NAME-2 and so on that neither a job nor a folder of outputs has."""
        remark = self._provide_pool()
        asked, outputs = self.plan.job.id, outputs_parent(self.plan)
        for number in count(1):
            suffix = f"-{number}" if number > 1 else ""
            job_id = asked[: _LONGEST_ID - len(suffix)] + suffix
            if not (outputs and (outputs / job_id).exists()) and self._try_id(job_id):
                break
        self.job_id = job_id
        # Only now, as a pool that exists may be one that this user cannot use.
        if remark:
            self._say(remark)
        return job_id

    def add_tasks(self, job_id: str, interrupted: Callable[[], object], accepted: Callable[[int], None]) -> None:
        """Add the tasks, and then let the job end with them. An early task's failure may end it sooner.

        `accepted` is called after each request, with how many the server has taken so far.
        """
        taken = 0
        with ignoring(*JOB_HAS_ENDED):
            for position, chunk in enumerate(chunks(self.plan.tasks)):
                # The first request is always made, so that a small job is whole and can be retried.
                if position and interrupted():
                    return
                self._add_chunk(job_id, chunk)
                taken += len(chunk)
                accepted(taken)
            end_with_its_tasks(self._client, job_id)

    def withdraw(self, job_id: str) -> None:
        """After a refusal. A job that lacks some of its tasks would never end, and one with none is of no use."""
        with ignoring(*JOB_HAS_ENDED, "JobNotFound"):
            if self._client.get(route("jobs", job_id, "tasks"), {"$select": "id", "maxresults": "1"})["value"]:
                self.terminate_job("RunFailed")
            else:
                self._client.request("DELETE", route("jobs", job_id), query={"force": "true"})
                self.job_id = None

    def terminate_job(self, reason: str) -> None:
        if self.job_id is not None:
            with ignoring(*JOB_HAS_ENDED, "JobNotFound"):
                path = route("jobs", self.job_id, "terminate")
                self._client.request("POST", path, body={"terminateReason": reason})

    def _provide_pool(self) -> str | None:
        """Returns what to tell the user."""
        pool_id = self.plan.job.pool_info.pool_id
        if self.plan.pool is not None:
            with ignoring("PoolExists"):
                self._client.request("POST", "/pools", body=self.plan.pool)
                return None
            return f"Pool {pool_id} exists already, and is used as it is."
        if pool_id is not None and not self._is_provided(pool_id):
            raise InputError(f"the job names the pool {pool_id}, which does not exist")
        return None

    def _is_provided(self, pool_id: str) -> bool:
        with ignoring("PoolNotFound"):
            return bool(self._client.get(route("pools", pool_id), {"$select": "id"}))
        return pool_id.lower() == DEFAULT_POOL and queries.default_pool(self._client).slots is not None

    def _try_id(self, job_id: str) -> bool:
        try:
            with_shipment(self._client, self._shipment, self._say, lambda: self._post_job(job_id))
        except RefusedError as error:
            if error.code not in _ID_IS_TAKEN:
                raise
            with ignoring("JobNotFound"):
                holder = self._client.get(route("jobs", job_id))
                if job_id == self.plan.job.id:
                    self.rival = owners.other_owner(self._client, holder)
                return wire.encode(self._mark) in holder.get("metadata", ())
            return False
        return True

    def _post_job(self, job_id: str) -> None:
        job: JobSpec = replace(
            self.plan.job,
            id=job_id,
            on_all_tasks_complete=OnAllTasksComplete.NO_ACTION,
            metadata=(*self.plan.job.metadata, self._mark),
            working_files=self._shipment.reference if self._shipment else self.plan.job.working_files,
        )
        self._client.request("POST", "/jobs", body=job)

    def _add_chunk(self, job_id: str, tasks: list[TaskSpec]) -> None:
        reply = self._client.request("POST", route("jobs", job_id, "addtaskcollection"), body={"value": tasks})
        for result in reply.json()["value"]:
            error = result.get("error")
            if error and error["code"] != "TaskExists":
                cause = error["message"]["value"].partition("\nRequestId:")[0]
                raise CommandError(f"the server refused the task {result['taskId']!r}: {cause} [{error['code']}]")


def with_shipment(
    client: Client, shipment: "Shipment | None", say: Callable[[str], None], request: Callable[[], T]
) -> T:
    """Make a request that names the shipped folder, and upload that only if the server lacks it.

    The refusal is what tells so: to ask first would race with the server's tidying.
    """
    if shipment is not None:
        with ignoring("InvalidApplicationPackageReferences"):
            return request()
        say(f"Shipping {shipment.selection.size} from {shipment.selection.root}")
        shipment.send(client)
    return request()


def end_with_its_tasks(client: Client, job_id: str) -> None:
    client.request("PATCH", route("jobs", job_id), body={"onAllTasksComplete": OnAllTasksComplete.TERMINATE_JOB})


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
