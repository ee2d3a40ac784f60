"""Clients that misbehave on a port with TLS."""

import asyncio
import os
import socket
import ssl
from contextlib import asynccontextmanager

import httpx
import pytest
import uvloop
from starlette.responses import Response

from batchyard.client.datadir import DataDirectory
from batchyard.host.tls import trusting_only
from batchyard.server.http import connections
from batchyard.server.http.listening import HttpServer
from batchyard.server.tls.contexts import own_certificates
from batchyard.server.tls.names import Names


async def echo_scheme(scope, receive, send):
    await Response(scope["scheme"])(scope, receive, send)


@pytest.fixture
def tls(tmp_path):
    return own_certificates(DataDirectory(tmp_path), Names(("lab.test",), ()))


@asynccontextmanager
async def serving(tls):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stop = asyncio.Event()
        task = asyncio.create_task(HttpServer(echo_scheme, tls).serve_until(stop, [listener]))
        yield listener.getsockname()
        stop.set()
        await task


async def ask(scheme, address, tls):
    async with httpx.AsyncClient(verify=trusting_only(tls.trusted), trust_env=False) as http:
        return (await http.get(f"{scheme}://{address[0]}:{address[1]}")).text


def test_loopback_gets_both_schemes_on_one_port_and_a_silent_client_does_not_hold_up_the_stop(tls):
    async def scene():
        with socket.socket() as silent:
            async with serving(tls) as address:
                silent.connect(address)
                assert [await ask(scheme, address, tls) for scheme in ("http", "https")] == ["http", "https"]

    uvloop.run(scene())


def test_clients_that_stall_babble_or_distrust_are_dropped_quietly_and_leave_no_descriptor(tls, monkeypatch, caplog):
    def misbehave(address):
        for words in (b"", b"\x16", b"\x16" + b"babble" * 10):
            with socket.create_connection(address, timeout=30) as client:
                client.sendall(words)
                while client.recv(1000):
                    pass
        socket.create_connection(address).close()
        with socket.create_connection(address) as client, pytest.raises(ssl.SSLCertVerificationError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(client, server_hostname="lab.test")

    async def scene():
        async with serving(tls) as address:
            await ask("https", address, tls)
        before = set(os.listdir("/proc/self/fd"))
        async with serving(tls) as address:
            with monkeypatch.context() as patch:
                patch.setattr(connections, "READ_TIMEOUT_SECONDS", 0.05)
                await asyncio.to_thread(misbehave, address)
            assert await ask("https", address, tls) == "https"
        assert len(os.listdir("/proc/self/fd")) <= len(before)

    uvloop.run(scene())
    assert [record.message for record in caplog.records if record.levelname != "INFO"] == []
