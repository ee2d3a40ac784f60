"""The clients of a chaos run. They repeat a request until it is answered, and note what they were told."""

import threading
import time
from itertools import count

from batchyard.cli.follow.follower import Follower
from batchyard.cli.follow.node_files import LogOptions
from batchyard.cli.follow.printer import Printer
from batchyard.cli.follow.writers import WriterFactory
from batchyard.cli.output.terminal import STDOUT
from batchyard.client.errors import RefusedError, UnreachableError, ignoring
from batchyard.client.events import events
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.client.reconnecting import ReconnectingClient
from tests.chaos import plans
from tests.chaos.evidence import Result
from tests.chaos.killer import PATIENCE, ChaosError
from tests.support.waiting import wait_for

STORAGE = f"{OWN_ROUTES}/storage"
BUSY = 503


class Worker(threading.Thread):
    """A thread with a client of its own. Whatever goes wrong in it is evidence."""

    def __init__(self, credentials, evidence):
        super().__init__(daemon=True)
        self.client, self.evidence = Client(credentials), evidence
        self.dismissed = threading.Event()

    def run(self):
        try:
            with self.client:
                self.work()
        except Exception as error:
            self.evidence.mishaps.append(f"{type(self).__name__} met {error!r}")


class Watcher(Worker):
    """Follows the event stream from its very start, through every restart."""

    def __init__(self, credentials, evidence):
        super().__init__(credentials, evidence)
        self.ended_jobs = set()

    def work(self):
        for event in events(self.client, after=0, timeout=PATIENCE):
            if self.dismissed.is_set():
                return
            if event.kind != "ready":
                self.evidence.events.append(event)
            if event.kind == "job" and event.state in ("completed", "deleted"):
                self.ended_jobs.add(event.id)


class Reader(Worker):
    """Follows one job's output as `run` does, and stands in for the terminal."""

    def __init__(self, credentials, evidence, job_id):
        super().__init__(credentials, evidence)
        self._job_id = job_id
        self._printed, self._said = b"", []

    def work(self):
        with ReconnectingClient(self.client.credentials, PATIENCE, lambda _: None) as client:
            printer = Printer(
                client, self._job_id, WriterFactory(self, named=True, is_raw=True), LogOptions(follow=True)
            )
            with Follower(client, self._job_id, printer) as follower:
                while not follower.has_ended:
                    if self.dismissed.is_set():
                        return
                    follower.wait(1)
                    list(follower.poll())
        if printer.has_losses:
            raise ChaosError(f"output of {self._job_id} was missed: {self._said}")
        self.evidence.followed[self._job_id] = [line.partition("] ")[2] for line in self._printed.decode().splitlines()]

    def is_open(self, _stream):
        return True

    def relay(self, stream, data):
        self._printed += data if stream == STDOUT else b""

    def say(self, message, _style=""):
        self._said.append(message)


class Customer(Worker):
    """Keeps a few jobs going on one pool, and resizes it now and then."""

    def __init__(self, credentials, evidence, *, directory, watcher, random, pool, inputs, make_job, at_once):
        super().__init__(credentials, evidence)
        self._directory, self._watcher, self._random = directory, watcher, random
        self._pool, self._make_job, self._at_once = pool, make_job, at_once
        self._inputs, self._size = inputs, None
        self._jobs = []
        self.readers = []

    def work(self):
        while True:
            wait_for(lambda: self.dismissed.is_set() or self._has_room(), 3 * PATIENCE)
            if self.dismissed.is_set():
                return
            job = self._make_job()
            self._submit(job)
            self._look_at(self._random.choice(self._jobs[-3:]))
            self._settle(job)
            if self._random.random() < 0.4:
                self._resize(self._random.choice(plans.POOL_SIZES))

    def _has_room(self):
        return len(set(self._jobs) - self._watcher.ended_jobs) < self._at_once

    def _submit(self, job):
        name, content = f"{self._inputs}/{job.id}", job.id.encode()
        insist(lambda: self.client.upload(f"{STORAGE}/{name}", [content], len(content)))
        self.evidence.files[name] = content
        self._send("POST", "/jobs", plans.job_body(job, self._directory), "JobExists")
        self.evidence.jobs[job.id] = job
        self._jobs.append(job.id)
        if job.fate != plans.DELETE:
            self.readers.append(Reader(self.client.credentials, self.evidence, job.id))
            self.readers[-1].start()
        for first in range(0, len(job.tasks), 100):
            tasks = [plans.task_body(job, task, self._directory) for task in job.tasks[first : first + 100]]
            for answer in self._send("POST", f"/jobs/{job.id}/addtaskcollection", {"value": tasks}).json()["value"]:
                if answer["status"] != "success" and answer["error"]["code"] != "TaskExists":
                    raise ChaosError(f"a task of {job.id} was refused: {answer}")

    def _settle(self, job):
        path = f"/jobs/{job.id}"
        if job.fate == plans.FINISH:
            self._send("PATCH", path, {"onAllTasksComplete": "terminatejob"}, "JobBeingTerminated", "JobCompleted")
            return
        time.sleep(self._random.uniform(0, 1))
        self._look_at(job.id)
        if job.fate == plans.TERMINATE:
            self._send("POST", f"{path}/terminate", {}, "JobBeingTerminated", "JobCompleted")
        else:
            self._send("DELETE", path, None, "JobBeingDeleted", "JobNotFound")

    def _look_at(self, job_id):
        with ignoring("JobNotFound", "JobBeingDeleted"):
            tasks = insist(lambda: list(self.client.items(f"/jobs/{job_id}/tasks")))
            self.evidence.seen += [((job_id, each["id"]), Result.of(each)) for each in tasks if _is_done(each)]

    def _resize(self, size):
        pool = insist(lambda: self.client.get(f"/pools/{self._pool}"))
        if self._size not in (None, pool["targetDedicatedNodes"]):
            raise ChaosError(f"the resize of {self._pool} to {self._size} was lost")
        if pool["allocationState"] == "steady":
            # Running tasks are left to finish, so that no resize can be the excuse for a second run.
            body = {"targetDedicatedNodes": size, "nodeDeallocationOption": "taskcompletion"}
            self._send("POST", f"/pools/{self._pool}/resize", body, "PoolBeingResized")
            self._size = size

    def _send(self, method, path, body, *echoes):
        """`echoes` are the refusals that show that a try which got no answer was carried out."""
        tries = count()

        def send():
            with ignoring(*(echoes if next(tries) else ())):
                return self.client.request(method, path, body=body)

        return insist(send)


def _is_done(task):
    return task["state"] == "completed"


def insist(request):
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return request()
        except (UnreachableError, RefusedError) as error:
            if time.monotonic() > deadline or (isinstance(error, RefusedError) and error.status != BUSY):
                raise
        time.sleep(0.05)
