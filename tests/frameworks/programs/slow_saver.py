"""On SIGTERM it saves to RANK.saved, which takes rank 0 no time and rank 1 as many seconds as it is told."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from endless import put


def main(directory, seconds):
    rank, told = os.environ["RANK"], threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told.set())
    put(Path(directory, f"{rank}.pid"), str(os.getpid()))
    while not told.is_set():
        time.sleep(0.02)
    time.sleep(int(seconds) * int(rank))
    put(Path(directory, f"{rank}.saved"), "whole")


if __name__ == "__main__":
    main(*sys.argv[1:])
