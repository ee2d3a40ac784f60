"""A real agent under SIGSTOP. The server is in this process, so that its patience can be cut short."""

import os
import signal

import httpx
import pytest

from batchyard.cli.status.explanations import report
from batchyard.client.datadir import DataDirectory
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client
from batchyard.server import ServerOptions, embedded_server
from batchyard.service import liveness
from tests.support.waiting import until_exists, wait_for

pytestmark = pytest.mark.slow


def test_health_why_and_a_file_read_say_that_a_stopped_agent_does_not_answer(tmp_path, monkeypatch):
    data, begun, latch = tmp_path / "data", tmp_path / "begun", tmp_path / "latch"
    with (
        embedded_server(ServerOptions(DataDirectory(data), port=0, gpus="0")) as credentials,
        Client(credentials) as client,
        httpx.Client(base_url=credentials.endpoint, trust_env=False, timeout=30) as monitor,
    ):
        client.request("POST", "/pools", body={"id": "p", "targetDedicatedNodes": 1})
        client.request("POST", "/jobs", body={"id": "j", "poolInfo": {"poolId": "p"}})
        for task in ("first", "second"):
            command = f"sh -c 'echo begun; touch {begun}; {until_exists(latch)}'"
            client.request("POST", "/jobs/j/tasks", body={"id": task, "commandLine": command})
        stdout = "/jobs/j/tasks/first/files/stdout.txt"
        wait_for(begun.exists)
        agent = int((data / "machine" / "agent.pid").read_text())

        os.kill(agent, signal.SIGSTOP)
        try:
            monkeypatch.setattr(liveness, "SILENT_SECONDS", 0.1)
            monkeypatch.setattr(liveness, "GIVE_UP_SECONDS", 0.3)
            health = wait_for(lambda: (reply := monitor.get("/health")).status_code == 503 and reply.json())
            answers = [report(client, "j", task, as_json=False) for task in (None, "first", "second")]
            (machine,), (usage,) = (client.items(f"/batchyard/v1/{name}") for name in ("machines", "usage"))
            addresses = "/jobs/j", "/jobs/j/tasks/first", "/jobs/j/tasks/second", "/pools/p/nodes/node-000001"
            words = [client.get(address, {"$select": "status"})["status"]["words"] for address in addresses]
            with pytest.raises(RefusedError, match="does not answer") as refusal:
                client.request("GET", stdout)
        finally:
            monkeypatch.undo()
            os.kill(agent, signal.SIGCONT)
        assert health["problems"] == ["The agent does not answer."]
        assert ["does not answer" in answer and "kill -CONT" in answer for answer in answers] == [True] * 3
        assert (machine["state"], usage["problem"], len(usage["tasks"])) == ("silent", "Its agent does not answer.", 1)
        assert words == ["unreachable", "unreachable", "waiting", "unreachable"]
        assert refusal.value.status == 503

        wait_for(lambda: monitor.get("/health").status_code == 200)
        assert client.request("GET", stdout).text == "begun\n"
        assert "[Running]" in report(client, "j", "first", as_json=False)
        latch.touch()
        wait_for(lambda: client.get("/jobs/j/taskcounts")["taskCounts"]["succeeded"] == 2)
        assert client.get("/jobs/j/tasks/first")["executionInfo"]["requeueCount"] == 0
