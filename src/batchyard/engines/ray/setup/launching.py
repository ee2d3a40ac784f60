"""Runs `ray start` in a session of its own, finds it again later, and ends it without touching any other Ray."""

import hashlib
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import msgspec
import psutil

from batchyard.client.datadir import write_private
from batchyard.engines.base import EngineError
from batchyard.engines.ray.setup import certificates
from batchyard.host import linux
from batchyard.host.detached import environment_without_secrets, last_line, spawn_detached
from batchyard.host.installation import module_command, with_our_imports

SECRET_VARIABLE = "BATCHYARD_JOIN_SECRET"

# gRPC would print every handshake that fails, ahead of our own account of it.
QUIET_GRPC = {"GRPC_VERBOSITY": "ERROR"}
COMMON_VARIABLES = {
    # Ray's processes, the server among them, would exit after a minute without the head. The lease decides instead.
    "RAY_gcs_rpc_server_reconnect_timeout_s": str(7 * 24 * 3600),
    # After a cut, TCP can stay silent for as long again. So a connection that is unanswered for this long is made anew.
    "RAY_grpc_client_keepalive_timeout_ms": "10000",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Should Ray's reporter run after all, it would send one report to say that they are off.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # SIGTERM is no crash, and needs no stack trace.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    **QUIET_GRPC,
}

# At SIGTERM a node would wait for actors that never leave of their own accord.
_NO_DRAINING = {"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0"}
_SECONDS_TO_START = 90
_SECONDS_TO_END = 10
_COMMON_OPTIONS = (
    "--block",
    "--object-store-memory=80000000",
    "--include-log-monitor=false",
    # Any free ports, so that a head and a joined node can share a machine.
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
)


class _Launch(msgspec.Struct, frozen=True):
    session: int
    # Differs if the node would now be started in another way.
    recipe: str


def ray_version() -> str:
    try:
        return metadata.version("ray")
    except metadata.PackageNotFoundError:
        raise EngineError(
            "Ray is not installed. It is Batchyard's ray extra; in a clone: pip install '.[ray]'"
        ) from None


class RayNode:
    """The directory holds its token, its certificates, its logs and the id of its session. All methods block."""

    def __init__(self, directory: Path, options: Sequence[str], variables: Mapping[str, str]) -> None:
        self.log = directory / "ray.log"
        self._token_file = directory / "token"
        self._authority_file = directory / "authority.pem"
        self._identity_file = directory / "node.pem"
        self._launch_file = directory / "launch.json"
        # Not in /tmp, where a cleaner would take the sockets from a running node. Ray opens its own folder to all.
        self._private = directory / "session"
        self._temporary = self._private / "ray"
        # With a directory of its own for spilled objects, a node never takes the head's.
        self._options = [*options, *_COMMON_OPTIONS, f"--object-spilling-directory={self._private / 'spilled'}"]
        self._vital_names = {"raylet", "gcs_server"} if "--head" in options else {"raylet"}
        self._vital: list[psutil.Process] = []
        self.access = COMMON_VARIABLES | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self._token_file),
            "RAY_USE_TLS": "1",
            "RAY_TLS_CA_CERT": str(self._authority_file),
            "RAY_TLS_SERVER_CERT": str(self._identity_file),
            "RAY_TLS_SERVER_KEY": str(self._identity_file),
            "RAY_TMPDIR": str(self._private),
        }
        self._variables = self.access | _NO_DRAINING | dict(variables)
        self._recipe = hashlib.sha256(repr((self._options, self._variables, ray_version())).encode()).hexdigest()

    def certify(self, secret: str, address: str) -> None:
        """Must come before the start, and before any use of `access`."""
        addresses = sorted({address, *certificates.own_addresses()})
        try:
            write_private(self._authority_file, certificates.authority(secret))
            write_private(self._identity_file, certificates.identity(secret, addresses))
        except OSError as fault:
            raise EngineError(f"Cannot write to {self._identity_file.parent}: {fault.strerror}.") from fault

    def adopt(self) -> bool:
        """Whether an earlier process left this very node running."""
        launch = self._last_launch()
        return launch is not None and launch.recipe == self._recipe and self._find_vital_processes()

    def start(self, cancelled: threading.Event) -> None:
        """Ends what is left of the last one first."""
        self.end()
        # Ray writes this once the node is registered.
        registered = self._temporary / "ray_current_cluster"
        try:
            _renew(self._private)
            self._launch_file.touch(mode=0o600)
            process = self._spawn()
            self._launch_file.write_bytes(msgspec.json.encode(_Launch(process.pid, self._recipe)))
        except OSError as fault:
            raise EngineError(f"Cannot start Ray: {fault}.") from fault
        deadline = time.monotonic() + _SECONDS_TO_START
        while not (registered.exists() and self._find_vital_processes()) and not cancelled.wait(0.2):
            if process.returncode is not None or time.monotonic() > deadline:
                self.end()
                raise EngineError(f"Ray did not start: {last_line(self.log)} ({self.log})")

    def is_running(self) -> bool:
        """`ray start` itself lives on when a part of the node exits with 0."""
        return bool(self._vital) and all(map(_is_alive, self._vital))

    def end(self) -> None:
        self._vital = []
        for number in (signal.SIGTERM, signal.SIGKILL):
            processes = self._processes()
            # The leader stops the others in good order, which lets the raylet sign off.
            leaders = [each for each in processes if linux.session_of(each.pid) == each.pid]
            chosen = leaders if number == signal.SIGTERM else processes
            linux.signal_all([each.pid for each in chosen], number)
            deadline = time.monotonic() + _SECONDS_TO_END
            while any(map(_is_alive, chosen)) and time.monotonic() < deadline:
                time.sleep(0.05)
        self._launch_file.unlink(missing_ok=True)

    def _spawn(self) -> subprocess.Popen[bytes]:
        command = [*module_command("batchyard.engines.ray.setup.launching_main"), *self._options]
        environment = with_our_imports(environment_without_secrets()) | self._variables | {"PYTHONUNBUFFERED": "1"}
        return spawn_detached(command, environment, self.log)

    def _last_launch(self) -> _Launch | None:
        try:
            return msgspec.json.decode(self._launch_file.read_bytes(), type=_Launch)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _processes(self) -> list[psutil.Process]:
        launch = self._last_launch()
        members, is_ours = [], False
        for pid in linux.all_pids():
            if launch is not None and linux.session_of(pid) == launch.session:
                with suppress(psutil.Error):
                    members.append(process := psutil.Process(pid))
                    # The session's id may have gone to a stranger since.
                    is_ours = is_ours or process.environ().get("RAY_AUTH_TOKEN_PATH") == str(self._token_file)
        return members if is_ours else []

    def _find_vital_processes(self) -> bool:
        found: dict[str, psutil.Process] = {}
        for process in self._processes():
            with suppress(psutil.Error):
                if (name := process.name()) in self._vital_names and _is_alive(process):
                    found.setdefault(name, process)
        self._vital = list(found.values()) if len(found) == len(self._vital_names) else []
        return bool(self._vital)


def _is_alive(process: psutil.Process) -> bool:
    status = linux.status(process.pid)
    return status is not None and status.alive and process.is_running()


def _renew(directory: Path) -> None:
    """Only the last one is kept, for its logs."""
    last = directory.with_suffix(".old")
    if directory.exists():
        shutil.rmtree(last, ignore_errors=True)
        # NFS keeps a deleted file for as long as it is open, and so its folder.
        with suppress(OSError):
            directory.rename(last)
        shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700, exist_ok=True)
