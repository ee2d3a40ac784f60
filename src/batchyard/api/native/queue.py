"""Numbered submissions, and one listing of jobs with their tasks, for commands that show a queue or its history."""

import re
from collections.abc import Callable
from functools import cache, cached_property, partial

from starlette.responses import Response

from batchyard.api.http.lists import next_link, resume_point
from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import urls
from batchyard.core.jobs import submissions
from batchyard.core.orders import outcomes
from batchyard.model.records import ENDED, JobRecord, JobState, Predecessor, TaskRecord, TaskState, TryResult
from batchyard.model.specs.runs import After
from batchyard.model.specs.submissions import MOST_COPIES, Submission
from batchyard.model.times import SECOND, UNLIMITED, Instant, parse_duration
from batchyard.store.queries import queue
from batchyard.store.queries.queue import JobSearch, ListedTask
from batchyard.store.queries.view import View

_JOBS_IN_A_PAGE = 1000
# A page ends with the job that brings it to either.
_TASKS_IN_A_PAGE = 5000
_TEXT_IN_A_PAGE = 4 * 1024 * 1024
_TIME = re.compile(r"-?[0-9]{1,11}(\.[0-9]{1,9})?")
_PLACED = [TaskState.PREPARING, TaskState.RUNNING]
_TASKS = {"all": list(TaskState), "unfinished": [TaskState.ACTIVE, *_PLACED], "none": []}


async def submit(request: ApiRequest) -> Response:
    job_id = await request.apply(submissions.submit, await request.body(Submission), request.caller.user.id)
    reply = json_reply({"id": job_id}, 201)
    reply.headers["Location"] = urls.job(request.base, job_id)
    return reply


async def list_queue(request: ApiRequest) -> Response:
    search, after = _search(request), resume_point(request) or "0"
    if not re.fullmatch("[0-9]{1,18}", after):
        raise request.bad_option("$skiptoken", "expected the token from an odata.nextLink")
    if (states := _TASKS.get(request.options.get("tasks", "all"))) is None:
        raise request.bad_option("tasks", f"expected one of {', '.join(_TASKS)}")
    return await request.scan(lambda view: json_reply(_Listing(request, view, states).page(search, int(after))))


def _search(request: ApiRequest) -> JobSearch:
    options, user = request.options, request.caller.user
    ids, names, pools = (
        options[name].lower().split(",") if name in options else None for name in ("ids", "owners", "pools")
    )
    owners = None if names is None else [each.id for each in request.service.users.current() if each.name in names]
    # The names of other users' jobs are theirs, so no search may confirm one.
    if request.flag("mine") or ("name" in options and not user.is_admin):
        owners = [user.id] if owners is None or user.id in owners else []
    since, until = _time(request, "since", 0 if ids else UNLIMITED), _time(request, "until", UNLIMITED)
    return JobSearch(ids, options.get("name"), owners, pools, since, until)


def _time(request: ApiRequest, name: str, default: Instant) -> Instant:
    if name not in request.options:
        return default
    if not _TIME.fullmatch(request.options[name]):
        raise request.bad_option(name, "expected the seconds since 1970")
    return round(float(request.options[name]) * SECOND)


