"""Upgrades a live server of the last release by the manual's steps. `make test-upgrade` installs that release."""

import os
import subprocess

import pytest

from tests.server.faults.yard import TASKS, Yard, command, error_from
from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

QUEUED = [f"queued-{number}" for number in range(10)]


class Server(ServerProcess):
    is_upgraded = False

    @property
    def command(self):
        python, *arguments = super().command
        return [python if self.is_upgraded else released_python(), *arguments]


def released_python():
    return os.environ["BATCHYARD_TEST_RELEASED_PYTHON"]


def fill(server):
    """Two tasks have ended, one holds the only slot, and the rest wait for that or for their parent."""
    yard = Yard(server)
    yard.create("/pools", id="pool", targetDedicatedNodes=1, taskSlotsPerNode=1)
    yard.create("/jobs", id="job", poolInfo={"poolId": "pool"}, usesTaskDependencies=True)
    yard.add("done", "echo result")
    yard.add("failed", "exit 3")
    yard.ended("done")
    yard.ended("failed")
    yard.add_held("running")
    for name in QUEUED:
        yard.add(name)
    yard.add("child", dependsOn={"taskIds": ["done", "running"]})
    return yard


def assert_nothing_was_lost(yard):
    for name in ("done", "child", *QUEUED):
        yard.assert_ran_once(name)
    yard.assert_ran_once("failed", exit_code=3)
    assert yard.get(f"{TASKS}/done/files/stdout.txt").content == b"result\n"
    yard.add("new")
    yard.assert_ran_once("new")
    assert yard.health().status == 200
    assert "Traceback" not in yard.log()


def assert_requeued_once(yard):
    info = yard.ended("running")
    assert (info["exitCode"], info["retryCount"], info["requeueCount"]) == (0, 0, 1)
    assert len(yard.runs("running")) == 2


def test_an_upgrade_requeues_what_ran_and_keeps_the_rest_and_the_way_back(tmp_path):
    with Server(tmp_path / "data") as server:
        yard, key = fill(server), server.key
        backup = [released_python(), "-m", "batchyard", "backup", tmp_path / "backup", "--data", server.data]
        subprocess.run(backup, check=True)
        assert server.stop() == 0
        assert not is_alive(yard.runs("running")[0])

        server.is_upgraded = True
        server.start()
        yard.release()
        assert server.key == key
        assert_nothing_was_lost(yard)
        assert_requeued_once(yard)

        assert server.stop() == 0
        server.is_upgraded = False
        with pytest.raises(RuntimeError, match="newer Batchyard"):
            server.start()

    with Server(tmp_path / "backup") as restored:
        assert Yard(restored).ended("child")["exitCode"] == 0


def test_a_task_that_the_old_server_kept_running_holds_up_the_upgrade_until_it_is_requeued(tmp_path):
    with Server(tmp_path / "data", "--keep-tasks") as server:
        yard = fill(server)
        (held,) = yard.runs("running")
        assert server.stop() == 0
        assert "Nothing was changed" in error_from("serve", "--port", 0, data=server.data)
        assert is_alive(held)

        stop = command("stop", data=server.data)
        said = stop.communicate()
        assert stop.returncode == 0, said
        wait_for(lambda: not is_alive(held))
        server.is_upgraded, server.flags = True, []
        server.start()
        yard.release()
        assert_nothing_was_lost(yard)
        assert_requeued_once(yard)
