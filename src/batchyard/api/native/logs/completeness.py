"""Compares the tries that the scheduler knows of with the logs that have arrived."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from batchyard.api.http.request import ApiRequest
from batchyard.api.native.logs.selection import LogSelection, SourceNames
from batchyard.model.records import JobNodeRecord, TaskRecord, TaskState
from batchyard.model.replies.logs import Absent, Step
from batchyard.store.queries import log_queries
from batchyard.store.queries.log_queries import Log
from batchyard.store.queries.view import View

_TASKS_AT_ONCE = 500
_SECONDS_FOR_RUNNING_TASKS = 2
# For a machine that is silent or away, and for a backlog that is arriving.
_SECONDS_FOR_A_MACHINE = 30
_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(frozen=True)
class TryLogs:
    """One try of a task, or one step on a node."""

    logs: list[Log]
    is_over: bool
    absent: Absent | None = None
    tries: int = 0
    # It ended before a process started, and its log, if any, is empty.
    had_no_process: bool = False

    @property
    def unfinished(self) -> list[Log]:
        return [log for log in self.logs if self.is_over and not log.ended]

    @property
    def is_whole(self) -> bool:
        return not self.unfinished and (self.absent is None or self.had_no_process)


class CompletenessCheck:
    """With `patient`, it also waits for a machine that is out of reach."""

    def __init__(self, request: ApiRequest, selection: LogSelection, names: SourceNames, *, patient: bool) -> None:
        self._request = request
        self._logs = request.service.logs
        self._selection = selection
        self._names = names
        self._patient = patient
        self._seconds_left: float = _SECONDS_FOR_A_MACHINE

    async def catch_up(self) -> bool:
        """Whether there is nothing more to wait for."""
        machines = self._request.read(partial(log_queries.machines_of, job=self._selection.job.key))
        is_done = await self._logs.catch_up(machines, _SECONDS_FOR_RUNNING_TASKS)
        return is_done and not (self._patient and not all(map(self._logs.is_connected, machines)))

    async def pages(self) -> AsyncIterator[list[TryLogs]]:
        """Tasks come in the order of their ids. An empty page means that it is still waiting."""
        async for find in self._finders():
            # The records were read first, so all that they call ended is there once the machines have been asked.
            page, is_last = await asyncio.to_thread(self._logs.look, find), self._seconds_left <= 0
            while not is_last and not all(try_logs.is_whole for try_logs in page):
                began = time.monotonic()
                if not (is_last := await self.catch_up()):
                    yield []
                    await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
                before, page = page, await asyncio.to_thread(self._logs.look, find)
                if page == before:
                    self._seconds_left -= time.monotonic() - began
                is_last |= self._seconds_left <= 0 or self._request.service.is_stopping
            yield page

    async def _finders(self) -> AsyncIterator[Callable[[View], list[TryLogs]]]:
        selection, job = self._selection, self._selection.job.key
        if selection.steps:
            yield partial(self._find_steps, await self._request.scan(partial(log_queries.job_nodes, job=job)))
        if selection.has_tasks and selection.task is not None:
            task = self._request.read(partial(log_queries.task_by_key, key=selection.task.key))
            yield partial(self._find_tasks, [task] if task else [])
        elif selection.has_tasks:
            after = partial(log_queries.tasks_after, job=job, limit=_TASKS_AT_ONCE)
            name = ""
            while tasks := await self._request.scan(partial(after, name=name)):
                yield partial(self._find_tasks, tasks)
                name = tasks[-1].id.lower()

    def _find_tasks(self, tasks: list[TaskRecord], logs: View) -> list[TryLogs]:
        return [self._find_task(task, logs) for task in tasks]

    def _find_task(self, task: TaskRecord, logs: View) -> TryLogs:
        number = self._selection.try_number or task.tries
        if number > task.tries:
            return TryLogs([], is_over=False, tries=task.tries)
        found = log_queries.logs_of_try(logs, task.job, task.key, number)
        absent, had_no_process = None, False
        if number < task.tries:
            absent = None if found else Absent(task_id=task.id, number=number, is_latest=False)
        elif task.state is TaskState.COMPLETED and task.node_id is not None:
            had_no_process = task.gang is None and task.exit_code is None
            had_no_process &= not any(log.stdout_size or log.stderr_size for log in found)
            members = self._members_without_log(task, found)
            if members or (task.gang is None and (had_no_process or not found)):
                absent = Absent(task_id=task.id, members=members or None, number=number)
        is_over = number < task.tries or task.state is not TaskState.RUNNING
        return TryLogs(list(filter(self._selection.covers, found)), is_over, absent, task.tries, had_no_process)

    def _members_without_log(self, task: TaskRecord, found: list[Log]) -> list[str]:
        parts = {log.part for log in found}
        ranks = [
            rank
            for rank, member in enumerate(task.gang.members if task.gang else ())
            if member.execution is not None and member.execution.exit_code is not None and str(rank) not in parts
        ]
        labels = self._names.members(task.key) if ranks else []
        return [labels[rank] for rank in ranks if rank < len(labels)]

    def _find_steps(self, job_nodes: list[JobNodeRecord], logs: View) -> list[TryLogs]:
        by_part = log_queries.logs_of_steps(logs, self._selection.job.key)
        return [try_logs for job_node in job_nodes for try_logs in self._find_on_node(job_node, by_part)]

    def _find_on_node(self, job_node: JobNodeRecord, by_part: dict[str, list[Log]]) -> Iterator[TryLogs]:
        for step in self._selection.steps if self._selection.node_id in (None, job_node.node_id) else ():
            execution = job_node.preparation if step is Step.PREPARATION else job_node.release
            tries = by_part.get(f"{step}.{job_node.node_id}", [])
            number = self._selection.try_number or len(tries)
            found = tries[number - 1 : number]
            is_over = number < len(tries) or execution is None or execution.end_time is not None
            absent, had_no_process = None, False
            if execution is not None and is_over and number == len(tries):
                had_no_process = execution.exit_code is None and not any(
                    log.stdout_size + log.stderr_size for log in found
                )
                absent = Absent(step=step, node_id=job_node.node_id) if had_no_process or not found else None
            yield TryLogs(found, is_over, absent, len(tries), had_no_process)
