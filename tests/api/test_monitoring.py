"""Metrics, health and the log of one real server, which has run a small job."""

import os
import re
import resource
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from batchyard.client.datadir import Credentials
from batchyard.client.errors import ClientError
from batchyard.client.http import Client
from batchyard.model import tokens
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


class Watched:
    def __init__(self, server, client):
        self.server, self.client = server, client
        command = [sys.executable, "-m", "batchyard", "metrics-token", "--data", str(server.data)]
        self.token = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    def ask(self, path, token=None, method="GET"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.request(method, self.server.endpoint + path, headers=headers, trust_env=False)

    def scrape(self):
        families = text_string_to_metric_families(self.ask("/metrics", self.token).raise_for_status().text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    @property
    def log(self):
        return self.server.log.read_text()


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with (
        ServerProcess(tmp_path_factory.mktemp("watched") / "data", "--log-level", "debug") as server,
        Client(Credentials(server.endpoint, server.account, server.key)) as client,
    ):
        client.request("POST", "/pools", body={"id": "p", "targetDedicatedNodes": 1, "taskSlotsPerNode": 3})
        client.request("POST", "/jobs", body={"id": "j", "poolInfo": {"poolId": "p"}})
        tasks = [
            {"id": "good", "commandLine": "true"},
            {"id": "bad", "commandLine": "sh -c 'exit 3'"},
            {"id": "long", "commandLine": "sleep 600"},
            {"id": "huge", "commandLine": "true", "requiredSlots": 8},
        ]
        client.request("POST", "/jobs/j/addtaskcollection", body={"value": tasks})
        wait_for(lambda: client.get("/jobs/j/taskcounts")["taskCounts"]["completed"] == 2)
        yield Watched(server, client)


@pytest.mark.slow
def test_a_scrape_counts_tasks_nodes_slots_jobs_and_commits(watched):
    figures = watched.scrape()
    assert [figures["batchyard_tasks", state] for state in ("active", "running", "succeeded", "failed")] == [1] * 4
    assert [figures["batchyard_task_completions_total", result] for result in ("success", "failure")] == [1, 1]
    assert [figures["batchyard_nodes", state] for state in ("running", "idle")] == [1, 0]
    assert [figures["batchyard_slots", state] for state in ("used", "free", "unavailable")] == [1, 2, 0]
    assert figures["batchyard_jobs", "active"] == figures["batchyard_machines_connected",] == 1
    assert figures["batchyard_commit_duration_seconds_count",] >= 4
    assert figures["batchyard_commit_duration_seconds_sum",] > 0
    assert figures["process_resident_memory_bytes",] > 0
    assert not {"p", "j", "bad"} & {label for key in figures for label in key}


def test_a_scrape_has_the_machine(watched):
    host, first, second = os.uname().nodename, watched.scrape(), watched.scrape()
    assert first["batchyard_machine_up", host] == 1
    assert first["batchyard_machine_cores", host] == len(os.sched_getaffinity(0))
    assert 0 < first["batchyard_machine_memory_used_bytes", host] < first["batchyard_machine_memory_bytes", host]
    assert 0 < first["batchyard_machine_cpu_seconds_total", host] <= second["batchyard_machine_cpu_seconds_total", host]
    # The slots of this pool stand for no cores.
    assert (
        first["batchyard_machine_cores_reserved", host] == first["batchyard_machine_memory_reserved_bytes", host] == 0
    )


def test_requests_are_counted_by_status(watched):
    before = watched.scrape().get(("batchyard_http_requests_total", "404"), 0)
    with pytest.raises(ClientError):
        watched.client.get("/jobs/absent")
    assert watched.scrape()["batchyard_http_requests_total", "404"] == before + 1


def test_only_the_metrics_token_reads_metrics(watched):
    storage_token = tokens.mint(tokens.secret_of(watched.server.key), tokens.STORAGE_SCOPE)
    for token in (None, "metrics.0", storage_token, watched.server.key):
        reply = watched.ask("/metrics", token)
        assert (reply.status_code, "batchyard metrics-token" in reply.text) == (401, True)
    assert watched.ask("/metrics", watched.token, "POST").status_code == 405


@pytest.mark.parametrize("path", ["/pools", "/jobs/j", "/batchyard/v1/events", "/batchyard/v1/storage"])
def test_the_metrics_token_reaches_nothing_else(watched, path):
    reply = watched.ask(f"{path}?api-version=2024-07-01.20.0", watched.token)
    assert (reply.status_code, "only /metrics" in reply.text) == (403, True)


def test_the_metrics_token_gets_no_login_to_the_dashboard(watched):
    assert watched.ask("/batchyard/v1/dashboard/tickets", watched.token, "POST").status_code == 403


def test_the_log_tells_each_change_with_its_time_and_no_secret(watched):
    watched.ask(f"/x%0A2030-01-01T00:00:00.000Z%20ERROR%20forged?token={watched.token}", watched.token)
    entries = re.findall(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (\w+) +(.*)$", watched.log, re.MULTILINE)
    for line in (
        "Machine local is connected.",
        "Pool p is steady.",
        "Node node-000001 of pool p is in service.",
        "Job j is active.",
        "Task bad of job j failed on node-000001 with exit code 3.",
    ):
        assert ("INFO", line) in entries
    assert {level for level, text in entries if "forged" in text} == {"DEBUG"}
    for absent in ("Task good", watched.token, watched.server.key):
        assert absent not in watched.log


def test_health_needs_no_credentials_and_fails_while_the_database_cannot_commit(watched):
    assert watched.ask("/health").json() == {"status": "ok"}
    limits = resource.prlimit(watched.server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(watched.server.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(ClientError, match="database failed"):
            watched.client.request("POST", "/jobs", body={"id": "refused", "poolInfo": {"poolId": "p"}})
        reply, figures = watched.ask("/health"), watched.scrape()
    finally:
        resource.prlimit(watched.server.pid, resource.RLIMIT_FSIZE, limits)
    assert (reply.status_code, reply.json()["problems"]) == (503, ["The database cannot commit."])
    assert (figures["batchyard_healthy",], figures["batchyard_database_faults_total",] > 0) == (0, True)
    wait_for(lambda: watched.ask("/health").status_code == 200)
