"""Starts a process that owes nothing to its parent, and so can outlive it: a server, an agent or a Ray node."""

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

_LARGEST_LOG = 4 * 1024 * 1024
# The prefixes of the variables that give access to an account or a cluster.
_SECRETS = ("AZURE_", "AZ_BATCH_", "BATCHYARD_ACCOUNT_", "BATCHYARD_JOIN_", "RAY_AUTH_", "RAY_ADDRESS")


def environment_without_secrets() -> dict[str, str]:
    """This process's own. A task can read the environment of any process that runs as its user."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_SECRETS)}


def spawn_detached(
    command: Sequence[str], environment: Mapping[str, str], log: Path, *, pipe_stdout: bool = False
) -> subprocess.Popen[bytes]:
    """The process's `returncode` is set as soon as it exits."""
    if log.exists() and log.stat().st_size > _LARGEST_LOG:
        log.replace(previous_log(log))
    with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
        # A task user can pass through the directory.
        os.fchmod(output.fileno(), 0o600)
        process = subprocess.Popen(
            command,
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if pipe_stdout else output,
            stderr=output,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name="reaper", daemon=True).start()
    return process


def previous_log(log: Path) -> Path:
    return log.with_suffix(".old.log")


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]
