"""The clients of a chaos run. They repeat a request until it is answered, and note what they were told."""

import shutil
import threading
import time
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from batchyard.cli.files.outputs import download
from batchyard.cli.files.shipping import Shipment
from batchyard.cli.follow.follower import Follower
from batchyard.cli.follow.node_files import LogOptions
from batchyard.cli.follow.printer import Printer
from batchyard.cli.follow.writers import WriterFactory
from batchyard.cli.output.terminal import STDOUT
from batchyard.cli.run.submission import with_shipment
from batchyard.client.errors import UnreachableError, ignoring
from batchyard.client.events import events
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.client.reconnecting import ReconnectingClient
from tests.chaos import plans
from tests.chaos.evidence import Evidence, Records, Result
from tests.chaos.waiting import PATIENCE, ChaosError, expect, insist

STORAGE = f"{OWN_ROUTES}/storage"


@dataclass(frozen=True)
class Scene:
    """What all the clients of a run share."""

    directory: Path
    target: object
    records: Records
    evidence: Evidence


class RoamingClient:
    """Sends each request to where the target's server is at that moment, with the first key or another."""

    def __init__(self, target, key=None):
        self._target, self._key = target, key or target.credentials.key
        self._client = Client(self.credentials)

    @property
    def credentials(self):
        return self._target.credentials._replace(key=self._key)

    def __getattr__(self, name):
        if (credentials := self.credentials) != self._client.credentials:
            self._client.close()
            self._client = Client(credentials)
        return getattr(self._client, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.close()


class _FollowersClient(ReconnectingClient):
    """That of `run` looks in the data directory, but would also start a server there, which is the killer's job."""

    def __init__(self, roaming):
        super().__init__(roaming.credentials, PATIENCE, lambda _: None)
        self._roaming = roaming

    def _find_server(self):
        if (latest := self._roaming.credentials) != self.credentials:
            self._point_at(latest)


class Worker(threading.Thread):
    """A thread with a client of its own. Whatever goes wrong in it is evidence."""

    def __init__(self, scene, key=None, name=None):
        super().__init__(daemon=True, name=name or f"the {type(self).__name__.lower()}")
        self.scene, self.evidence = scene, scene.evidence
        self.client = RoamingClient(scene.target, key)
        self.dismissed = threading.Event()

    def run(self):
        try:
            with self.client:
                self.work()
        except Exception as error:
            self.evidence.mishaps.append(f"{self.name} met {error!r}")


class Watcher(Worker):
    """Follows the event stream from its very start, through every restart."""

    def __init__(self, scene):
        super().__init__(scene)
        self.ended_jobs = set()

    def work(self):
        for event in events(self.client, after=0, timeout=PATIENCE):
            if self.dismissed.is_set():
                return
            if event.kind != "ready":
                self.evidence.events.append(event)
            if event.kind == "job" and event.state in ("completed", "deleted"):
                self.scene.records.add("over", event.id)
                self.ended_jobs.add(event.id)


class Reader(Worker):
    """Follows one job's output and then fetches its files, as `run` does. It stands in for the terminal."""

    def __init__(self, scene, key, job):
        super().__init__(scene, key, f"the follower of {job.id}")
        self._job = job
        self._printed, self._said = bytearray(), []

    def work(self):
        job_id = self._job.id
        with _FollowersClient(self.client) as client:
            printer = Printer(client, job_id, WriterFactory(self, named=True, is_raw=True), LogOptions(follow=True))
            with Follower(client, job_id, printer) as follower:
                while not follower.has_ended:
                    if self.dismissed.is_set():
                        return
                    follower.wait(1)
                    list(follower.poll())
            self.scene.records.add("over", job_id)
            self.evidence.followed[job_id] = [line.partition("] ")[2] for line in self._printed.decode().splitlines()]
            if printer.has_losses:
                self.evidence.follower_losses[job_id] = self._said
            if self._job.has_outputs:
                self.evidence.fetched[job_id] = fetch_outputs(client, job_id, self.scene.directory / "fetched" / job_id)

    def is_open(self, _stream):
        return True

    def relay(self, stream, data):
        self._printed += data if stream == STDOUT else b""

    def say(self, message, _style=""):
        self._said.append(message)


class Customer(Worker):
    """Keeps a few jobs going on one pool, and resizes it now and then."""

    def __init__(self, scene, key, *, watcher, random, pool, inputs, make_job, at_once):
        super().__init__(scene, key, f"the customer of {pool}")
        self._directory, self._watcher, self._random = scene.directory, watcher, random
        self._pool, self._make_job, self._at_once = pool, make_job, at_once
        self._inputs, self._size = inputs, None
        self._jobs, self._open = [], []
        self.readers = []

    def work(self):
        while True:
            expect(f"one of {self._open} to end", lambda: self.dismissed.is_set() or self._has_room(), 5 * PATIENCE)
            if self.dismissed.is_set():
                return
            job = self._make_job()
            self._submit(job)
            self._look_at(self._random.choice(self._jobs[-3:]))
            self._settle(job)
            if self._random.random() < 0.4:
                self._resize(self._random.choice(self.scene.target.pool_sizes))

    def _has_room(self):
        self._open = [job for job in self._open if job not in self._watcher.ended_jobs]
        return len(self._open) < self._at_once

    def _submit(self, job):
        name, content = f"{self._inputs}/{job.id}", job.id.encode()
        insist(lambda: self.client.upload(f"{STORAGE}/{name}", [content], len(content)))
        self.evidence.files[name] = content
        self.scene.records.add("begin", job.id)
        self._add_job(job)
        self.evidence.jobs[job.id] = job
        self._jobs.append(job.id)
        self._open.append(job.id)
        if job.fate != plans.DELETE:
            self.readers.append(Reader(self.scene, self.client.credentials.key, job))
            self.readers[-1].start()
        for first in range(0, len(job.tasks), 100):
            tasks = [plans.task_body(job, task, self._directory) for task in job.tasks[first : first + 100]]
            for answer in self._send("POST", f"/jobs/{job.id}/addtaskcollection", {"value": tasks}).json()["value"]:
                if answer["status"] != "success" and answer["error"]["code"] != "TaskExists":
                    raise ChaosError(f"a task of {job.id} was refused: {answer}")

    def _add_job(self, job):
        shipment, tries = Shipment(self._directory / "shipped") if job.is_shipped else None, count()
        body = plans.job_body(job, self._directory) | ({"workingFiles": shipment.reference} if shipment else {})

        def send():
            with ignoring(*(["JobExists"] if next(tries) else [])):
                post = partial(self.client.request, "POST", "/jobs", body=body)
                with_shipment(self.client, shipment, lambda _: None, post)

        insist(send)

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
            # Outputs that nobody has fetched are given up only on purpose.
            query = {"force": "true"} if job.has_outputs else None
            self._send("DELETE", path, None, "JobBeingDeleted", "JobNotFound", query=query)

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

    def _send(self, method, path, body, *echoes, query=None):
        """`echoes` are the refusals that show that a try which got no answer was carried out."""
        tries = count()

        def send():
            with ignoring(*(echoes if next(tries) else ())):
                return self.client.request(method, path, query=query, body=body)

        return insist(send)


def _is_done(task):
    return task["state"] == "completed"


def fetch_outputs(client, job_id, folder):
    """By their paths. A fetch that was cut short is repeated into the same folder, as it tells its user to."""

    def fetch():
        said = []
        if not download(client, job_id, folder, said.append):
            raise UnreachableError(f"the outputs of {job_id} were not fetched: {said}")

    insist(fetch)
    found = (path for path in folder.glob("*/**/*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in found}
    shutil.rmtree(folder, ignore_errors=True)
    return files
