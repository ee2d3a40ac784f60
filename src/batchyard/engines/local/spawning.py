"""Starts an agent process that owes nothing to the server, so that it can outlive it."""

import os
import subprocess
from pathlib import Path

import batchyard
from batchyard.host.detached import environment_without_secrets, spawn_detached
from batchyard.host.home import Home
from batchyard.host.installation import module_command


def spawn_agent(home: Home, idle_seconds: float, cluster_address: str | None) -> subprocess.Popen[bytes]:
    """The process's `returncode` is set as soon as it exits."""
    command = [*module_command("batchyard.agent"), str(home.path), f"--idle-seconds={idle_seconds}"]
    if cluster_address is not None:
        # Ray kills the children of an actor that goes. With a shell between, the agent stays to end its tasks.
        command = ["/bin/sh", "-c", '"$@"; exit $?', "sh", *command, "--leased", f"--address={cluster_address}"]
    return spawn_detached(command, _environment(), home.log)


def _environment() -> dict[str, str]:
    # Under Ray the engine is an actor, whose settings are nothing that the agent's tasks should read.
    environment = {name: value for name, value in environment_without_secrets().items() if not name.startswith("RAY_")}
    # A relative entry means the user's directory. It is kept only if Batchyard itself came from there.
    our_root = Path(batchyard.__file__).resolve().parent.parent
    entries = map(Path, environment.pop("PYTHONPATH", "").split(os.pathsep))
    if kept := [str(entry.resolve()) for entry in entries if entry.is_absolute() or entry.resolve() == our_root]:
        environment["PYTHONPATH"] = os.pathsep.join(kept)
    return environment
