"""The units of docs/guides/cluster.md under real systemd, in the guest of `make test-cgroups`.

Ray does not start in time on an emulated processor. So both units run a local server, whose agent is that of a cluster.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.client.http import Client
from tests.docs.manual import blocks_for
from tests.support.processes import is_alive
from tests.support.waiting import wait_for

UNITS = Path("/run/units")
DATA = DataDirectory(Path("/var/lib/batchyard"))
PATIENCE = 300
SERVE = f"{sys.executable} -m batchyard serve --data {DATA.path} --gpus 0 --min-free-disk 0"
AS_JOIN_DOES = (
    "import os, sys; from batchyard.agent.shim import cgroups; "
    "cgroups.enter_subgroup(); os.execv(sys.argv[1], sys.argv[1:])"
)
# It may read any file, since the interpreter may lie in a private home. systemd itself does not, hence `env`.
OF_THE_GUEST = """
[Service]
User=nobody
AmbientCapabilities=CAP_DAC_READ_SEARCH
EnvironmentFile=
StandardOutput=tty
MemoryMax=500M
"""


def systemctl(*words):
    return subprocess.check_output(["systemctl", *words], text=True).strip()


class Service:
    def __init__(self, name):
        self.name, self.pid = name, 0

    @property
    def main_pid(self):
        return int(systemctl("show", "--value", "--property=MainPID", self.name))

    def await_new_server(self):
        def has_announced():
            announcement = DATA.path / "endpoint"
            pid = int((DATA.lock.read_text().split() or [0])[0]) if DATA.lock.exists() else 0
            is_fresh = announcement.exists() and announcement.stat().st_mtime >= DATA.lock.stat().st_mtime
            return pid not in (0, self.pid) and is_fresh and pid

        self.pid = wait_for(has_announced, PATIENCE)

    def request(self, method, path, body=None):
        with Client(DATA.credentials()) as client:
            return client.get(path) if method == "GET" else client.request(method, path, body=body)

    def add(self, name, program, **fields):
        command = f'{sys.executable} -S -c "import os, time; {program}"'
        self.request("POST", "/jobs/job/tasks", {"id": name, "commandLine": command, **fields})

    def ending(self, name):
        def look():
            task = self.request("GET", f"/jobs/job/tasks/{name}")
            return task["state"] == "completed" and task["executionInfo"]

        return wait_for(look, PATIENCE)

    def add_sleeper(self):
        self.add("sleeper", f"os.symlink(str(os.getpid()), '{DATA.path}/sleeper'); time.sleep(3600)")
        wait_for((DATA.path / "sleeper").is_symlink, PATIENCE)
        return int(os.readlink(DATA.path / "sleeper"))

    @property
    def enforcement(self):
        return self.request("GET", "/batchyard/v1/machines")["value"][0]["memoryEnforcement"]


@pytest.fixture
def start():
    assert f"SYSTEMD_UNIT_PATH={UNITS}" in Path("/proc/1/environ").read_text(), "Run this with `make test-cgroups`."
    names = []

    def start(block, command):
        names.append(name := Path(block.text.split()[1]).name)
        (UNITS / name).write_text(re.sub("ExecStart=.*", f"ExecStart=env {command}", block.text) + OF_THE_GUEST)
        systemctl("start", name)
        service = Service(name)
        service.await_new_server()
        pool = {"id": "pool", "vmSize": "any", "targetDedicatedNodes": 1, "taskSlotsPerNode": 4}
        service.request("POST", "/pools", pool)
        service.request("POST", "/jobs", {"id": "job", "poolInfo": {"poolId": "pool"}})
        return service

    yield start
    for name in names:
        systemctl("stop", name)
        subprocess.run(["systemctl", "kill", "--signal=KILL", name])
    shutil.rmtree(DATA.path)


def test_the_servers_unit_keeps_its_tasks_through_a_restart_and_one_tasks_kill_by_the_kernel(start):
    service = start(blocks_for("systemd")[0], f"{SERVE} --keep-tasks")
    sleeper = service.add_sleeper()
    systemctl("restart", service.name)
    service.await_new_server()
    for number in range(8):
        service.add(f"after-{number}", "pass")
    assert [service.ending(f"after-{number}")["exitCode"] for number in range(8)] == [0] * 8

    service.add("greedy", "b'x' * (600 << 20)")
    assert service.ending("greedy")["exitCode"] == 137
    assert (service.main_pid, is_alive(sleeper)) == (service.pid, True)


def test_the_unit_of_join_has_the_kernel_enforce_limits_also_after_a_crash(start):
    service = start(blocks_for("systemd")[1], f'{sys.executable} -c "{AS_JOIN_DOES}" {SERVE}')
    assert service.enforcement == "cgroup"
    sleeper = service.add_sleeper()
    service.add("greedy", "b'x' * (100 << 20)", memory="50M")
    assert service.ending("greedy")["failureInfo"]["code"] == "OutOfMemory"
    assert (service.main_pid, is_alive(sleeper)) == (service.pid, True)

    os.kill(service.pid, signal.SIGKILL)
    service.await_new_server()
    assert (service.enforcement, is_alive(sleeper)) == ("cgroup", False)
