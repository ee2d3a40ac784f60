"""The status of jobs, tasks and nodes: their records, and what only the scheduler and the agents know."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from batchyard.api.http.lists import is_named
from batchyard.api.http.request import ApiRequest
from batchyard.core.explain import explain, occupancy
from batchyard.model import status
from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.model.records import JobRecord, JobState, NodeRecord, TaskRecord
from batchyard.model.replies.status import Status
from batchyard.store.queries.view import View

# Batch has no such property, so it is left out unless $select names it.
STATUS = "status"
# Bounds the work of one step of the scheduler.
_JOBS_AT_ONCE = 50


@dataclass
class Survey:
    _caller: Caller
    _stuck: set[int] = field(default_factory=set)
    _unheard: occupancy.Unheard = field(default_factory=occupancy.Unheard)

    @classmethod
    async def of(cls, request: ApiRequest, jobs: Iterable[JobRecord] = ()) -> Self:
        """For these jobs and their tasks, and for any node. It waits for no agent."""
        survey, liveness = cls(request.caller), request.service.liveness
        idle = [job.key for job in jobs if _only_waits(job)]
        # The records can still be read while the scheduler takes no operations, as on a full disk.
        with suppress(BatchError):
            survey._unheard = await request.apply(occupancy.unheard, frozenset(liveness.silent))
            liveness.check_soon(survey._unheard.connected)
            for start in range(0, len(idle), _JOBS_AT_ONCE):
                survey._stuck |= await request.apply(explain.stuck_among, idle[start : start + _JOBS_AT_ONCE])
        return survey

    @classmethod
    async def if_selected(
        cls, request: ApiRequest, jobs: Callable[[View], Iterable[JobRecord]] | None = None
    ) -> Self | None:
        if not is_named(request, STATUS):
            return None
        return await cls.of(request, request.read(jobs) if jobs else ())

    def job(self, job: JobRecord) -> Status:
        found = status.of_job(job, is_stuck=job.key in self._stuck, is_unreachable=job.key in self._unheard.jobs)
        return found if self._caller.may(job.owner) else replace(found, detail="")

    def task(self, job: JobRecord, task: TaskRecord) -> Status:
        is_unreachable = task.key in self._unheard.tasks
        return status.of_task(job, task, is_stuck=job.key in self._stuck, is_unreachable=is_unreachable)

    def node(self, node: NodeRecord) -> Status:
        return status.of_node(node, is_unreachable=node.machine in self._unheard.machines)


def _only_waits(job: JobRecord) -> bool:
    return job.state is JobState.ACTIVE and job.task_counts.active > 0 and not job.task_counts.running