class _Listing:
    def __init__(self, request: ApiRequest, view: View, states: list[TaskState]) -> None:
        self._request, self._view, self._states = request, view, states
        self._host_of: Callable[[str], str | None] = cache(partial(queue.host_of, view))

    @cached_property
    def _stopping(self) -> set[int]:
        return queue.stopping_tasks(self._view)

    def page(self, search: JobSearch, after: int) -> Json:
        jobs: list[Json] = []
        tasks = text = 0
        for key in queue.job_keys(self._view, search, after, _JOBS_IN_A_PAGE + 1):
            if len(jobs) == _JOBS_IN_A_PAGE or tasks >= _TASKS_IN_A_PAGE or text >= _TEXT_IN_A_PAGE:
                return {"value": jobs, "odata.nextLink": next_link(self._request, str(after))}
            job = self._view.job_by_key(key)
            assert job is not None
            jobs.append(self._job(job))
            after, tasks = key, tasks + len(jobs[-1]["tasks"])
            text += sum(len(item.name) + len(item.value) for item in job.spec.metadata)
        return {"value": jobs}

    def _job(self, job: JobRecord) -> Json:
        spec, counts, is_open = job.spec, job.task_counts, self._request.caller.may(job.owner)
        submitter = spec.run.submitter if spec.run else None
        # A sweep may have a million tasks, of which only so many run.
        states = self._states if job.numbers else [state for state in self._states if state in _PLACED]
        tasks = queue.tasks_of(self._view, job, states, MOST_COPIES) if states else []
        return {
            "id": spec.id,
            "number": job.numbers.first if job.numbers else None,
            "numbers": job.numbers.count if job.numbers else 0,
            "displayName": spec.display_name if is_open else None,
            "owner": self._request.service.users[job.owner].label,
            "user": submitter.user if submitter else None,
            "uid": int(submitter.uid) if submitter else None,
            "isRestricted": not is_open,
            "poolId": job.pool_id,
            "state": job.state,
            "terminateReason": job.terminate_reason if is_open else None,
            "priority": spec.priority,
            "maxParallelTasks": spec.max_parallel_tasks,
            "cwd": spec.run.cwd if spec.run and is_open else None,
            "metadata": {item.name: item.value for item in spec.metadata if is_open},
            "creationTime": _seconds(job.created),
            "releaseTime": _seconds(job.released),
            "endTime": _seconds(job.end_time),
            "taskCounts": {name: getattr(counts, name) for name in counts.__struct_fields__},
            "awaits": list(map(self._awaited, job.awaits)),
            "tasks": [self._task(job, task, is_open=is_open) for task in tasks],
        }

    def _awaited(self, awaited: Predecessor) -> Json:
        """What has ended and is still awaited has ended in the wrong way."""
        other = self._view.job_by_key(awaited.key)
        has_ended = other is None or other.state in (JobState.COMPLETED, JobState.DELETING)
        if awaited.task and not has_ended:
            has_ended = queue.task_state(self._view, awaited.task) in (None, TaskState.COMPLETED)
        return {
            "jobId": awaited.job_id,
            "taskId": awaited.task_id or None,
            "condition": awaited.condition,
            "isImpossible": has_ended and awaited.condition in (After.SUCCESS, After.FAILURE),
        }

    def _task(self, job: JobRecord, listed: ListedTask, *, is_open: bool) -> Json:
        task, failure = listed.record, listed.record.failure if is_open else None
        resources, usage, limit = (
            task.resources,
            task.usage if is_open else None,
            listed.time_limit and parse_duration(listed.time_limit),
        )
        node_ids = [member.node_id for member in task.gang.members] if task.gang else filter(None, [task.node_id])
        return {
            "id": task.id,
            "number": job.numbers.of(task.key) if job.numbers else None,
            "state": task.state,
            "isStopping": task.state in _PLACED and task.key in self._stopping,
            "startTime": _seconds(task.start_time),
            "endTime": _seconds(task.end_time),
            "exitCode": task.exit_code if is_open else None,
            "failure": failure
            and {"code": failure.code, "message": failure.message, "signal": outcomes.signal_of(failure)},
            "result": _result(task, listed.result),
            "tries": task.tries,
            "requeueCount": task.requeue_count,
            "slots": task.slots,
            "memory": resources.memory,
            "gpus": resources.gpu_count,
            "nodes": task.gang.nodes or (task.gang.size if task.gang.one_per_node else 1) if task.gang else 1,
            "hosts": [self._host_of(node_id) or node_id for node_id in node_ids],
            "timeLimit": _seconds(limit) if limit and limit < UNLIMITED else None,
            "cpuSeconds": _seconds(usage.user_time + usage.kernel_time) if usage else None,
            "peakMemory": usage.peak_memory if usage else None,
        }


def _result(task: TaskRecord, of_last_try: TryResult | None) -> TryResult | None:
    if task.state is not TaskState.COMPLETED:
        # Its job was ended, and has been opened again only for other tasks.
        return TryResult.CANCELLED if task.skipped else None
    if task.failure is None:
        return TryResult.SUCCEEDED
    if task.previous_state is TaskState.RUNNING and of_last_try is not None:
        return of_last_try
    # It was ended while it waited, so an earlier try has no say.
    return TryResult.CANCELLED if task.failure.code == ENDED else TryResult.FAILED


def _seconds(ticks: int | None) -> float | None:
    return None if ticks is None else ticks / SECOND
