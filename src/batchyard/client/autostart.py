"""Starts a server in the background for a command that finds none."""

import os
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

from batchyard.client.datadir import GIVEN_KEY, GIVEN_KEY_FILE, GIVEN_NAME, DataDirectory
from batchyard.client.errors import NoServerError, SettingsError
from batchyard.client.locks import is_served, try_lock
from batchyard.client.provenance import why_no_self_start, why_not_ours
from batchyard.host.detached import spawn_detached
from batchyard.host.installation import module_command

# The new server writes lines for the user to its standard output, and ends with one of these.
READY = "ready"
FAILED = "failed: "

# The last three are where WSL keeps nvidia-smi, Ubuntu its Docker, and NixOS everything.
_PATH = (
    *("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"),
    *("/usr/lib/wsl/lib", "/snap/bin", "/run/current-system/sw/bin"),
)
# These say who the user is, where their Python and containers are, and what of the machine the server may use.
_PASSED_ON = (
    *("HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR", "DOCKER_HOST", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE"),
    *("BATCHYARD_GPUS", "CUDA_VISIBLE_DEVICES", "BATCHYARD_NO_CGROUPS", "BATCHYARD_IDLE_SECONDS"),
    *(GIVEN_NAME, GIVEN_KEY),
)


def start_if_absent(data: DataDirectory, say: Callable[[str], None]) -> bool:
    """Whether it started one, which is ready then. Not if a server exists, or someone is starting or stopping one."""
    try:
        _refuse(data, why_not_ours(data))
        # Nothing is written to a directory that is refused, such as a backup.
        if not data.start_lock.exists():
            _refuse(data, why_no_self_start(data))
        data.create()
        with try_lock(data.start_lock) as turn:
            if turn is None or is_served(data):
                return False
            _refuse(data, why_no_self_start(data))
            _spawn(data, say)
            return True
    except OSError as fault:
        raise SettingsError(f"cannot start a server on {data.path}: {fault.strerror} ({fault.filename})") from None


def _refuse(data: DataDirectory, cause: str | None) -> None:
    if cause:
        raise NoServerError(f"no server answers for {data.path}, and none starts by itself, as {cause}")


def _spawn(data: DataDirectory, say: Callable[[str], None]) -> None:
    command = [*module_command("batchyard.server"), str(data.path)]
    with spawn_detached(command, _environment(), data.log, pipe_stdout=True) as launcher:
        assert launcher.stdout is not None
        for line in (os.fsdecode(line).rstrip("\n") for line in launcher.stdout):
            if line == READY:
                return
            if line.startswith(FAILED):
                cause = (line.removeprefix(FAILED) + "\n" + os.fsdecode(launcher.stdout.read())).strip()
                raise NoServerError(f"no server could be started on {data.path}. {cause}")
            say(line)
    raise NoServerError(f"the server on {data.path} ended as it started; its log is {data.log}")


def _environment() -> dict[str, str]:
    """The server outlives this command and serves every later one, so it gets next to nothing of this one's."""
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment |= {"PATH": os.pathsep.join(filter(os.path.isdir, _PATH)), "LANG": "C.UTF-8"}
    if key_file := os.environ.get(GIVEN_KEY_FILE):
        environment[GIVEN_KEY_FILE] = os.path.abspath(key_file)
    modules = (spec.origin for spec in map(find_spec, ("batchyard", "httpx", "msgspec")) if spec)
    # A virtual environment inside a project is not found by way of a PYTHONPATH that names the project.
    environment |= _if_used("PYTHONPATH", (Path(file).parent.parent for file in modules if file))
    mapped = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    environment |= _if_used("LD_LIBRARY_PATH", (Path(line[line.index("/") :]).parent for line in mapped if "/" in line))
    return environment


def _if_used(variable: str, sources: Iterable[Path]) -> dict[str, str]:
    """A search path, if this very program was loaded through it, as with a cluster's environment modules."""
    if not os.environ.get(variable):
        return {}
    entries = [os.path.realpath(entry) for entry in os.environ[variable].split(os.pathsep)]
    is_used = any(os.path.realpath(source) in entries for source in set(sources))
    return {variable: os.pathsep.join(entries)} if is_used else {}
