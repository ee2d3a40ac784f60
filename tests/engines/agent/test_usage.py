"""What an agent tells of its machine and its launches, through either engine."""

import os
import sys

import psutil
import pytest

from batchyard.model.protocol.file_requests import FileReply, Ping, ReadHistory, ReadUsage
from batchyard.model.protocol.messages import LogName
from batchyard.model.protocol.readings import GpuUse
from tests.support.nvml import FakeNvml
from tests.support.waiting import wait_for

MIB = 2**20


def launches(machine, held, gpus=()):
    """Once all have been sampled. `held` has each order's GPUs."""

    def sampled():
        reading = machine.ask(ReadUsage(gpus=gpus, launches=tuple(held.items()))).usage
        found = {each.order: each for each in reading.launches if each.clock is not None}
        return len(found) == len(held) and not reading.gpu_problem and found

    return wait_for(sampled)


def test_a_ping_is_answered_and_the_machine_is_read(machine):
    assert machine.ask(Ping()) == FileReply()
    first, second = (machine.ask(ReadUsage()).usage for _ in range(2))
    assert 0 < first.memory < first.total_memory == psutil.virtual_memory().total
    assert first.clock < second.clock
    assert 0 < first.cpu_seconds <= second.cpu_seconds


@pytest.mark.slow
def test_a_launch_is_read_with_its_descendants(machine):
    child = f"import time\nheld = b'x' * {64 * MIB}\nwhile time.process_time() < 0.3: pass\ntime.sleep(600)"
    order = machine.launch(f'{sys.executable} -c "{child}" & wait')
    wait_for(lambda: (each := launches(machine, {order: ()})[order]).cpu_seconds >= 0.25 and each.memory > 64 * MIB)
    assert launches(machine, {order: ()})[order].memory < 128 * MIB
    assert machine.ask(ReadUsage(launches=((order + 1, ()),))).usage.launches == ()


@pytest.mark.slow
@pytest.mark.local_engine
def test_a_gpu_counts_for_its_only_holder_and_is_split_by_process_among_several(unstarted, tmp_path, monkeypatch):
    driver, machine = FakeNvml(tmp_path / "nvml", monkeypatch), unstarted
    machine.start()
    launches(machine, {machine.launch("exec sleep 600", directory="tasks/early"): ()})
    assert driver.calls == []

    held = {"whole": ("0",), "half": ("1",), "other": ("1",), "bare": ("2",), "stray": (), "plain": ()}
    orders = {
        name: machine.launch(f"echo $$ > {tmp_path}/{name}; exec sleep 600", directory=f"tasks/{name}", devices=devices)
        for name, devices in held.items()
    }
    pids = {name: wait_for(lambda path=tmp_path / name: path.exists() and path.read_text().strip()) for name in held}
    by_order = {orders[name]: devices for name, devices in held.items()}
    launches(machine, by_order)

    # Inside a container, the driver knows a process by another id.
    driver.use((0, os.getpid(), 900, 90), (1, pids["half"], 300, 30), (1, pids["stray"], 100, 10))
    found = launches(machine, by_order, gpus=("0", "1", "2"))
    assert {name: found[order].gpus for name, order in orders.items()} == {
        "whole": GpuUse(busy=0.9, memory=900),
        "half": GpuUse(busy=0.3, memory=300),
        "other": GpuUse(busy=0, memory=0),
        "bare": GpuUse(),
        "stray": GpuUse(busy=0.1, memory=100),
        "plain": GpuUse(),
    }

    driver.use((1, os.getpid(), 300, 30))
    assert launches(machine, by_order, gpus=("1",))[orders["half"]].gpus == GpuUse()

    (driver.folder / "hang").touch()
    reading = machine.ask(ReadUsage(gpus=("0",))).usage
    assert (reading.gpus, reading.gpu_problem) == ((), "Its GPU driver gave no figures in time.")
    assert reading.memory > 0


@pytest.mark.slow
@pytest.mark.local_engine
def test_a_history_wakes_the_gpu_driver_only_for_a_launch_that_holds_a_gpu(unstarted, tmp_path, monkeypatch):
    driver, machine = FakeNvml(tmp_path / "nvml", monkeypatch), unstarted
    driver.use((1, os.getpid(), 900, 90))
    machine.start()

    def history(name, **more):
        order = machine.launch("exec sleep 600", directory=f"tasks/{name}", log=LogName(1, 1, 1, name), **more)
        return lambda: machine.ask(ReadHistory(order=order)).history

    plain = wait_for(history("plain"))
    assert (plain[-1].end >= 3, plain[-1].gpu_busy, driver.calls) == (True, None, [])
    with_gpu = history("gpu", devices=("1",))
    wait_for(lambda: [(each.gpu_busy, each.gpu_memory) for each in with_gpu()[-1:]] == [(0.9, 900)])
