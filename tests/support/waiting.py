"""Waiting for something that another process or thread brings about."""

import shlex
import time


def wait_for(condition, seconds=30):
    """Return the condition's first truthy value; fail if there is none in time."""
    deadline = time.monotonic() + seconds
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition!r} still gave {value!r} after {seconds} s")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def until_exists(path):
    """A shell command that holds a task until the file is there."""
    return f"until [ -e {shlex.quote(str(path))} ]; do sleep 0.02; done"
