"""`batchyard logs`: what a job, a task or a node's own steps have written, and what they go on to write."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from batchyard.cli.errors import FAILED, CommandError
from batchyard.cli.follow import sources
from batchyard.cli.follow.follower import Follower
from batchyard.cli.follow.node_files import LogOptions, NodeFiles
from batchyard.cli.follow.printer import Printer
from batchyard.cli.follow.writers import WriterFactory
from batchyard.cli.output.display import Json
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.status import explanations, lookup, queries
from batchyard.cli.status.watch import JobWatch, TaskWatch, WaitResult, WaitStatus, Watch, reconnecting_client
from batchyard.client import logs
from batchyard.client.errors import ignoring
from batchyard.client.http import Client, route
from batchyard.model.replies.logs import Step

_PAUSE = 0.2
_SETTINGS = {Step.PREPARATION: "jobPreparationTask", Step.RELEASE: "jobReleaseTask"}
# The watch tells of these.
_DELETED = ("JobNotFound", "TaskNotFound")
_BEFORE_START_TASK = ("creating", "starting", "waitingforstarttask", "rebooting", "reimaging")


class LogsCommand:
    """Each method returns the exit status."""

    def __init__(self, probe: Client, options: LogOptions) -> None:
        self._terminal = Terminal()
        self._client = reconnecting_client(probe.credentials, self._terminal) if options.follow else probe
        self._options = options

    def of_task(self, job_id: str, task_id: str) -> int:
        job = lookup.job(self._client, job_id)
        task = lookup.task(self._client, job["id"], task_id)
        watch = partial(TaskWatch, self._client, job["id"], task["id"], self._terminal.say)
        printer, result = self._copy(job, {"task": task["id"]}, watch, named=False)
        if not printer.has_read and result is None:
            self._check_try(printer, f"task {task['id']} has")
            self._terminal.say(f"There is no output. {explanations.task_report(self._client, job['id'], task['id'])}")
        elif result is None:
            self._say_verdict(job, task)
        return self._conclude(printer, result)

    def of_job(self, job_id: str) -> int:
        job = lookup.job(self._client, job_id)
        counts = queries.task_counts(self._client, job["id"])
        total = counts["active"] + counts["running"] + counts["completed"]
        may_grow = job["state"] != "completed" and job.get("onAllTasksComplete") != "terminatejob"
        named = total > 1 or (self._options.follow and (may_grow or "jobManagerTask" in job))
        watch = partial(JobWatch, self._client, job["id"], self._terminal.say)
        printer, result = self._copy(job, {}, watch, named=named)
        if not printer.has_read and result is None:
            self._check_try(printer, f"the tasks of job {job['id']} have")
            self._terminal.say(f"No task of job {job['id']} has started. `batchyard why {job['id']}` says why.")
        elif result is None and total == 1 and self._options.try_number is not None:
            for task in self._client.items(route("jobs", job["id"], "tasks")):
                self._say_verdict(job, task)
        return self._conclude(printer, result)

    def of_step(self, job_id: str, step: Step) -> int:
        job = lookup.job(self._client, job_id)
        if _SETTINGS[step] not in job:
            raise CommandError(f"job {job['id']} has no {step} task")
        watch = partial(JobWatch, self._client, job["id"], self._terminal.say)
        printer, result = self._copy(job, {"of": step}, watch, named=self._options.node_id is None)
        if not printer.has_read:
            self._check_try(printer, f"the {step} task of job {job['id']} has")
            self._terminal.say(
                f"The {step} task of job {job['id']} has not run on {self._options.node_id or 'a node'}."
            )
        return self._conclude(printer, result)

    def of_start_task(self, pool_id: str) -> int:
        pool = lookup.pool(self._client, pool_id)
        if "startTask" not in pool:
            raise CommandError(f"pool {pool['id']} has no start task")
        options, path = self._on_node_of(pool["id"]), route("pools", pool["id"])
        writers = WriterFactory(self._terminal, named=options.node_id is None, as_json=options.as_json)
        with closing(NodeFiles(self._client, writers, options)) as reader:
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

    def _copy(
        self, job: Json, query: dict[str, str], watch: Callable[[], Watch], *, named: bool
    ) -> tuple[Printer, WaitResult | None]:
        options = self._options_for(job)
        chosen = {"node": options.node_id, "try": options.try_number}
        query = query | {name: str(value) for name, value in chosen.items() if value is not None}
        writers = WriterFactory(self._terminal, named=named, as_json=options.as_json)
        with closing(Printer(self._client, job["id"], writers, options)) as printer:
            if options.follow:
                follower = Follower(self._client, job["id"], printer, query, ends_with_job=False)
                # Release runs only when the job ends, which may be long after its last task.
                return printer, self._follow(follower, watch(), to_the_end=query.get("of") == Step.RELEASE)
            tail = {} if options.tail is None else {"tail": str(options.tail)}
            for frame in logs.read(self._client, job["id"], query | tail):
                _exhaust(printer.show(frame))
        return printer, None

    def _follow(self, follower: Follower, watch: Watch, *, to_the_end: bool) -> WaitResult:
        _exhaust(follower.begin_with_latest(self._options.tail))
        with follower:
            while (result := watch.look(0)) is None or (to_the_end and not result.is_final):
                deadline = time.monotonic() + _PAUSE
                while (seconds := deadline - time.monotonic()) > 0:
                    follower.wait(seconds)
                    with ignoring(*_DELETED):
                        _exhaust(follower.poll())
            with ignoring(*_DELETED):
                _exhaust(follower.finish())
        return result

    def _say_verdict(self, job: Json, task: Json) -> None:
        """The members' output alone does not say which of them was at fault."""
        if (number := self._options.try_number) is not None and "gang" in task:
            # Only the latest tries are listed, while all have their logs.
            with suppress(CommandError):
                self._terminal.say(explanations.try_report(self._client, job["id"], task, number))

    def _check_try(self, printer: Printer, subject: str) -> None:
        if (number := self._options.try_number) is not None and number > printer.tries:
            latest = f"the latest is try {printer.tries}" if printer.tries else "none is on record"
            raise CommandError(f"{subject} no try {number}: {latest}")

    def _options_for(self, job: Json) -> LogOptions:
        options = self._options
        if options.node_id is not None:
            # A node that is gone is still known by the job's state on it.
            known = {job_node["nodeId"] for job_node in queries.job_nodes(self._client, job)}
            if options.node_id not in known:
                options = self._on_node_of(job["executionInfo"]["poolId"])
        return options

    def _on_node_of(self, pool_id: str) -> LogOptions:
        if self._options.node_id is None:
            return self._options
        node = lookup.node(self._client, lookup.pool(self._client, pool_id)["id"], self._options.node_id)
        return replace(self._options, node_id=node["id"])

    def _conclude(self, reader: Printer | NodeFiles, result: WaitResult | None) -> int:
        """How the work went is for `wait` to tell by its status. Here it is whether all the output could be shown."""
        if result is None or result.status is WaitStatus.SUCCEEDED:
            return FAILED if reader.has_losses else 0
        is_cut_short = result.status is not WaitStatus.FAILED or not reader.has_read
        self._terminal.say(f"{result.sentence}\n{result.reasons}".strip() if is_cut_short else result.sentence, "red")
        return FAILED if is_cut_short or reader.has_losses else 0


def _exhaust(steps: Iterator[None]) -> None:
    deque(steps, maxlen=0)
