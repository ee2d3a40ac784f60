"""NVIDIA's own binding, on a fake driver. It is loaded in a child, as a library cannot be unloaded."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support.nvml import FakeNvml

pytestmark = pytest.mark.slow

PRELUDE = """
import os, sys, threading, msgspec
from batchyard.host import nvml
monitor, state = nvml.GpuMonitor(), sys.argv[1]
def tell(value): print(msgspec.json.encode(value).decode())
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    return FakeNvml(tmp_path / "nvml", monkeypatch)


def told(driver, program):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program), driver.folder]
    return json.loads(subprocess.check_output(command))


def test_gpus_are_found_by_index_or_uuid_and_what_is_unknown_stays_unknown(driver):
    driver.use((1, 41, 1000, 20), (1, 42, 500, 30))
    idle, shared, bare, absent = told(driver, "tell(monitor.read(('0', 'GPU-1ab', '2', '7')).result())")

    assert (idle["reading"]["use"]["busy"], idle["memory"], idle["busy"]) == (0, {}, {})
    assert shared["reading"].items() >= {"id": "GPU-1ab", "name": "Fake 1", "total_memory": 16 * 2**30}.items()
    assert shared["reading"]["use"].items() >= {"busy": 0.5, "memory": 1500}.items()
    assert (shared["memory"], shared["busy"]) == ({"41": 1000, "42": 500}, {"41": 0.2, "42": 0.3})
    unknown = {"type": "GpuReading", "use": {"type": "GpuUse"}}
    assert (bare["reading"], bare["memory"]) == (unknown | {"id": "2", "name": "Fake 2"}, None)
    assert (absent["reading"]["id"], "name" in absent["reading"], absent["memory"]) == ("7", False, None)


def test_the_driver_is_let_go_when_nobody_asks(driver):
    program = """
        nvml.IDLE_SECONDS = 0.01
        for _ in range(2):
            monitor.read(("0",)).result()
            for thread in set(threading.enumerate()) - {threading.main_thread()}:
                thread.join()
        tell(threading.active_count())
    """
    assert told(driver, program) == 1
    assert driver.calls == ["init", "shutdown"] * 2


def test_readers_share_a_call_that_hangs_and_it_does_not_hold_up_the_exit(driver):
    (driver.folder / "hang").touch()
    program = """
        first, second = monitor.read(("0",)), monitor.read(("0",))
        tell([first is second, first.cancel(), threading.active_count()])
    """
    assert told(driver, program) == [True, False, 2]


def test_a_driver_that_is_not_loaded_is_named_and_tried_again(driver):
    (driver.folder / "unloaded").touch()
    program = """
        error = monitor.read(("0",)).exception()
        os.unlink(f"{state}/unloaded")
        tell([str(error), monitor.read(("0",)).result()[0].reading.name])
    """
    assert told(driver, program) == ["NVML failed: Driver Not Loaded.", "Fake 0"]
