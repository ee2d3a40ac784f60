"""Which of a job's logs a request asks for, and what they are called."""

import re
from dataclasses import dataclass
from functools import lru_cache, partial

from batchyard.api.http.request import ApiRequest
from batchyard.model.records import JobRecord, TaskRecord
from batchyard.model.replies.logs import Source, Step
from batchyard.store.queries import log_queries
from batchyard.store.queries.log_queries import Log

_NUMBER = re.compile(r"[0-9]{1,18}")
_TASKS = "tasks"
_NAMES_KEPT = 1024


def number(request: ApiRequest, name: str, least: int = 0) -> int | None:
    if name not in request.options:
        return None
    if not _NUMBER.fullmatch(request.options[name]) or int(request.options[name]) < least:
        raise request.bad_option(name, f"expected a whole number from {least}")
    return int(request.options[name])


@dataclass(frozen=True)
class LogSelection:
    job: JobRecord
    has_tasks: bool
    steps: tuple[Step, ...]
    task: TaskRecord | None
    node_id: str | None
    try_number: int | None

    @classmethod
    def of(cls, request: ApiRequest) -> "LogSelection":
        kinds = {kind.strip().lower() for kind in request.options.get("of", _TASKS).split(",")}
        if not kinds <= {_TASKS, *Step}:
            raise request.bad_option("of", f"expected some of {', '.join((_TASKS, *Step))}")
        job = request.read(lambda view: view.job(request.segment("job")))
        task_id = request.options.get("task")
        task = request.read(lambda view: view.task(job, task_id))[0] if task_id else None
        steps = tuple(step for step in Step if step in kinds)
        node_id = request.options["node"].lower() if "node" in request.options else None
        return cls(job, _TASKS in kinds, steps, task, node_id, number(request, "try", least=1))

    def covers(self, log: Log) -> bool:
        """Which try of a step a log is cannot be told from it alone, so all are covered."""
        if self.node_id not in (None, log.node):
            return False
        if not log.task:
            return step_of(log) in self.steps
        is_the_task = self.task is None or self.task.key == log.task
        return self.has_tasks and is_the_task and self.try_number in (None, log.number)


def step_of(log: Log) -> Step:
    return Step(log.part.partition(".")[0])


class SourceNames:
    """Logs know their tasks only by key, and their members by rank."""

    def __init__(self, request: ApiRequest) -> None:
        self.task = lru_cache(_NAMES_KEPT)(lambda key: request.read(partial(log_queries.task_by_key, key=key)))
        self.members = lru_cache(_NAMES_KEPT)(lambda key: request.read(partial(log_queries.member_labels, task=key)))

    def source(self, log: Log) -> Source | None:
        """None if its task has been deleted."""
        if not log.task:
            return Source(log=log.key, node_id=log.node, step=step_of(log))
        members = self.members(log.task) if log.part else []
        if (task := self.task(log.task)) is None or (log.part and not members):
            return None
        member = members[int(log.part)] if log.part else None
        return Source(log=log.key, node_id=log.node, task_id=task.id, member=member, number=log.number)
