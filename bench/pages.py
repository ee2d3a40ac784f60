"""Times the dashboard's pages in Chromium, over a large account, beside those of another commit."""

import argparse
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from operator import truediv
from pathlib import Path

import msgspec
from msgspec.structs import replace
from playwright.sync_api import Page, Request, sync_playwright

from batchyard.client.datadir import DataDirectory
from batchyard.client.http import OWN_ROUTES
from batchyard.model.records import JobRecord, TryRecord, TryResult
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.wire import decode
from batchyard.model.store import Changes
from batchyard.model.times import SECOND
from batchyard.model.usage import Usage
from batchyard.store.database import Database
from bench.account import add_job, prepare, serving, submit, task, time_tasks
from bench.options import positive
from bench.report import at_most, show_table, show_verdicts
from tests.support.waiting import wait_for

_ROOT = Path(__file__).parents[1]
_PAGES = {
    "The first page": "",
    "Jobs": "jobs",
    "Jobs, far down": "jobs?skip=4000",
    "Jobs, by a word": "jobs?text=small-49",
    "A finished sweep": "jobs/sweep",
    "Its failed tasks": "jobs/sweep?state=failed",
    "A queued job": "jobs/queued",
    "A task": "jobs/sweep/tasks/task-0",
    "Pools": "pools",
    "Machines": "machines",
}
# An older commit may have nothing to compare these with.
_SEARCHES = {
    "Jobs, by state": "jobs?state=failed",
    "The sweep, by a word": "jobs/sweep?text=9999",
    "The sweep, by a value": "jobs/sweep?text=lr%3D0.5",
    "The sweep, sorted by time": "jobs/sweep?sort=-time",
    "The sweep, sorted by memory": "jobs/sweep?sort=-memory",
    "The sweep, sorted by a value": "jobs/sweep?sort=sweep.lr",
}
# What "no slower" allows for the drift of a machine's speed.
_LIMIT = 1.2
_QUIET = 0.25
_COPIES_PER_COMMIT = 20_000


def _swept(number: int) -> dict:
    rate = str(number % 1000 / 1000)
    settings = [{"name": "BATCHYARD_SWEEP_LR", "value": rate}]
    return task(number) | {"displayName": f"lr={rate}", "environmentSettings": settings}


def _serve(directory: Path, tasks: int, jobs: int) -> None:
    """Runs on the code of the commit that is measured. It prints a link, and serves until its input ends."""
    with serving(directory) as (_, client):
        prepare(client, "sweep", metadata=[{"name": "batchyard-sweep", "value": '["lr"]'}])
        add_job(client, "small", "sweep")
        for job in ("small", "sweep"):
            time_tasks(client, job, 1, _swept)
        client.request("POST", "/jobs/small/terminate")
        wait_for(lambda: client.get("/jobs/small")["state"] == "completed")
    # By SQL, which reads a completed job in the same way on every commit.
    with closing(sqlite3.connect(DataDirectory(directory).database)) as connection:
        stored = {
            name: msgspec.json.decode(text, type=JobRecord)
            for name, text in connection.execute("SELECT name, record FROM jobs")
        }
    with closing(Database(DataDirectory(directory).database)) as database:
        for name, amount in (("small", jobs), ("sweep", tasks)):
            for first in range(1, amount, _COPIES_PER_COMMIT):
                database.write(_copies(database, stored[name], range(first, min(first + _COPIES_PER_COMMIT, amount))))
                database.commit()
    with serving(directory) as (server, client):
        prepare(client, "queued", nodes=0)
        submit(client, "queued", range(tasks))
        sys.stdin.readline()
        print(server.endpoint + client.request("POST", f"{OWN_ROUTES}/dashboard/tickets").json()["path"], flush=True)
        sys.stdin.read()


def _copies(database: Database, job: JobRecord, numbers: range) -> Changes:
    """Of the sweep's task, or of the whole of the small job."""
    original, counters = database.task(job.key, task(0)["id"]), database.counters()
    spec = database.task_spec(original.key)
    changes = Changes(counters=counters, jobs={job.key: job})
    for number in numbers:
        counters.last_key += 2
        key = counters.last_key
        if job.spec.id == "small":
            changes.jobs[key - 1] = replace(job, key=key - 1, spec=replace(job.spec, id=f"small-{number}"))
            changes.tasks[key], changes.task_specs[key] = replace(original, key=key, job=key - 1), spec
            continue
        copy = changes.task_specs[key] = decode(TaskSpec, _swept(number))
        start = original.end_time - (number * 7919 % 60_000 + 1) * SECOND // 1000
        changes.tasks[key] = replace(original, key=key, id=copy.id, start_time=start)
        times = {
            "start_time": start,
            "end_time": original.end_time,
            "usage": Usage(peak_memory=number * 104_729 % 2**30),
        }
        place = {"pool_id": original.pool_id, "node_id": original.node_id}
        changes.tries.append(TryRecord(job=job.key, task=key, number=1, result=TryResult.SUCCEEDED, **place, **times))
        job.task_counts.succeeded += 1
        job.slot_counts.succeeded += 1
    return changes


