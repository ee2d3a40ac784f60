"""Disks that are full to the last byte. Each is a small tmpfs in a mount namespace of the server's own."""

import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from batchyard.agent.shim.stash import stash_of
from tests.server.faults.yard import MEGABYTE, STORAGE, TASKS, Yard
from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


class ServerOnSmallDisk(ServerProcess):
    """`data` leads into its namespace, where the disk is."""

    def __init__(self, data, folder, *flags):
        super().__init__(data, *flags)
        self.outside, self.folder = self.data, folder
        (self.data / folder).mkdir(parents=True)

    @property
    def command(self):
        script = 'mount -t tmpfs -o size=16m,nr_inodes=1000 tmpfs "$0" && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, str(self.outside / self.folder), *super().command]

    def _announced_at(self):
        if self._process is not None:
            self.data = Path(f"/proc/{self.pid}/root{self.outside}")
        return super()._announced_at()

    def stop(self, *arguments):
        self.data = self.outside
        return super().stop(*arguments)

    @contextmanager
    def full(self):
        filler = self.data / self.folder / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(MEGABYTE)):
                pass
        yield
        filler.unlink()


def test_a_full_data_directory_refuses_changes_and_loses_nothing(tmp_path):
    with ServerOnSmallDisk(tmp_path / "data", ".", "--min-free-disk", "1M") as server:
        yard = Yard(server).with_job()
        assert yard.request("PUT", f"{STORAGE}/box/file", b"old").status == 201
        held = yard.add_held("held", then="exit 3")
        with server.full():
            refused = yard.request("POST", TASKS, {"id": "refused", "commandLine": "true " + "x" * 50_000})
            assert refused.refusal == (503, "ServerBusy")
            assert b"disk is full" in refused.content
            wait_for(lambda: b"cannot commit" in yard.health().content)
            assert yard.request("PUT", f"{STORAGE}/box/file", b"new").refusal == (507, "StorageFull")
            yard.release()
            wait_for(lambda: not is_alive(held))
            assert yard.listed(TASKS) == ["held"]
            assert yard.get(f"{STORAGE}/box/file").content == b"old"
        yard.assert_ran_once("held", exit_code=3)
        assert yard.health().status == 200
        yard.add("later")
        yard.assert_ran_once("later")
        assert not list(server.data.glob("storage/incoming/*"))
        assert "disk is full" in yard.log()
        assert "commits again" in yard.log()
        assert "Traceback" not in yard.log()


def test_a_task_that_floods_its_node_harms_no_other(tmp_path):
    with ServerOnSmallDisk(tmp_path / "data", "machine", "--min-free-disk", "1M") as server:
        yard = Yard(server).with_job()
        yard.add_held("held", then="exit 3")
        yard.add("flood", "yes")
        yard.assert_ran_once("flood", exit_code=137)
        assert yard.ended("flood")["failureInfo"]["code"] == "DiskFull"
        assert [error["code"] for error in yard.node()["errors"]] == ["DiskFull"]
        yard.add("next")
        yard.release()
        yard.assert_ran_once("held", exit_code=3)
        assert yard.read(f"{TASKS}/next")["state"] == "active"
        assert yard.request("DELETE", f"{TASKS}/flood").status == 200
        yard.assert_ran_once("next")


def test_output_waits_for_room_while_its_task_runs(tmp_path):
    with ServerOnSmallDisk(tmp_path / "data", "machine", "--min-free-disk", "1M") as server:
        yard = Yard(server).with_job()
        yard.add_held("task", then=f"seq 100000; touch {tmp_path}/half; seq 100001 500000")
        with server.full():
            yard.release()
            wait_for((tmp_path / "half").exists)
        yard.assert_ran_once("task")
        assert yard.ended("task")["result"] == "success"
        assert yard.get(f"{TASKS}/task/files/stdout.txt").content.split() == [b"%d" % n for n in range(1, 500_001)]


def test_a_task_that_ends_before_there_is_room_for_its_output_fails_and_loses_none(tmp_path):
    lines = [b"%d" % number for number in range(1, 100_001)]
    logs = [sys.executable, "-m", "batchyard", "logs", "job", "task"]
    with ServerOnSmallDisk(tmp_path / "data", "machine", "--min-free-disk", "1M") as server:
        yard = Yard(server).with_job()
        yard.add_held("task", then="seq 100000; echo last words >&2")
        with server.full():
            yard.release()
            info = yard.ended("task")
            assert (info["exitCode"], info["result"], info["failureInfo"]["code"]) == (0, "failure", "DiskFull")
            shown = subprocess.run(logs, env=server.environment | {"BATCHYARD_DATA": tmp_path}, capture_output=True)
            assert (shown.stdout.split(), shown.stderr) == (lines, b"last words\n")
        wait_for(lambda: yard.get(f"{TASKS}/task/files/stdout.txt").content.split() == lines)


