"""`batchyard logs`: what a job, a task or a node's own steps have written, and what they go on to write."""

import time
from contextlib import closing
from dataclasses import replace

from batchyard.cli import executions, explanations, queries
from batchyard.cli.account import lookup
from batchyard.cli.account.feeds import Feed
from batchyard.cli.account.verdicts import JobWatch, Result, TaskWatch, Verdict
from batchyard.cli.display import Json
from batchyard.cli.errors import FAILED, CommandError
from batchyard.cli.logs import sources
from batchyard.cli.logs.reader import LogOptions, Reader
from batchyard.cli.patience import patient_client
from batchyard.cli.streams import TASK_FIELDS
from batchyard.cli.terminal import Terminal
from batchyard.client import events
from batchyard.client.errors import ignoring
from batchyard.client.http import Client, route
from batchyard.model.events import EventKind

_PAUSE = 0.2
_STEPS = {
    "preparation": ("jobPreparationTask", executions.PREPARATION),
    "release": ("jobReleaseTask", executions.RELEASE),
}
_BEFORE_START_TASK = ("creating", "starting", "waitingforstarttask", "rebooting", "reimaging")


class Logs:
    """Each method returns the exit status."""

    def __init__(self, probe: Client, options: LogOptions) -> None:
        self._terminal = Terminal()
        self._client = patient_client(probe.credentials, self._terminal) if options.follow else probe
        self._options = options

    def of_task(self, job_id: str, task_id: str) -> int:
        job = lookup.job(self._client, job_id)
        task = lookup.task(self._client, job["id"], task_id)
        watch = TaskWatch(self._client, job["id"], task["id"], self._terminal.say) if self._options.follow else None
        with closing(self._reader(job, named=False)) as reader:
            verdict = None
            self._copy_task(reader, job, task["id"])
            reader.tail = None
            while watch and verdict is None:
                # The verdict is read first, so that the last copy comes after the last line.
                verdict = watch.look(_PAUSE)
                self._copy_task(reader, job, task["id"])
        if not reader.has_read and not watch:
            self._terminal.say(f"There is no output. {explanations.task_report(self._client, job['id'], task['id'])}")
        return self._conclude(reader, verdict)

    def of_job(self, job_id: str) -> int:
        job = lookup.job(self._client, job_id)
        counts = queries.task_counts(self._client, job["id"])
        total = counts["active"] + counts["running"] + counts["completed"]
        may_grow = job["state"] != "completed" and job.get("onAllTasksComplete") != "terminatejob"
        named = total > 1 or (self._options.follow and (may_grow or "jobManagerTask" in job))
        with closing(self._reader(job, named=named)) as reader:
            if self._options.follow:
                verdict = self._follow_job(reader, job)
            else:
                verdict = None
                self._copy_all_tasks(reader, job)
        if not reader.has_read and verdict is None:
            self._terminal.say(f"No task of job {job['id']} has started. `batchyard why {job['id']}` says why.")
        return self._conclude(reader, verdict)

    def of_step(self, job_id: str, step: str) -> int:
        job, (setting, key) = lookup.job(self._client, job_id), _STEPS[step]
        if setting not in job:
            raise CommandError(f"job {job['id']} has no {step} task")
        watch = JobWatch(self._client, job["id"], self._terminal.say) if self._options.follow else None
        with closing(self._reader(job, named=self._options.node_id is None)) as reader:
            verdict, is_last = None, False
            while not is_last:
                verdict = watch.look(_PAUSE) if watch else None
                # Release runs only when the job ends, which may be long after its last task.
                if watch and verdict and step == "release" and not verdict.is_final:
                    time.sleep(_PAUSE)
                    verdict = None
                is_last = watch is None or verdict is not None
                with ignoring("JobNotFound"):
                    for source in sources.of_step(self._client, job, key):
                        reader.copy(source)
                reader.tail = None
        if not reader.has_read:
            self._terminal.say(
                f"The {step} task of job {job['id']} has not run on {self._options.node_id or 'a node'}."
            )
        return self._conclude(reader, verdict)

    def of_start_task(self, pool_id: str) -> int:
        pool = lookup.pool(self._client, pool_id)
        if "startTask" not in pool:
            raise CommandError(f"pool {pool['id']} has no start task")
        options, path = self._on_node_of(pool["id"]), route("pools", pool["id"])
        with closing(Reader(self._client, self._terminal, options, named=options.node_id is None)) as reader:
            while True:
                is_growing = self._client.get(path)["allocationState"] == "resizing"
                nodes = [node for node in self._client.items(f"{path}/nodes") if options.node_id in (None, node["id"])]
                found = list(sources.of_start_tasks(pool["id"], nodes))
                for source in found:
                    reader.copy(source)
                is_starting = is_growing or any(node["state"] in _BEFORE_START_TASK for node in nodes)
                if not options.follow or (not is_starting and all(source.is_over for source in found)):
                    break
                reader.tail = None
                time.sleep(_PAUSE)
        if not reader.has_read:
            self._terminal.say(f"The start task of pool {pool['id']} has not run on {options.node_id or 'a node'}.")
        return self._conclude(reader, None)

    def _reader(self, job: Json, *, named: bool) -> Reader:
        options = self._options
        if options.node_id is not None:
            # A node that is gone is still known by the job's visit to it.
            visited = {visit["nodeId"] for visit in queries.visits(self._client, job)}
            if options.node_id not in visited:
                options = self._on_node_of(job["executionInfo"]["poolId"])
        return Reader(self._client, self._terminal, options, job["id"], named=named)

    def _on_node_of(self, pool_id: str) -> LogOptions:
        if self._options.node_id is None:
            return self._options
        node = lookup.node(self._client, lookup.pool(self._client, pool_id)["id"], self._options.node_id)
        return replace(self._options, node_id=node["id"])

    def _follow_job(self, reader: Reader, job: Json) -> Verdict:
        """Only the tasks that run, and those that events name, are looked at."""
        watch = JobWatch(self._client, job["id"], self._terminal.say)
        feed = Feed(events.events(self._client, job=job["id"], kinds=[EventKind.TASK]))
        news = feed.take(None)
        running = self._copy_all_tasks(reader, job)
        reader.tail = None
        while (verdict := watch.look(_PAUSE)) is None:
            if any(event.kind is EventKind.RESET for event in news):
                running = self._copy_all_tasks(reader, job)
            touched = [event.id for event in news if event.kind is EventKind.TASK and event.state != "active"]
            running = [name for name in dict.fromkeys(running + touched) if self._copy_task(reader, job, name)]
            news = feed.take(0)
        # The verdict may have overtaken the last events.
        self._copy_all_tasks(reader, job)
        return verdict

    def _copy_all_tasks(self, reader: Reader, job: Json) -> list[str]:
        """Returns those that run."""
        running, query = [], {"$filter": "state ne 'active'", "$select": TASK_FIELDS}
        with ignoring("JobNotFound"):
            for task in self._client.items(route("jobs", job["id"], "tasks"), query):
                if self._copy(reader, job, task):
                    running.append(task["id"])
        return running

    def _copy_task(self, reader: Reader, job: Json, task_id: str) -> bool:
        """Whether it runs."""
        with ignoring("TaskNotFound", "JobNotFound"):
            task = self._client.get(route("jobs", job["id"], "tasks", task_id), {"$select": TASK_FIELDS})
            return self._copy(reader, job, task)
        return False

    def _copy(self, reader: Reader, job: Json, task: Json) -> bool:
        for source in sources.of_task(self._client, job["id"], task):
            reader.copy(source)
        return task["state"] in ("preparing", "running")

    def _conclude(self, reader: Reader, verdict: Verdict | None) -> int:
        """How the work went is for `wait` to tell by its status. Here it is whether all the output could be shown."""
        if verdict is None or verdict.result is Result.SUCCEEDED:
            return FAILED if reader.has_losses else 0
        is_cut_short = verdict.result is not Result.FAILED or not reader.has_read
        self._terminal.say(
            f"{verdict.sentence}\n{verdict.reasons}".strip() if is_cut_short else verdict.sentence, "red"
        )
        return FAILED if is_cut_short or reader.has_losses else 0
