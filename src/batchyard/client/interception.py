"""Runs the proxy for one program, in a thread of the process that starts it."""

import asyncio
import os
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from batchyard.client.connections import trust_in
from batchyard.client.datadir import Credentials
from batchyard.client.discovery import announced, to_variables
from batchyard.client.errors import ClientError
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.intercept import names
from batchyard.intercept.proxy import Proxy, Server
from batchyard.model import identity, tokens

# Often enough that a background server does not leave for want of work.
_SECONDS_BETWEEN_VISITS = 60


@contextmanager
def intercepting(credentials: Credentials, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Gives the variables to set on top of `environment`, which hold until the block ends."""
    credential = tokens.mint(tokens.secret_of(credentials.key), identity.holder_scope())
    with Client(credentials) as client:
        authority = client.request("GET", names.TUNNEL_ROUTE, headers={"X-Identity-Header": credential}).text
    with (
        TemporaryDirectory(prefix="batchyard-intercept-") as directory,
        closing(Proxy(Path(directory), lambda: _find_server(credentials))) as proxy,
    ):
        variables = proxy.admit(
            credential, credentials.account, authority + credentials.authority, environment, os.curdir
        )
        # Only what is submitted under this name passes on the interception.
        variables |= to_variables(
            Credentials(f"https://{names.batch_host(credentials.account)}", credentials.account, credentials.key)
        )
        loop, done = asyncio.new_event_loop(), asyncio.Event()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_serve(proxy, credentials, done))

        thread = threading.Thread(target=run, name="batchyard-intercept", daemon=True)
        thread.start()
        try:
            yield variables
        finally:
            loop.call_soon_threadsafe(done.set)
            thread.join()


async def _serve(proxy: Proxy, credentials: Credentials, done: asyncio.Event) -> None:
    serving = asyncio.create_task(proxy.serve())
    while not done.is_set():
        try:
            await asyncio.wait_for(done.wait(), _SECONDS_BETWEEN_VISITS)
        except TimeoutError:
            await asyncio.to_thread(_visit, credentials)
    serving.cancel()


def _visit(credentials: Credentials) -> None:
    with suppress(ClientError, OSError), Client(_current(credentials)) as client:
        client.get(f"{OWN_ROUTES}/account")


def _current(credentials: Credentials) -> Credentials:
    """A data directory's next server may have another port."""
    with suppress(ClientError):
        if current := announced(credentials.directory) if credentials.directory else credentials:
            return current
    raise ConnectionError("none is running on the data directory")


def _find_server(credentials: Credentials) -> Server:
    current = _current(credentials)
    return Server(current.endpoint, _trust(current) if current.endpoint.startswith("https:") else None)


@lru_cache(maxsize=1)
def _trust(credentials: Credentials) -> ssl.SSLContext:
    return trust_in(credentials)
