"""Waits until a job or a task is over, and says if it succeeded, at a cost that does not depend on the job's size."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from batchyard.cli.output import executions
from batchyard.cli.output.display import Json, counted
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.signals import unmasking_signals
from batchyard.cli.status import explanations, queries
from batchyard.cli.status.origin import Origin
from batchyard.client import events
from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client, route
from batchyard.client.reconnecting import ReconnectingClient
from batchyard.model.replies.events import DELETED, Progress
from batchyard.model.replies.explanations import Explanation

# A program that adds tasks one by one leaves its job done, or stuck, for a moment between two of them.
_SECONDS_TO_SETTLE = 1
_SECONDS_BEFORE_EXPLAINING = 3
_UNDER_WAY = ("waiting", "running", "stuck", "unreachable", "stopping", "deleting")
_BACKLOG = 10_000

_SECONDS_TO_WAIT_FOR_A_SERVER = 120


class WaitStatus(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STUCK = "stuck"
    DELETED = "deleted"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class WaitResult:
    status: WaitStatus
    sentence: str
    reasons: str = ""
    # False if a client that is still at work could overturn it.
    is_final: bool = True
    facts: Json = field(default_factory=dict)


class _ProgressReader:
    """Reads a job's progress stream, in a thread that ends with the program."""

    def __init__(self, stream: Iterator[Progress]) -> None:
        self._arrivals: queue.Queue[Progress | Exception] = queue.Queue(_BACKLOG)
        with unmasking_signals():
            threading.Thread(target=self._read, args=(stream,), daemon=True).start()

    def take(self, seconds: float | None) -> list[Progress]:
        """All that has arrived, after waiting so long for the first. Raises what the stream raised."""
        items: list[Progress] = []
        with suppress(queue.Empty), unmasking_signals():
            while len(items) < _BACKLOG:
                item = self._arrivals.get(block=not items, timeout=seconds)
                if isinstance(item, Exception):
                    raise item
                items.append(item)
        return items

    def _read(self, stream: Iterator[Progress]) -> None:
        try:
            for item in stream:
                self._arrivals.put(item)
        except Exception as error:
            self._arrivals.put(error)


class Watch(ABC):
    """With `patient`, as with `wait --patient`, work that is stuck is waited for like any other."""

    def __init__(self, client: Client, job_id: str, say: Callable[[str], None], *, patient: bool = False) -> None:
        self.client = client
        self.job_id = job_id
        self.tentative: WaitResult | None = None
        self._say = say
        self._waits_when_stuck = patient
        self._said: set[str] = set()
        self._reader = _ProgressReader(events.progress(client, job_id))
        self.progress: Progress = self._reader.take(None)[-1]
        self._changed = self._tentative_since = time.monotonic()

    def look(self, seconds: float) -> WaitResult | None:
        """Wait at most so long for an update."""
        try:
            result = self._settled_result()
            if result is None and (updates := self._reader.take(seconds)):
                self.progress, self._changed = updates[-1], time.monotonic()
        except RefusedError as error:
            if error.code not in ("JobNotFound", "TaskNotFound"):
                raise
            return self._deleted()
        return result

    @property
    def subject(self) -> str:
        return f"Job {self.job_id}"

    def tally(self) -> str:
        return executions.tally(self._counts(), has_ended=self.progress.state in executions.ENDED_JOB_STATES)

    def _counts(self) -> dict[str, int]:
        return {name: getattr(self.progress, name) for name in ("active", "running", "succeeded", "failed")}

    def _settled_result(self) -> WaitResult | None:
        if self.progress.state in (DELETED, "deleting"):
            return self._deleted()
        result = self._evaluate()
        if result is not None and result.status is WaitStatus.STUCK and self._waits_when_stuck:
            self._say_once(result.reasons)
            result = None
        if result is None or result.is_final:
            self.tentative = None
            return result
        if self.tentative is None or (self.tentative.status, self.tentative.facts) != (result.status, result.facts):
            self._tentative_since = time.monotonic()
        self.tentative = result
        return result if time.monotonic() - self._tentative_since >= _SECONDS_TO_SETTLE else None

    @abstractmethod
    def _evaluate(self) -> WaitResult | None:
        """None while the work goes on."""

    def _deleted(self) -> WaitResult:
        return WaitResult(WaitStatus.DELETED, f"{self.subject} was deleted.")

    def _is_quiet(self) -> bool:
        return time.monotonic() - self._changed > _SECONDS_BEFORE_EXPLAINING

    def _say_once(self, message: str, topic: str | None = None) -> None:
        if (topic or message) not in self._said:
            self._said.add(topic or message)
            self._say(message)


