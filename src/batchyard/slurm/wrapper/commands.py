"""A job's own directory on this node, and the commands in it."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress

from batchyard.host.installation import python_script

_NAMES = ("sbatch", "srun", "squeue", "sacct", "scancel", "sinfo", "scontrol")
_DIRECTORY = "batchyard-slurm"
_LOGIN_SHELL = rb"[/\s](ba|da)?sh(\s+-\S+)*\s+(--login|-[a-z]*l[a-z]*)(\s+-\S+)*$"
_PROGRAM = """\
import os
from batchyard.slurm.main import main
sys.exit(main([os.path.basename(sys.argv[0]), *sys.argv[1:]]))
"""


def job_directory() -> str:
    return f"{os.environ['AZ_BATCH_TASK_DIR']}/{_DIRECTORY}"


def provide_commands() -> None:
    directory = f"{job_directory()}/bin"
    os.makedirs(directory, exist_ok=True)
    # A step on this node may be doing the same, and a file that is open for writing cannot be run.
    draft = f"{directory}/.{os.getpid()}"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
        os.fchmod(file.fileno(), 0o700)
        file.write(python_script(_PROGRAM))
    for name in _NAMES:
        with suppress(FileExistsError):
            os.link(draft, f"{directory}/{name}")
    os.unlink(draft)


def with_commands(variables: Mapping[str, str]) -> dict[str, str]:
    """This node's commands come first, before any real Slurm, and in place of another job's or node's."""
    directory = f"{job_directory()}/bin"
    if not os.path.exists(f"{directory}/{_NAMES[-1]}"):
        provide_commands()
    others = (
        entry for entry in variables.get("PATH", os.defpath).split(":") if not entry.endswith(f"/{_DIRECTORY}/bin")
    )
    # The agent adds its tools each time, so the PATH of a job that submits itself would grow.
    return {**variables, "PATH": ":".join(dict.fromkeys((directory, *others)))}


def interpreter_of(script: bytes) -> list[bytes]:
    """What goes before the script's path. As the kernel would read it, but files need not be executable."""
    line = script.partition(b"\n")[0].removeprefix(b"#!").strip()
    words = line.split(maxsplit=1) or [b"/bin/sh"]
    if not re.search(_LOGIN_SHELL, line):
        return words
    # /etc/profile may replace PATH, so the commands are put back once it has been read.
    return [*words, b"-c", os.fsencode(f'PATH={shlex.quote(job_directory())}/bin:$PATH; . "$0"')]
