"""The Ray head that a server keeps for itself. It runs no tasks, and outlives a server that is killed."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from batchyard import __version__
from batchyard.engines.base import EngineError
from batchyard.engines.ray.control_store import HeadUnreachableError
from batchyard.engines.ray.setup.handshake import Terms, publish_terms
from batchyard.engines.ray.setup.launching import RayNode, ray_version
from batchyard.model.addresses import join_host_port

log = logging.getLogger(__name__)

_SECONDS_TO_ANSWER = 60
_POLL_SECONDS = 0.5
_SECONDS_BETWEEN_TRIES = 5
# The head hands these to every node.
_SYSTEM_CONFIG = {
    # A silent machine is declared dead after about 9 seconds, rather than a minute. That ends none of its tasks.
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 3,
    # How soon such a machine learns of it once it is back in touch, and so can join anew.
    "raylet_liveness_self_check_interval_ms": 2000,
    # The agent would inherit a low priority, and be the first to go when memory is short.
    "worker_niceness": 0,
    "worker_oom_score_adjustment": 0,
    "memory_monitor_refresh_ms": 0,
}


class Head:
    def __init__(self, directory: Path, ip: str, port: int, secret: str, task_user: str | None) -> None:
        self.address = join_host_port(ip, port)
        self._directory = directory
        self._secret = secret
        self._terms = Terms(version=__version__, task_user=task_user, head=self.address)
        self._cancelled = threading.Event()
        options = [
            "--head",
            f"--node-ip-address={ip}",
            f"--port={port}",
            "--num-cpus=0",
            "--num-gpus=0",
            "--include-dashboard=false",
            "--no-monitor",
            f"--system-config={json.dumps(_SYSTEM_CONFIG)}",
        ]
        # Ray does not promise to read the state that another version wrote.
        self._store = directory / f"store-{ray_version()}"
        storage = {"RAY_gcs_storage": "rocksdb", "RAY_gcs_storage_path": str(self._store)}
        self.node = RayNode(directory, options, storage | {"HOME": str(directory)})
        self.node.certify(secret, ip)

    @asynccontextmanager
    async def running(self, *, keep: Callable[[], bool]) -> AsyncIterator[None]:
        """A server that fails leaves a head that it adopted or was told to keep, as tasks may depend on it."""
        adopted = self.node.adopt()
        must_end = not adopted
        watcher = threading.Thread(target=self._watch, name="ray-head")
        try:
            await asyncio.to_thread(self._handshake if adopted else self._start)
            must_end = not (adopted or keep())
            watcher.start()
            yield
            must_end = not keep()
        finally:
            self._cancelled.set()
            if watcher.is_alive():
                await asyncio.to_thread(watcher.join)
            if must_end:
                await asyncio.to_thread(self.node.end)

    def _start(self) -> None:
        try:
            self._store.mkdir(exist_ok=True)
            # Should Ray's reporter run after all, this file in its home keeps it from asking metadata services.
            (self._directory / "ray_bootstrap_config.yaml").write_text("{}\n")
        except OSError as fault:
            raise EngineError(f"Cannot write to {self._directory}: {fault.strerror}.") from fault
        self.node.start(self._cancelled)
        self._handshake()

    def _handshake(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_ANSWER
        while not self._cancelled.is_set():
            try:
                publish_terms(self._secret, self._terms)
                return
            except HeadUnreachableError:
                if time.monotonic() > deadline or not self.node.is_running():
                    raise EngineError(f"The Ray head does not answer; its log is {self.node.log}.") from None
                self._cancelled.wait(0.2)

    def _watch(self) -> None:
        while not self._cancelled.wait(_POLL_SECONDS):
            if not self.node.is_running():
                log.warning("The Ray head has died, and is being started again; its log is %s.", self.node.log)
                try:
                    self._start()
                except EngineError as fault:
                    log.error("%s", fault)
                    self._cancelled.wait(_SECONDS_BETWEEN_TRIES)
