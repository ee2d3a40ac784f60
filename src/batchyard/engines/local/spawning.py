"""Starts an agent process that owes nothing to the server, so that it can outlive it."""

import os
import subprocess
import threading
from pathlib import Path

import batchyard
from batchyard.host.home import Home
from batchyard.host.installation import module_command

_LARGEST_LOG = 4 * 1024 * 1024
_WITHHELD = ("AZURE_", "AZ_BATCH_", "RAY_", "BATCHYARD_JOIN_")


def spawn_agent(home: Home, idle_seconds: float, cluster_address: str | None) -> subprocess.Popen[bytes]:
    """The process's `returncode` is set as soon as it exits."""
    command = [*module_command("batchyard.agent"), str(home.path), f"--idle-seconds={idle_seconds}"]
    if cluster_address is not None:
        # Ray kills the children of an actor that goes. With a shell between, the agent stays to end its tasks.
        command = ["/bin/sh", "-c", '"$@"; exit $?', "sh", *command, "--leased", f"--address={cluster_address}"]
    if home.log.exists() and home.log.stat().st_size > _LARGEST_LOG:
        home.log.replace(home.log.with_suffix(".old.log"))
    with open(home.log, "ab") as log:
        # A task user can pass through the directory.
        os.fchmod(log.fileno(), 0o600)
        process = subprocess.Popen(
            command,
            cwd="/",
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name="agent-reaper", daemon=True).start()
    return process


def last_words(home: Home) -> str:
    """The last line of the agent's log."""
    return home.log.read_text(errors="replace").strip().rpartition("\n")[2]


def _environment() -> dict[str, str]:
    """Tasks can read their parent's environment, so it holds no credentials of the account or the cluster."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    # A relative entry means the user's directory. It is kept only if Batchyard itself came from there.
    our_root = Path(batchyard.__file__).resolve().parent.parent
    entries = map(Path, environment.pop("PYTHONPATH", "").split(os.pathsep))
    if kept := [str(entry.resolve()) for entry in entries if entry.is_absolute() or entry.resolve() == our_root]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    return environment