@pytest.mark.parametrize("has_ended", [False, True])
def test_output_that_waits_for_room_outlives_the_agent(tmp_path, has_ended):
    lines = [b"%d" % number for number in range(1, 100_001)]
    logs = [sys.executable, "-m", "batchyard", "logs", "job", "task", "--try", "1"]
    with ServerOnSmallDisk(tmp_path / "data", ".", "--min-free-disk", "1M") as server:
        yard, machine = Yard(server).with_job(), server.data / "machine"
        once = f"[ -e {tmp_path}/written ] && exit; seq 100000; touch {tmp_path}/written"
        yard.add_held("task", then=once if has_ended else f"{once}; exec sleep 600")
        agent, stash = int((machine / "agent.pid").read_text()), Path(stash_of(str(machine)))
        with server.full():
            yard.release()
            wait_for((stash if has_ended else tmp_path / "written").exists)
            os.kill(agent, signal.SIGKILL)
            wait_for(stash.exists)
        yard.ended("task")
        # The result may have left the old agent, so it does not show that the next one is in reach.
        wait_for(lambda: yard.node()["state"] == "idle")
        shown = subprocess.run(logs, env=server.environment | {"BATCHYARD_DATA": tmp_path}, capture_output=True)
        assert shown.stdout.split() == lines, shown.stderr
        wait_for(lambda: not stash.exists())


def test_a_task_that_finds_no_inode_for_its_directory_waits(tmp_path):
    with ServerOnSmallDisk(tmp_path / "data", "machine", "--min-free-disk", "1M") as server:
        yard, filler = Yard(server).with_job(), server.data / "machine/filler"
        filler.mkdir()
        with suppress(OSError):
            for number in itertools.count():
                (filler / str(number)).touch()
        yard.add("task")
        (error,) = wait_for(lambda: yard.node().get("errors"))
        assert (error["code"], "0 inodes" in error["message"]) == ("DiskFull", True)
        shutil.rmtree(filler)
        yard.assert_ran_once("task")
        wait_for(lambda: yard.node()["state"] == "idle")


def test_an_output_file_that_does_not_fit_fails_its_task_and_stays_on_the_node(tmp_path):
    with ServerOnSmallDisk(tmp_path / "data", "storage") as server:
        yard = Yard(server).with_job()
        output = {
            "filePattern": "result",
            "destination": {"container": {"containerUrl": "batchyard://box"}},
            "uploadOptions": {"uploadCondition": "tasksuccess"},
        }
        with server.full():
            yard.add("task", "echo kept > result", outputFiles=[output])
            failure = yard.ended("task")["failureInfo"]
            assert (failure["code"], failure["category"]) == ("FileUploadMiscError", "servererror")
            assert "The server's disk has no room" in failure["message"]
        assert yard.get(f"{TASKS}/task/files/wd/result").content == b"kept\n"


def test_a_resource_file_that_does_not_fit_fails_its_task_alone(tmp_path):
    with ServerOnSmallDisk(tmp_path / "data", "machine", "--min-free-disk", "1M") as server:
        yard = Yard(server).with_job()
        assert yard.request("PUT", f"{STORAGE}/box/large", bytes(20 * MEGABYTE)).status == 201
        yard.add("fetch", resourceFiles=[{"autoStorageContainerName": "box"}])
        assert yard.ended("fetch")["failureInfo"]["code"] == "DiskFull"
        yard.add("next")
        yard.assert_ran_once("next")


def test_a_backup_onto_a_full_disk_leaves_nothing(own_server, tmp_path):
    assert Yard(own_server).request("PUT", f"{STORAGE}/box/large", bytes(2 * MEGABYTE)).status == 201
    (tmp_path / "disk").mkdir()
    backup = shlex.join([sys.executable, "-m", "batchyard", "backup", "disk/copy", "--data", str(own_server.data)])
    for size, words in (("8k", "disk is full"), ("1m", "No space left")):
        script = f"mount -t tmpfs -o size={size} tmpfs disk && ! {backup} && ls -A disk"
        done = subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")
        assert words in done.stderr
