"""The object that a test holds. The server's code is imported only when one starts."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from batchyard.testing.harness import Harness
    from batchyard.testing.outages import Outage

_PATIENCE_SECONDS = 2.0


class Batchyard:
    """A server with an empty account, for the length of a `with` block. Its end leaves no task or file behind.

    `gpus` is as for `batchyard serve --gpus`. With `set_environment`, `os.environ` holds `environment` meanwhile.
    `account` is the account's name, for a program that expects a certain one.
    """

    endpoint: str
    account: str
    key: str
    storage_key: str
    storage_connection_string: str

    def __init__(
        self, *, gpus: int | str | None = None, set_environment: bool = True, account: str | None = None
    ) -> None:
        self._given_name = account
        self._gpus = None if gpus is None else str(gpus)
        self._sets_environment = set_environment
        self._running: Harness | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        from batchyard.testing.harness import Harness

        if self._running is not None:
            raise RuntimeError("This Batchyard is running already. Make another for a second account.")
        with ExitStack() as held:
            harness = Harness()
            credentials = held.enter_context(harness.serving(self._gpus, self._given_name))
            self.endpoint, self.account, self.key = credentials.endpoint, credentials.account, credentials.key
            self.storage_key = credentials.storage_key
            self.storage_connection_string = credentials.storage_connection_string
            if self._sets_environment:
                held.enter_context(_exported(self.environment))
            self._running, self._held = harness, held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running = None
        self._held.close()

    @property
    def environment(self) -> dict[str, str]:
        """The variables by which `az batch`, `batchyard` and many programs find their account."""
        return {
            "AZURE_BATCH_ENDPOINT": self.endpoint,
            "AZURE_BATCH_ACCOUNT": self.account,
            "AZURE_BATCH_ACCESS_KEY": self.key,
        }

    @property
    def now(self) -> datetime:
        """The account's time: the real time, plus all that it was advanced by."""
        return datetime.now(UTC) + self._harness.clock.lead

    def advance(self, by: timedelta | float, *, patience: float = _PATIENCE_SECONDS) -> None:
        """Move the clock on from one due timer to the next, and return when all that fell due has happened.

        Processes run in real time. Each gets `patience` real seconds to end before the clock moves on without it.
        """
        self._harness.advance(_duration("by", by), _duration("patience", patience).total_seconds())

    @contextmanager
    def hold_nodes(self, pool_id: str | None = None) -> Iterator[None]:
        """Within the `with` block, nodes that boot stay `starting`: those of this pool, or of every pool.

        After the block they have booted; their start tasks may still be running.
        """
        with self._harness.holding_nodes(pool_id):
            yield

    def preempt_node(self, pool_id: str, node_id: str) -> None:
        """Take a low-priority node away. On return it is `preempted`, its tasks are requeued and its files are gone."""
        self._harness.preempt_node(pool_id, node_id)

    def fail_node(
        self, pool_id: str, node_id: str, *, code: str = "NodeFailed", message: str = "A test made the node fail."
    ) -> None:
        """On return the node is `unusable` with this error, and its tasks are requeued."""
        self._harness.fail_node(pool_id, node_id, str(code), str(message))

    def restore_node(self, pool_id: str, node_id: str) -> None:
        """Bring back a preempted or failed node. On return it has booted; its start task may still be running."""
        self._harness.restore_node(pool_id, node_id)

    def refuse(
        self, calls: int = 1, *, method: str | None = None, path: str | None = None, retry_after: int = 1
    ) -> Outage:
        """Answer the next calls with 503 ServerBusy, without carrying them out. `path` may hold `*` and `?`."""
        return self._harness.outages.add(calls, method, path, retry_after)

    @contextmanager
    def intercept(self) -> Iterator[dict[str, str]]:
        """As `batchyard intercept`, for this process and those that it starts. Gives the variables that it sets.

        Meanwhile `endpoint` is the account's Azure address, so that the jobs which are made there are intercepted too.
        """
        from batchyard.client.discovery import ENDPOINT
        from batchyard.client.interception import intercepting
        from batchyard.intercept.environment import without_interception

        credentials, direct = self._harness.credentials, self.endpoint
        with intercepting(credentials, without_interception(os.environ)) as variables, _exported(variables):
            self.endpoint = variables[ENDPOINT]
            try:
                yield variables
            finally:
                self.endpoint = direct

    def explain(self) -> str:
        """Why the account's tasks failed or wait. Empty if it has no job and no faulty pool."""
        return self._harness.explain()

    @property
    def _harness(self) -> Harness:
        if self._running is None:
            raise RuntimeError("This Batchyard is not running. Use it inside its `with` block.")
        return self._running


def _duration(name: str, value: timedelta | float) -> timedelta:
    if isinstance(value, bool) or not isinstance(value, timedelta | int | float):
        raise TypeError(f"`{name}` must be a timedelta or a number of seconds, not {value!r}.")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    # Far enough for any test, and far from the year 9999, at which dates end.
    if not 0 <= seconds <= timedelta(days=36_525).total_seconds():
        raise ValueError(f"`{name}` must be from 0 to 100 years, not {value!r}.")
    return timedelta(seconds=seconds)


@contextmanager
def _exported(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
