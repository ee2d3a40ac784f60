"""One chaos run: work under fire, a calm in which it must all end, and then the evidence."""

import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from random import Random

from batchyard.client import logs
from batchyard.client.errors import ClientError, ignoring
from batchyard.client.events import events
from batchyard.client.http import OWN_ROUTES
from batchyard.model.replies.logs import Output
from tests.chaos import leaks, plans
from tests.chaos.accounts import USERS, Rotator, Uploader, container_client
from tests.chaos.customers import STORAGE, Customer, RoamingClient, Scene, Watcher, fetch_outputs
from tests.chaos.evidence import Evidence, Log, Records, Result
from tests.chaos.waiting import PATIENCE, ChaosError, expect, expect_none

FLOOD, MIXED = "flood", "mixed"
# The first owns the flood and the blobs, and the second has a key that keeps changing.
_COLLEAGUE, _ROTATED = "ada", "bo"
_REPLAYED = 50_000
_LEAK_PATIENCE = 20
_SECONDS_BETWEEN_REPORTS = 15


def run_trial(directory, target, seed, kills, say=print):
    """The seed fixes the jobs, the victims and the pauses. Where a kill lands is also up to the machine."""
    for name in ("locks", "tries"):
        (directory / name).mkdir(parents=True)
    plans.make_folder_to_ship(directory / "shipped")
    evidence, records = Evidence(), Records(directory / "records")
    with target, RoamingClient(target) as client:
        trial = _Trial(Scene(directory, target, records, evidence), seed, client, say)
        try:
            trial.run(kills)
        except (ChaosError, ClientError, TimeoutError) as error:
            evidence.mishaps.append(f"the run broke off: {error}")
        finally:
            trial.dismiss_workers()
    evidence.read_records(records.path.read_text())
    evidence.background_starts = target.background_starts
    for log in filter(Path.exists, target.logs):
        lines = log.read_text(errors="replace").splitlines()
        if found := next(filter(re.compile("Traceback|CRITICAL").search, lines), None):
            evidence.mishaps.append(f"{log} holds: {found}")
    return evidence


