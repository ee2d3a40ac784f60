"""Attaches the controls to a server in this process, and runs them from the test's thread."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from starlette.types import ASGIApp

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.core.pools import faults
from batchyard.engines.base import Engine
from batchyard.model.errors import BatchError
from batchyard.model.times import SECOND, Instant
from batchyard.server import ServerOptions, embedded_server
from batchyard.server.hooks import Hooks
from batchyard.service.loop import Service
from batchyard.testing import diagnosis
from batchyard.testing.clock import VirtualClock
from batchyard.testing.engine_proxy import EngineProxy
from batchyard.testing.outages import Outages
from batchyard.testing.pacing import Pacer

_Result = TypeVar("_Result")


class Harness(Hooks):
    def __init__(self) -> None:
        self.clock = VirtualClock()
        self.outages = Outages()
        # Two controls at once would take each other's wake-ups.
        self._turn = asyncio.Lock()

    def wall(self) -> Instant:
        return self.clock.now()

    def around_engine(self, engine: Engine) -> Engine:
        self._engine_proxy = EngineProxy(engine, self.clock)
        return self._engine_proxy

    def around_app(self, app: ASGIApp, service: Service) -> ASGIApp:
        self._service, self._loop = service, asyncio.get_running_loop()
        self._pacer = Pacer(service, self._engine_proxy, self.clock)
        return self.outages.around(app)

    @contextmanager
    def serving(self, gpus: str | None, account: str | None) -> Iterator[Credentials]:
        with TemporaryDirectory(prefix="batchyard-test-") as directory:
            options = ServerOptions(DataDirectory(Path(directory)), port=0, gpus=gpus, account=account)
            with embedded_server(options, self) as credentials:
                self.credentials = credentials
                yield credentials

    def advance(self, by: timedelta, patience: float) -> None:
        async def advance() -> None:
            async with self._turn:
                await self._pacer.advance(round(by.total_seconds() * SECOND), patience)

        self._wait_for(advance())

    def preempt_node(self, pool_id: str, node_id: str) -> None:
        self._change_node(faults.preempt_node, pool_id, node_id)

    def fail_node(self, pool_id: str, node_id: str, code: str, message: str) -> None:
        self._change_node(faults.fail_node, pool_id, node_id, code, message)

    def restore_node(self, pool_id: str, node_id: str) -> None:
        self._change_node(faults.restore_node, pool_id, node_id)

    @contextmanager
    def holding_nodes(self, pool_id: str | None) -> Iterator[None]:
        if not isinstance(pool_id, str | None):
            raise TypeError(f"Expected the id of a pool, not {type(pool_id)}.")
        self._change(faults.hold_nodes, pool_id)
        try:
            yield
        finally:
            self._change(faults.release_nodes, pool_id)

    def explain(self) -> str:
        return self._wait_for(self._service.apply(diagnosis.of_account))

    def _change_node(self, operation: Callable[..., None], pool_id: str, node_id: str, *details: str) -> None:
        if not isinstance(pool_id, str) or not isinstance(node_id, str):
            raise TypeError(f"Expected the ids of a pool and a node, not {type(pool_id)} and {type(node_id)}.")
        try:
            self._change(operation, pool_id, node_id, *details)
        except BatchError as refusal:
            raise ValueError(f"Node {node_id} of pool {pool_id}: {refusal.message}") from None

    def _change(self, operation: Callable[..., None], *arguments: str | None) -> None:
        async def change() -> None:
            async with self._turn:
                # A node that has just been listed may still be booting.
                await self._pacer.wait_until_idle()
                await self._service.apply(operation, *arguments)
                await self._pacer.wait_until_idle()

        self._wait_for(change())

    def _wait_for(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            # The test may have been interrupted, or have run out of time.
            future.cancel()
