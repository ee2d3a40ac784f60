"""A job and all its tasks in one request, under a number that the server chooses."""

from typing import Annotated

import msgspec
from msgspec.structs import asdict, replace

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import Id, at_most
from batchyard.model.specs.jobs import JobSpec, OnAllTasksComplete
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.wire import Spec

MOST_COPIES = 10_000
# Each copy is stored, so a small request could otherwise write gigabytes in one commit.
MOST_BYTES_COPIED = 32 * 1024 * 1024


class UnnamedJob(JobSpec, frozen=True, kw_only=True):
    id: Id = ""

    def check(self) -> None:
        super().check()
        if self.id:
            raise PropertyError("id", "the server chooses it", self.id)
        if self.job_manager_task is not None:
            raise PropertyError("jobManagerTask", "a submission has all its tasks from the start")

    def named(self, job_id: str) -> JobSpec:
        return replace(JobSpec(**asdict(self)), id=job_id, on_all_tasks_complete=OnAllTasksComplete.TERMINATE_JOB)


class UnnamedTask(TaskSpec, frozen=True, kw_only=True):
    id: Id = ""

    def check(self) -> None:
        super().check()
        if self.id:
            raise PropertyError("id", "give it in taskIds", self.id)

    def named(self, task_id: str) -> TaskSpec:
        return replace(TaskSpec(**asdict(self)), id=task_id)


class Submission(Spec, frozen=True, kw_only=True):
    job: UnnamedJob
    task: UnnamedTask
    # The job gets a copy of the task for each.
    task_ids: Annotated[tuple[Id, ...], at_most(MOST_COPIES)] = ("0",)
    disabled: bool = False

    def check(self) -> None:
        if not self.task_ids or len({task_id.lower() for task_id in self.task_ids}) < len(self.task_ids):
            raise PropertyError("taskIds", "must have at least one id, and none twice")
        if len(msgspec.json.encode(self.task)) * len(self.task_ids) > MOST_BYTES_COPIED:
            raise PropertyError("task", f"its copies may total {MOST_BYTES_COPIED} bytes; give the job what they share")
