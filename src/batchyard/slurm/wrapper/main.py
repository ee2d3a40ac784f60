"""Sets a job up on its node, runs its script, and ends as the script did."""

import os
import signal
import sys
from contextlib import suppress

from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.record import VARIABLE, JobRecord, take_script
from batchyard.slurm.wrapper import script
from batchyard.slurm.wrapper.commands import interpreter_of, job_directory, with_commands
from batchyard.slurm.wrapper.streams import Streams
from batchyard.slurm.wrapper.variables import job_variables


def main() -> int:
    task = _own_environment()
    try:
        _clear_directory()
        if task.get("BATCHYARD_RANK", "0") != "0":
            # This member only holds its node for the script's steps.
            while True:
                signal.pause()
        code = _run(JobRecord.decode(task[VARIABLE]), task)
    except (SlurmError, OSError) as error:
        say("batchyard", f"error: {error}")
        return 1
    if code < 0:
        _die_of(-code)
    return code


def _run(record: JobRecord, task: dict[str, str]) -> int:
    if not record.requeue and task["BATCHYARD_REQUEUES"] != "0":
        raise SlurmError("the job was interrupted, and --no-requeue forbids a restart; `batchyard retry` makes one")
    text, arguments = take_script(task)
    os.chdir(record.work_dir)
    variables = with_commands(task | job_variables(record, task))
    streams = None if record.is_attached else Streams(record, variables)
    path = f"{job_directory()}/slurm_script"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(text)
    try:
        command = [*interpreter_of(text), os.fsencode(path), *arguments]
        if streams is None:
            script.run_attached(record, command, variables)
        return script.run(record, command, variables, streams)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)


def _own_environment() -> dict[str, str]:
    """As it was given. Under the C locale, Python adds LC_CTYPE to `os.environ`."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
    return {name: value for name, _, value in entries if name}


def _clear_directory() -> None:
    """An earlier try's steps must not count."""
    os.makedirs(job_directory(), exist_ok=True)
    for name in ("pid", "slurm_script"):
        with suppress(FileNotFoundError):
            os.unlink(f"{job_directory()}/{name}")
    with suppress(FileNotFoundError):
        for step in os.listdir(f"{job_directory()}/steps"):
            os.unlink(f"{job_directory()}/steps/{step}")


def _die_of(number: int) -> None:
    """So that the task's result names the signal."""
    import resource

    # Our core would replace the script's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.raise_signal(number)


if __name__ == "__main__":
    # Nothing is buffered, and Python's own clean-up would add to every job.
    status = main()
    sys.stderr.flush()
    os._exit(status)
