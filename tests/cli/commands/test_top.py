"""`top`: its arithmetic, and its three forms against a real server."""

import json
import os
import pty
import re
import select
import signal
import sys
import termios

import httpx
import pytest

from batchyard.cli.account.top import Meter
from batchyard.model import tokens
from tests.support.nvml import FakeNvml
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

MIB = 2**20


def reading(clock, cpu_seconds, /, **task):
    tasks = [{"key": 1, "jobId": "j", "seconds": 11.0} | task] if task else []
    return [{"machine": "m", "clock": clock, "cpuSeconds": cpu_seconds, "tasks": tasks}]


def test_cores_in_use_are_the_growth_of_cpu_time():
    meter = Meter()
    readings = [reading(100, 50), reading(102, 53), reading(None, None), reading(106, 60), reading(108, 61)]
    assert [meter.update(each)[0]["cpu"] for each in readings] == [None, 1.5, None, None, 0.5]


def test_a_task_is_judged_by_its_life_until_it_has_been_sampled_twice():
    meter = Meter()
    samples = [(100, 5), (102, 9), (102, 9), (104, 8)]
    tasks = [
        meter.update(reading(clock + 1, 0, clock=clock, cpuSeconds=used))[0]["tasks"][0] for clock, used in samples
    ]
    assert [task["cpu"] for task in tasks] == [0.5, 2, 2, 0]


@pytest.mark.slow
def test_a_snapshot_shows_use_beside_what_is_reserved(alone, tmp_path, monkeypatch):
    driver = FakeNvml(tmp_path / "nvml", monkeypatch)
    driver.use((0, 1, 2**30, 75))
    with ServerProcess(tmp_path / "data", "--gpus", "2") as server:
        alone.environment |= server.environment
        assert alone("run", "--", "true").returncode == 0
        assert driver.calls == []
        program = f"held = b'x' * {64 * MIB}\nopen('begun', 'w')\nwhile True: pass"
        started = alone(
            "run", "-d", "--name", "fit", "--gpus", "1", "--memory", "1G", "--", sys.executable, "-c", program
        )
        assert started.returncode == 0, started.stderr
        wait_for((tmp_path / "begun").exists)

        def measured():
            (machine,) = json.loads(alone("top", "--json").stdout)
            (task,) = machine["tasks"]
            return task["cpu"] and task["memory"] > 64 * MIB and task["gpuBusy"] and machine["cpu"] and machine

        machine = wait_for(measured)
        lines = [line.split("\t") for line in alone("top", "FIT").stdout.decode().splitlines()]
        token = tokens.mint(tokens.secret_of(server.key), tokens.METRICS_SCOPE)
        scraped = httpx.get(f"{server.endpoint}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False)

    (task,) = machine["tasks"]
    assert machine["reserved"] == task["reserved"] == {"cores": 1, "memory": 2**30, "gpus": 1}
    assert (task["jobId"], task["gpuIds"], task["gpuBusy"], task["gpuMemory"]) == ("fit", ["0"], 0.75, 2**30)
    assert [(gpu["busy"], gpu["reserved"]) for gpu in machine["gpus"]] == [(0.75, 1), (0, 0)]
    host, size = os.uname().nodename, str(2**30)
    assert f'batchyard_gpu_utilization_ratio{{gpu="0",host="{host}"}} 0.75' in scraped.text
    assert [line[0] for line in lines] == ["machine", "gpu", "gpu", "task"]
    assert lines[1] == ["gpu", host, "0", "0.75", "1", size, str(16 * 2**30), "Fake 0"]
    assert (lines[3][:4], lines[3][6], lines[3][8:]) == (["task", host, "fit", "task"], "1", [size, "0.75", "1", size])


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["q", signal.SIGTERM])
def test_a_terminal_gets_a_live_view_that_fits_and_is_given_back_as_it_was(cli, yard, ending):
    job = yard.job(pool=yard.pool(taskSlotsPerNode=12))
    cli.environment |= {"TERM": "xterm", "LC_ALL": "C.UTF-8", "LINES": "12", "COLUMNS": "100"}
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as screen, open(theirs, "rb", buffering=0):
        termios.tcsetwinsize(theirs, (12, 100))
        before, written = termios.tcgetattr(theirs), bytearray()

        def shows(pattern):
            while select.select([screen], [], [], 0)[0]:
                written.extend(screen.read(65536))
            return re.search(pattern, written)

        top = cli.start("top", job, "--interval", "1", stdin=theirs, stdout=theirs, stderr=theirs)
        wait_for(lambda: shows(rb"No task is running"))
        yard.add_tasks(job, *((f"t{number}", "sleep 600") for number in range(12)))
        wait_for(lambda: shows(rb"\.\.\. and \d+ more tasks"))
        if ending == "q":
            screen.write(b"q")
        else:
            top.send_signal(ending)
        wait_for(lambda: shows(rb"\x1b\[\?1049l"))
        assert top.wait(30) == 0
        assert termios.tcgetattr(theirs) == before


def test_an_unknown_job_is_refused(quick):
    result = quick("top", "no-such-job")
    assert (result.returncode, "does not exist" in result.stderr) == (1, True)
