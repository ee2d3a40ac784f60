"""Puts work on a server for the dashboard to show, and takes it away again."""

import shlex
import uuid

import httpx
from playwright.sync_api import expect

from batchyard.client.datadir import Credentials
from batchyard.client.http import OWN_ROUTES, Client
from tests.support.waiting import wait_for


def task(task_id, script="exec sleep 600", **more):
    return {"id": task_id, "commandLine": shlex.join(["/bin/sh", "-c", script]), **more}


def show(page, place):
    page.evaluate("place => { location.hash = place }", f"#/{place}")


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


class Yard(Client):
    def __init__(self, server, certificate=None, authority=""):
        super().__init__(Credentials(server.endpoint, server.account, server.key, certificate, authority=authority))
        self.endpoint = server.endpoint
        self._made = []

    def __exit__(self, *_):
        for address in reversed(self._made):
            self.request("DELETE", address)
        self.close()

    def link(self):
        return self.endpoint + self.request("POST", f"{OWN_ROUTES}/dashboard/tickets").json()["path"]

    def log_in(self, page):
        page.goto(self.link())
        expect(card(page, "Latest jobs")).to_be_visible()

    def session(self, **options):
        """An HTTP client with what a logged-in page sends."""
        http = httpx.Client(
            base_url=f"{self.endpoint}/ui/", headers={"Origin": self.endpoint}, trust_env=False, **options
        )
        reply = http.post("session", headers={"Batchyard-Ticket": self.link().partition("#ticket=")[2]})
        http.headers["Batchyard-Proof"] = reply.json()["proof"]
        return http

    def pool(self, nodes=1, slots=1, fill="spread"):
        policy = {"nodeFillType": fill}
        size = {"targetDedicatedNodes": nodes, "taskSlotsPerNode": slots}
        pool = self._add("pool", vmSize="any", taskSchedulingPolicy=policy, **size)
        ready = {"$filter": "state eq 'idle'", "$select": "id"}
        wait_for(lambda: len(list(self.items(f"/pools/{pool}/nodes", ready))) == nodes)
        return pool

    def job(self, pool, tasks=(), **more):
        job = self._add("job", poolInfo={"poolId": pool}, **more)
        self.add(job, tasks)
        return job

    def add(self, job, tasks):
        for start in range(0, len(tasks), 100):
            reply = self.request("POST", f"/jobs/{job}/addtaskcollection", body={"value": tasks[start : start + 100]})
            assert {result["status"].lower() for result in reply.json()["value"]} == {"success"}, reply.text

    def await_counts(self, job, **wanted):
        wait_for(lambda: wanted.items() <= self.get(f"/jobs/{job}/taskcounts")["taskCounts"].items(), 90)

    def _add(self, kind, **body):
        name = f"{kind}-{uuid.uuid4().hex[:8]}"
        self.request("POST", f"/{kind}s", body={"id": name, **body})
        self._made.append(f"/{kind}s/{name}")
        return name
