import asyncio
import os
import subprocess

import pytest
import uvloop

from batchyard.host.exits import ExitWatch


@pytest.fixture
def start():
    processes = []

    def start(*, exited):
        process = subprocess.Popen(["true" if exited else "cat"], stdin=subprocess.PIPE)
        processes.append(process)
        if exited:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        return process

    yield start
    for process in processes:
        process.communicate()


def test_each_of_many_exits_is_told_once(start):
    pids, told = [start(exited=True).pid for _ in range(100)], []

    async def watch():
        loop = asyncio.get_running_loop()
        for pid in pids:
            ExitWatch(loop, pid, lambda pid=pid: told.append(pid))
        while len(told) < len(pids):
            await asyncio.sleep(0)

    uvloop.run(watch())
    assert sorted(told) == sorted(pids)


def test_a_cancelled_exit_is_not_told_to_the_watch_that_got_its_descriptor(start):
    dead, living, told = [start(exited=True), start(exited=True)], [start(exited=False), start(exited=False)], []

    async def watch():
        loop = asyncio.get_running_loop()
        swapped = asyncio.Event()

        def swap():
            told.append("dead")
            for each in watches:
                each.cancel()
            watches[:] = [ExitWatch(loop, process.pid, lambda: told.append("living")) for process in living]
            swapped.set()

        watches = [ExitWatch(loop, process.pid, swap) for process in dead]
        await swapped.wait()
        for each in watches:
            each.cancel()

    uvloop.run(watch())
    assert told == ["dead"]