class _Trial:
    def __init__(self, scene, seed, client, say):
        self._scene, self._seed, self._client, self._say = scene, seed, client, say
        self._target, self._evidence = scene.target, scene.evidence
        self._watcher = Watcher(scene)
        self._customers, self._others = [], []
        self._keys = {MIXED: client.credentials.key}
        self._began = self._reported = time.monotonic()
        self._struck = 0

    def run(self, kills):
        self._watcher.start()
        self._set_up()
        self._phase("mild", list(islice(cycle(self._target.mild_strikes), kills // 3)), kills)
        self._evidence.sheltered = set(self._evidence.jobs)
        rest = list(islice(cycle(self._target.strikes), kills - kills // 3))
        self._phase("any", Random(self._seed).sample(rest, len(rest)), kills)
        self._report("reading the server's final state")
        self._gather_evidence()
        self._replay_events()
        self._evidence.is_whole = True
        self._report("deleting everything, and looking for what stays")
        self._clear_away()

    def _report(self, news):
        self._reported = time.monotonic()
        self._say(f"{self._reported - self._began:5.0f} s  {news}")

    def _set_up(self):
        add_user = partial(self._client.call, "POST", USERS, None)
        add_user({"name": _ROTATED, "trusted": True})
        self._keys[FLOOD] = add_user({"name": _COLLEAGUE, "trusted": True})["key"]
        for pool, key in self._keys.items():
            body = {"id": pool, "targetDedicatedNodes": min(self._target.pool_sizes), "taskSlotsPerNode": plans.SLOTS}
            with RoamingClient(self._target, key) as client:
                client.request("POST", "/pools", body=body)
        container_client(self._scene, self._client.credentials._replace(key=self._keys[FLOOD])).create_container()

    def dismiss_workers(self):
        for worker in (self._watcher, *self._customers, *self._others, *self._readers()):
            worker.dismissed.set()

    def _readers(self):
        return [reader for customer in self._customers for reader in customer.readers]

    def _phase(self, name, strikes, total):
        self._customers = [self._customer(name, FLOOD, at_once=1), self._customer(name, MIXED, at_once=3)]
        self._others = [
            Uploader(self._scene, self._keys[FLOOD], Random(f"{self._seed} {name} blobs")),
            Rotator(self._scene, _ROTATED),
        ]
        workers = [*self._customers, *self._others]
        for worker in workers:
            worker.start()
        killer = self._target.killer(self._scene.records, Random(f"{self._seed} {name} kills"))
        for strike in strikes:
            killer.strike(strike)
            self._struck += 1
            self._check_clients()
            if time.monotonic() > self._reported + _SECONDS_BETWEEN_REPORTS:
                self._report(f"{self._struck} of {total} kills, {len(self._watcher.ended_jobs)} jobs ended")
        self._report(f"{self._struck} of {total} kills, waiting for the work to end")
        expect("the server to start", self._target.is_ready)
        for worker in workers:
            worker.dismissed.set()
        self._expect_none("clients to finish their requests", lambda: _alive(workers))
        self._expect_none(
            "the events that jobs have ended", lambda: self._evidence.jobs.keys() - self._watcher.ended_jobs
        )
        self._expect_none("followers to end with their jobs", lambda: _alive(self._readers()))

    def _expect_none(self, what, find):
        # A transfer whose server lost its power first waits two minutes for an answer.
        expect_none(what, lambda: self._check_clients() or find(), 2 * PATIENCE)

    def _check_clients(self):
        self._target.is_ready()
        if self._evidence.mishaps:
            raise ChaosError("a client gave up")

    def _customer(self, phase, pool, at_once):
        random, numbers = Random(f"{self._seed} {phase} {pool} jobs"), count()
        made = []

        def make_job():
            job_id = f"{phase}-{pool}-{(number := next(numbers))}"
            if pool == FLOOD:
                return (plans.sweep if number % 2 else plans.flood)(random, job_id, pool)
            if len(made) % 3 == 1 and made[-1].fate != plans.DELETE:
                made.append(plans.sequel(random, job_id, made[-1]))
            else:
                made.append(plans.mixture(random, job_id, pool))
            return made[-1]

        return Customer(
            self._scene,
            self._keys[pool],
            watcher=self._watcher,
            random=Random(f"{self._seed} {phase} {pool} requests"),
            pool=pool,
            inputs=plans.BLOBS if pool == FLOOD else plans.INPUTS,
            make_job=make_job,
            at_once=at_once,
        )

    def _gather_evidence(self):
        client, evidence = self._client, self._evidence
        expect_none(
            "pools to be steady",
            lambda: [pool["id"] for pool in client.items("/pools") if pool["allocationState"] != "steady"],
        )
        evidence.job_states = {job["id"]: job["state"] for job in client.items("/jobs")}
        # So that the server answers one request while the next is being made.
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(self._gather_job, evidence.job_states))
        nodes = (node for pool in (FLOOD, MIXED) for node in client.items(f"/pools/{pool}/nodes"))
        evidence.nodes = {node["id"] for node in nodes if node["state"] != "leavingpool"}
        for container in plans.CONTAINERS:
            with ignoring("ContainerNotFound"):
                for file in client.items(f"{STORAGE}/{container}"):
                    name = f"{container}/{file['name']}"
                    evidence.stored[name] = client.request("GET", f"{STORAGE}/{name}").content

    def _gather_job(self, job):
        evidence = self._evidence
        with RoamingClient(self._target) as client:
            for task in list(client.items(f"/jobs/{job}/tasks")):
                key = job, task["id"]
                evidence.results[key] = Result.of(task)
                evidence.tries[key] = client.get(f"{OWN_ROUTES}/jobs/{job}/tasks/{task['id']}/tries")["value"]
            evidence.logs.extend(_logs_of(client, job))
            if evidence.jobs[job].has_outputs:
                evidence.outputs[job] = fetch_outputs(client, job, self._scene.directory / "fetched" / job)

    def _replay_events(self):
        newest, live = next(events(self._client)).number, self._evidence.events
        expect(f"the watcher to get event {newest}", lambda: live and live[-1].number >= newest)
        self._watcher.dismissed.set()
        self._evidence.events = [event for event in live if event.number <= newest]
        first = max(newest - _REPLAYED, 0)
        history = (event for event in events(self._client, after=first) if event.kind != "ready")
        self._evidence.replayed = list(islice(history, newest - first))

    def _clear_away(self):
        for job in self._evidence.job_states:
            with ignoring("JobBeingDeleted"):
                self._client.request("DELETE", f"/jobs/{job}")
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
        self._target.shut_down()
        self._look_for(lambda target: target.leftovers())

    def _look_for(self, find):
        """Directories are deleted in the background, so a leak is what stays when no fewer are left for a while."""
        fewest, since = None, time.monotonic()
        while True:
            began = time.monotonic()
            left = find(self._target)
            if fewest is None or len(left) < fewest:
                fewest, since = len(left), time.monotonic()
            if not left or began > since + _LEAK_PATIENCE:
                self._evidence.leaks += sorted(left)
                return
            if began > self._reported + _SECONDS_BETWEEN_REPORTS:
                self._report(f"{len(left)} things are still to go")
            # A look at a long run's files is slow, and takes a core from their removal.
            time.sleep(0.05 + 5 * (time.monotonic() - began))


def _alive(workers):
    return [worker.name for worker in workers if worker.is_alive()]


def _logs_of(client, job):
    """Frames are joined as they come, so that one which is missing or doubled shows."""
    texts = defaultdict(str)
    for frame in logs.stream(client, job, {"of": "tasks,preparation,release"}, after=0):
        if isinstance(frame, Output):
            texts[frame.source, frame.stream] += frame.data.decode()
    return [Log(job, of.task_id or of.step, of.number, stream, text) for (of, stream), text in texts.items()]
