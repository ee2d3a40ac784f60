"""One chaos run: work under fire, a calm in which it must all end, and then the evidence."""

import contextlib
import re
import time
from collections import defaultdict
from functools import partial
from itertools import count, islice
from pathlib import Path
from random import Random

from azure.storage.blob import ContainerClient

from batchyard.client import logs
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.errors import ClientError, ignoring
from batchyard.client.events import events
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.model.replies.logs import Output
from tests.chaos import leaks, plans
from tests.chaos.accounts import USERS, Rotator, Uploader
from tests.chaos.customers import STORAGE, Customer, Watcher
from tests.chaos.evidence import Evidence, Log, Result
from tests.chaos.killer import AGENT, BOTH, PATIENCE, SERVER, ChaosError, Killer, Target
from tests.support.waiting import wait_for

FLOOD, MIXED = "flood", "mixed"
# The first owns the flood and the blobs, and the second has a key that keeps changing.
_COLLEAGUE, _ROTATED = "ada", "bo"
_REPLAYED = 50_000
_LEAK_PATIENCE = 20


def run_trial(directory, seed, kills):
    """The seed fixes the jobs, the victims and the pauses. Where a kill lands is also up to the machine."""
    evidence = Evidence()
    for name in ("locks", "tries"):
        (directory / name).mkdir(parents=True)
    (directory / "records").touch()
    with (
        Target(directory / "data") as target,
        Client(Credentials(target.endpoint, target.account, target.key)) as client,
    ):
        trial = _Trial(directory, seed, target, client, evidence)
        try:
            trial.run(kills)
        except (ChaosError, ClientError, TimeoutError) as error:
            evidence.mishaps.append(f"the run broke off: {error}")
        finally:
            trial.dismiss_workers()
    evidence.read_records((directory / "records").read_text())
    evidence.background_starts = target.background_starts
    for log in filter(Path.exists, (target.log, DataDirectory(target.data).log, target.machine / "agent.log")):
        if found := re.search(r"^.*(Traceback|CRITICAL).*$", log.read_text(errors="replace"), re.MULTILINE):
            evidence.mishaps.append(f"{log} holds: {found[0]}")
    return evidence