class JobWatch(Watch):
    def _evaluate(self) -> WaitResult | None:
        now = self.progress
        if now.state == "completed":
            return self._final_result(queries.job(self.client, self.job_id))
        if now.state == "terminating" or now.running:
            return None
        if now.stuck:
            reasons = explanations.describe(queries.job_explanation(self.client, self.job_id).waiting)
            sentence = f"{self.subject} can never finish as things stand. Tasks: {self.tally()}."
            return WaitResult(WaitStatus.STUCK, sentence, reasons, is_final=False, facts=self._counts())
        if now.active:
            for waiting in queries.job_explanation(self.client, self.job_id).waiting[:1] if self._is_quiet() else ():
                self._say_once(f"Nothing is running. {explanations.describe([waiting])}", waiting.code)
            return None
        return self._evaluate_idle_job()

    def _evaluate_idle_job(self) -> WaitResult | None:
        """Most programs written for Batch leave their job active after its last task."""
        if not self.progress.succeeded + self.progress.failed:
            self._say_once(f"{self.subject} has no tasks yet. Waiting for some.")
            return None
        job = queries.job(self.client, self.job_id)
        if job["status"]["result"] == "waiting" and "detail" in job["status"] and self._is_quiet():
            self._say_once(job["status"]["detail"])
        return self._final_result(job)

    def _final_result(self, job: Json) -> WaitResult | None:
        now, status = self.progress, job["status"]
        if status["result"] in _UNDER_WAY:
            # It has been retried, or given more tasks, since the last word of its progress.
            return None
        # A job that is disabled has no result of its own.
        results = [share["result"] for share in status["tasks"]] if job["state"] == "disabled" else [status["result"]]
        counts, origin = self._counts() | {"completed": now.succeeded + now.failed}, Origin.of(job)
        missing = origin.missing_tasks(job, counts) if origin else 0
        is_success = results == ["succeeded"] and not missing
        reasons = []
        if not is_success:
            why = queries.job_explanation(self.client, self.job_id)
            reasons = [
                status.get("detail", "") if now.state == "completed" else "",
                f"The job ended before {counted(missing, 'task')} had been submitted." if missing else "",
                *explanations.describe_steps(why.steps),
                explanations.describe(why.failed),
            ]
        sentence = f"{self.subject} {executions.predicate(status)}. Tasks: {executions.shares(status)}."
        result = WaitStatus.SUCCEEDED if is_success else WaitStatus.FAILED
        facts = self._counts() | {"status": status}
        return WaitResult(result, sentence, "\n".join(filter(None, reasons)), now.state == "completed", facts)


class TaskWatch(Watch):
    """The job's progress only wakes it. The event stream would cost as much as the job has tasks."""

    def __init__(
        self, client: Client, job_id: str, task_id: str, say: Callable[[str], None], *, patient: bool = False
    ) -> None:
        super().__init__(client, job_id, say, patient=patient)
        self._task_id = task_id
        self._path = route("jobs", job_id, "tasks", task_id)

    @property
    def subject(self) -> str:
        return f"Task {self._task_id} of job {self.job_id}"

    def _evaluate(self) -> WaitResult | None:
        task = self.client.get(self._path, {"$select": "state,executionInfo,status"})
        facts = {"exitCode": task["executionInfo"].get("exitCode")}
        if task["executionInfo"].get("result") == "success":
            return WaitResult(WaitStatus.SUCCEEDED, f"{self.subject} succeeded.", facts=facts)
        if task["state"] not in ("active", "completed"):
            return None
        explanation = msgspec.convert(queries.task_explanation(self.client, self.job_id, self._task_id), Explanation)
        reasons = explanations.describe([explanation])
        if task["state"] == "completed":
            return WaitResult(
                WaitStatus.FAILED, f"{self.subject} {executions.predicate(task['status'])}.", reasons, facts=facts
            )
        if explanation.stuck and self.progress.state == "completed":
            return WaitResult(WaitStatus.FAILED, f"{self.subject} did not run.", reasons, facts=facts)
        # A task that runs, such as a job manager, may yet add the parent.
        if explanation.stuck and not (explanation.code == "ParentMissing" and self.progress.running):
            return WaitResult(WaitStatus.STUCK, f"{self.subject} can never run as things stand.", reasons, False, facts)
        if self._is_quiet():
            self._say_once(reasons, explanation.code)
        return None


def reconnecting_client(credentials: Credentials, terminal: Terminal) -> ReconnectingClient:
    """Lets a command that stays with its work outlast a restart of the server."""

    def report_outage(cause: str) -> None:
        if credentials.directory and credentials.directory.stop_mark.exists():
            cause = (
                f"it was stopped with `batchyard stop`. This waits {_SECONDS_TO_WAIT_FOR_A_SERVER} s "
                "for `batchyard run`, `retry` or `serve` to let the work go on."
            )
        terminal.say(f"Waiting for the server: {cause}", "yellow")

    return ReconnectingClient(credentials, _SECONDS_TO_WAIT_FOR_A_SERVER, report_outage)
