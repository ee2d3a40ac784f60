"""What a command has used."""

import subprocess
import sys

# As root it gives up its rights first, which also hides its own files in /proc until it is dumpable again.
_PROGRAM = """
import ctypes, os
from batchyard.agent.shim import metering

if os.geteuid() == 0:
    os.setresgid(65534, 65534, 65534)
    os.setresuid(65534, 65534, 65534)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)
metering._LEAST_SECONDS_FOR_OPERATIONS = 0
empty = os.open(os.devnull, os.O_RDWR)
if not (pid := os.fork()):
    for _ in range(30):
        os.read(empty, 1)
    for _ in range(20):
        os.write(empty, b"x")
    os._exit(0)
meter = metering.Meter()
os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
meter.reap()
print(*meter.usage()[-2:])
"""


def test_reads_and_writes_are_counted_without_root():
    assert subprocess.check_output([sys.executable, "-c", _PROGRAM], text=True) == "30 20\n"
