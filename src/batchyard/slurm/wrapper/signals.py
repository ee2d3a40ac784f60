"""Sends a signal to a job's script or its steps, from anywhere inside the task on the job's first node.

The job's directory holds the script's process id, and a named pipe for each step, on which its `srun` listens.
"""

import os
import sys
from contextlib import suppress

from batchyard.slurm.wrapper.commands import job_directory

BATCH, STEPS, FULL = "batch", "steps", "full"


def note_script(pid: int) -> None:
    # A link appears with its content.
    os.symlink(str(pid), f"{job_directory()}/pid")


def open_step() -> tuple[int, int]:
    """The new step's id, and a descriptor on which each byte is the number of a signal for its tasks."""
    directory = f"{job_directory()}/steps"
    os.makedirs(directory, exist_ok=True)
    step = len(os.listdir(directory))
    while True:
        try:
            os.mkfifo(f"{directory}/{step}", 0o600)
        except FileExistsError:
            step += 1
        else:
            # As a writer too, it never reads an end of file.
            return step, os.open(f"{directory}/{step}", os.O_RDWR)


def deliver(number: int, target: str) -> None:
    """BATCH is the script's own process. FULL is that, the commands that it has started, and the steps."""
    directory = job_directory()
    if target != BATCH:
        with suppress(FileNotFoundError):
            for step in os.listdir(f"{directory}/steps"):
                _tell(f"{directory}/steps/{step}", number)
    if target != STEPS:
        with suppress(FileNotFoundError):
            pid = int(os.readlink(f"{directory}/pid"))
            for each in [pid] if target == BATCH else _commands(pid):
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(each, number)


def _commands(group: int) -> list[int]:
    """The script's processes but for each `srun`, which would pass the signal on again, or be stopped before it has."""
    members = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(ProcessLookupError):
            if os.getpgid(pid) == group and not _has_step(pid):
                members.append(pid)
    return members


def _has_step(pid: int) -> bool:
    steps = os.path.realpath(f"{job_directory()}/steps")
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.path.dirname(os.readlink(f"/proc/{pid}/fd/{descriptor}")) == steps:
                    return True
    return False


def _tell(step: str, number: int) -> None:
    # The pipe of a step that has ended has no reader, and cannot be opened.
    with suppress(OSError), open(os.open(step, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
        pipe.write(bytes([number]))


if __name__ == "__main__":
    deliver(int(sys.argv[1]), sys.argv[2])
