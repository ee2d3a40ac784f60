"""The samples that limits, peaks and `batchyard top` rest on."""

import asyncio
import subprocess
import sys

from batchyard.agent.process.watching import Watch, Watcher
from batchyard.model.times import SECOND

_FAMILY = """
import os, sys, time
if not os.fork():
    while time.process_time() < 0.1: pass
    os._exit(0)
os.wait()
shared = b'x' * (40 << 20)
child = os.fork()
own = b'y' * (20 << 20)
os.write(1, b'.')
sys.stdin.read()
"""


def test_a_sample_has_the_whole_familys_memory_and_the_time_of_its_dead():
    async def sample():
        watcher, exceeded = Watcher(), asyncio.get_running_loop().create_future()
        with subprocess.Popen([sys.executable, "-S", "-c", _FAMILY], stdin=-1, stdout=-1) as family:
            assert family.stdout.read(2) == b".."
            watcher.add(watch := Watch(family.pid, 1, exceeded.set_result))
            assert await exceeded == watch.peak == watch.usage.memory
        watcher.close()
        return watch.usage

    usage = asyncio.run(sample())
    assert len(usage.pids) == 2
    assert 80 << 20 < usage.memory < 95 << 20
    assert usage.cpu_time >= 0.08 * SECOND
