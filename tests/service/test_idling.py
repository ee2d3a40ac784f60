"""The HTTP server sleeps between requests, and still dates its replies."""

import asyncio
import time
from contextlib import ExitStack
from email.utils import formatdate

import httpx
import pytest
from starlette.responses import Response

from batchyard.client.datadir import DataDirectory
from batchyard.server.http.listening import HttpServer, listen
from batchyard.server.options import ServerOptions

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(tmp_path):
    options, stop = ServerOptions(data=DataDirectory(tmp_path), port=0), asyncio.Event()
    with ExitStack() as held:
        (listener,) = listen(options, held)
        serving = asyncio.create_task(HttpServer(Response()).serve_until(stop, [listener]))
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False) as http:
            yield http
        stop.set()
        await serving


async def test_each_reply_has_the_date_of_its_request(client, monkeypatch):
    for second in (2_000_000_000, 2_000_000_001):
        monkeypatch.setattr(time, "time", lambda second=second: second + 0.5)
        assert (await client.get("/")).headers.get_list("date") == [formatdate(second, usegmt=True)]


async def test_the_http_server_sets_no_timer_while_it_waits(client, monkeypatch):
    await client.get("/", headers={"connection": "close"})
    loop, timers = asyncio.get_running_loop(), []
    quiet = asyncio.Event()
    loop.call_later(0.25, quiet.set)
    with monkeypatch.context() as patch:
        call_later = loop.call_later
        patch.setattr(loop, "call_later", lambda *timer: timers.append(timer) or call_later(*timer))
        await quiet.wait()
    assert timers == []