class _Trial:
    def __init__(self, directory, seed, target, client, evidence):
        self._directory, self._seed, self._target = directory, seed, target
        self._client, self._evidence = client, evidence
        self._watcher = Watcher(client.credentials, evidence)
        self._customers, self._others = [], []
        self._owners = {MIXED: client.credentials}

    def run(self, kills):
        self._watcher.start()
        self._set_up()
        self._phase("server", [SERVER] * (kills // 3))
        self._evidence.sheltered = set(self._evidence.jobs)
        rest = [(AGENT, SERVER, BOTH, AGENT)[number % 4] for number in range(kills - kills // 3)]
        self._phase("any", Random(self._seed).sample(rest, len(rest)))
        self._gather_evidence()
        self._replay_events()
        self._evidence.is_whole = True
        self._clear_away()

    def _set_up(self):
        add_user = partial(self._client.call, "POST", USERS, None)
        add_user({"name": _ROTATED, "trusted": True})
        key = add_user({"name": _COLLEAGUE, "trusted": True})["key"]
        self._owners[FLOOD] = self._client.credentials._replace(key=key)
        for pool, owner in self._owners.items():
            body = {"id": pool, "targetDedicatedNodes": min(plans.POOL_SIZES), "taskSlotsPerNode": plans.SLOTS}
            with Client(owner) as client:
                client.request("POST", "/pools", body=body)
        ContainerClient.from_connection_string(
            self._owners[FLOOD].storage_connection_string, plans.BLOBS
        ).create_container()

    def dismiss_workers(self):
        for worker in (self._watcher, *self._customers, *self._others, *self._readers()):
            worker.dismissed.set()

    def _readers(self):
        return [reader for customer in self._customers for reader in customer.readers]

    def _phase(self, name, strikes):
        self._customers = [self._customer(name, FLOOD, at_once=1), self._customer(name, MIXED, at_once=3)]
        self._others = [
            Uploader(self._owners[FLOOD], self._evidence, Random(f"{self._seed} {name} blobs")),
            Rotator(self._client.credentials, self._evidence, _ROTATED),
        ]
        workers = [*self._customers, *self._others]
        for worker in workers:
            worker.start()
        killer = Killer(self._target, self._directory / "records", Random(f"{self._seed} {name} kills"))
        for victims in strikes:
            killer.strike(victims)
            if self._evidence.mishaps:
                raise ChaosError("a client gave up")
        wait_for(self._target.is_ready, PATIENCE)
        for worker in workers:
            worker.dismissed.set()
        for worker in workers:
            worker.join()
        # Whatever has not ended by then is for the judge.
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: self._target.is_ready() and self._watcher.ended_jobs >= set(self._evidence.jobs), PATIENCE)
            wait_for(lambda: not any(reader.is_alive() for reader in self._readers()), PATIENCE)

    def _customer(self, phase, pool, at_once):
        random, numbers = Random(f"{self._seed} {phase} {pool} jobs"), count()
        made = []

        def make_job():
            job_id = f"{phase}-{pool}-{next(numbers)}"
            if pool == FLOOD:
                return plans.flood(random, job_id, pool)
            if len(made) % 3 == 1 and made[-1].fate != plans.DELETE:
                made.append(plans.sequel(random, job_id, made[-1]))
            else:
                made.append(plans.mixture(random, job_id, pool))
            return made[-1]

        return Customer(
            self._owners[pool],
            self._evidence,
            directory=self._directory,
            watcher=self._watcher,
            random=Random(f"{self._seed} {phase} {pool} requests"),
            pool=pool,
            inputs=plans.BLOBS if pool == FLOOD else plans.INPUTS,
            make_job=make_job,
            at_once=at_once,
        )

    def _gather_evidence(self):
        client, evidence = self._client, self._evidence
        wait_for(lambda: all(pool["allocationState"] == "steady" for pool in client.items("/pools")), PATIENCE)
        evidence.last_agent = wait_for(self._target.agent, PATIENCE).pid
        evidence.job_states = {job["id"]: job["state"] for job in client.items("/jobs")}
        for job in evidence.job_states:
            evidence.results |= {(job, task["id"]): Result.of(task) for task in client.items(f"/jobs/{job}/tasks")}
            evidence.logs += self._logs_of(job)
            if evidence.jobs[job].after:
                evidence.trails |= self._trails_of(job)
        for job, task in evidence.results:
            evidence.tries[job, task] = client.get(f"{OWN_ROUTES}/jobs/{job}/tasks/{task}/tries")["value"]
        evidence.nodes = {node["id"] for pool in (FLOOD, MIXED) for node in client.items(f"/pools/{pool}/nodes")}
        for container in plans.CONTAINERS:
            with ignoring("ContainerNotFound"):
                for file in client.items(f"{STORAGE}/{container}"):
                    name = f"{container}/{file['name']}"
                    evidence.stored[name] = client.request("GET", f"{STORAGE}/{name}").content

    def _trails_of(self, job):
        return {
            (job, task["taskId"]): [int(pid) for pid in self._client.request("GET", entry["route"]).text.split()]
            for task in self._client.items(f"{OWN_ROUTES}/jobs/{job}/outputs")
            for entry in task["entries"]
        }

    def _logs_of(self, job):
        """Frames are joined as they come, so that one which is missing or doubled shows."""
        texts = defaultdict(str)
        for frame in logs.stream(self._client, job, {"of": "tasks,preparation,release"}, after=0):
            if isinstance(frame, Output):
                texts[frame.source, frame.stream] += frame.data.decode()
        return [Log(job, of.task_id or of.step, of.number, stream, text) for (of, stream), text in texts.items()]

    def _replay_events(self):
        newest, live = next(events(self._client)).number, self._evidence.events
        wait_for(lambda: live and live[-1].number >= newest, PATIENCE)
        self._watcher.dismissed.set()
        self._evidence.events = [event for event in live if event.number <= newest]
        first = max(newest - _REPLAYED, 0)
        history = (event for event in events(self._client, after=first) if event.kind != "ready")
        self._evidence.replayed = list(islice(history, newest - first))

    def _clear_away(self):
        for job in self._evidence.job_states:
            with ignoring("JobBeingDeleted"):
                # Nobody has told the server that its outputs were fetched.
                force = {"force": "true"} if self._evidence.jobs[job].after else None
                self._client.request("DELETE", f"/jobs/{job}", query=force)
        for name in self._evidence.stored:
            self._client.request("DELETE", f"{STORAGE}/{name}")
        # Not recursively, so that one which still holds something is refused.
        for container in plans.CONTAINERS:
            with ignoring("ContainerNotFound"):
                self._client.request("DELETE", f"{STORAGE}/{container}")
        self._look_for(leaks.of_jobs)
        for pool in (FLOOD, MIXED):
            self._client.request("DELETE", f"/pools/{pool}")
        self._look_for(leaks.of_pools)
        if status := self._target.stop():
            raise ChaosError(f"the server stopped with {status}")
        self._look_for(leaks.of_server)

    def _look_for(self, find):
        """Directories are deleted in the background, so a leak is what stays when nothing changes any more."""
        left = set(find(self._target))
        deadline = time.monotonic() + 5 * PATIENCE
        with contextlib.suppress(TimeoutError):
            while left and time.monotonic() < deadline:
                wait_for(lambda before=left: set(find(self._target)) != before, _LEAK_PATIENCE)
                left = set(find(self._target))
        self._evidence.leaks += sorted(left)