@contextmanager
def _server(source: Path, directory: Path, sizes: list[str]) -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-m", "bench.pages", "--serve", directory, *sizes]
    environment = os.environ | {"PYTHONPATH": str(source)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=_ROOT, env=environment, **pipes) as child:
        yield child


class _Tab:
    def __init__(self, page: Page, server: subprocess.Popen) -> None:
        self._page, self._open, self._ends = page, set(), {}
        print(file=server.stdin, flush=True)
        page.goto(server.stdout.readline().strip())
        page.wait_for_selector("main .card")
        page.on("request", lambda request: "/events" in request.url or self._open.add(request))
        page.on("requestfinished", self._end)
        page.on("requestfailed", lambda request: self._open.discard(request))
        page.on("response", lambda reply: reply.status < 400 or sys.exit(f"{reply.url} gave {reply.status}"))
        self._go("nowhere")

    def _end(self, request: Request) -> None:
        if request in self._open:
            self._open.remove(request)
            self._ends.setdefault(request.url, request.timing["startTime"] + request.timing["responseEnd"])

    def milliseconds(self, place: str) -> float:
        """From following a link until each thing that the page asks for has come once."""
        start = self._go(place)
        took = max(self._ends.values()) - start
        # A page that stayed open would go on asking.
        self._go("nowhere")
        return took

    def _go(self, place: str) -> float:
        self._ends.clear()
        start = self._page.evaluate("place => { location.hash = `#/${place}`; return Date.now() }", place)
        seen = None
        while self._open or seen != len(self._ends):
            seen = len(self._ends)
            self._page.wait_for_timeout(_QUIET * 1000)
        return start


def _install(commit: str, root: Path) -> Path:
    """With its own dependencies, some of which this tree may have dropped."""
    archive, target = root / "source.tar.gz", root / "packages"
    subprocess.run(["git", "archive", "--output", archive, "--prefix", "source/", commit], cwd=_ROOT, check=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--constraint", "constraints/batchyard.txt"]
    subprocess.run([*install, "--target", target, archive], cwd=_ROOT, check=True)
    return target


def _measure(against: str, rounds: int, sizes: list[str]) -> dict[str, list[float]]:
    """The best time of this tree, and then of the other commit. The two take turns."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="batchyard-bench-")))
        sources = {"here": _ROOT / "src", "there": _install(against, root)}
        servers = [stack.enter_context(_server(source, root / name, sizes)) for name, source in sources.items()]
        path = os.environ.get("BATCHYARD_TEST_CHROMIUM") or shutil.which("chromium")
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=path)
        tabs = [_Tab(browser.new_page(), server) for server in servers]
        best = {}
        for name, place in (_PAGES | _SEARCHES).items():
            samples = [[tab.milliseconds(place) for tab in tabs[: 1 + (name in _PAGES)]] for _ in range(rounds)]
            best[name] = [min(each) for each in zip(*samples, strict=True)]
        return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.pages", description=__doc__)
    parser.add_argument("--against", default="main", metavar="COMMIT", help="(default: %(default)s)")
    for name, default in (("tasks", 100_000), ("jobs", 5000), ("rounds", 5)):
        parser.add_argument(f"--{name}", type=positive, default=default, metavar="N", help="(default: %(default)s)")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        _serve(given.serve, given.tasks, given.jobs)
        return
    best = _measure(given.against, given.rounds, [f"--tasks={given.tasks}", f"--jobs={given.jobs}"])
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}.")
    rows = ([name, *(f"{ms:,.0f}" for ms in figures), ""][:3] for name, figures in best.items())
    show_table(("Page", "ms", f"ms on {given.against}"), rows)
    verdicts = [at_most(f"{name}: time, to that before", truediv(*best[name]), _LIMIT) for name in _PAGES]
    show_verdicts(verdicts)
    if missed := sum(not verdict.met for verdict in verdicts):
        sys.exit(f"\nMissed {missed} of {len(verdicts)} targets.")


if __name__ == "__main__":
    main()
