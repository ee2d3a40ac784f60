"""Reaches another host as the program would have without us: directly, or through the proxy that it had."""

import asyncio
import base64
import ssl
import struct
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self, TypeAlias
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from batchyard.intercept.environment import exemptions, setting
from batchyard.model.addresses import is_local, join_host_port

Streams: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SOCKS_ADDRESS_BYTES = {1: 4, 4: 16}


@dataclass(frozen=True)
class Upstream:
    proxy: str = field(default="", repr=False)
    no_proxy: str = ""
    # The file of authorities by which to judge a proxy that speaks TLS.
    authorities: str | None = None

    @classmethod
    def of(cls, environment: Mapping[str, str], authorities: str) -> Self:
        proxy = setting(environment, "https_proxy") or setting(environment, "all_proxy")
        entries = exemptions(environment)
        return cls("" if "*" in entries else proxy, ",".join(entry.lstrip("*") for entry in entries), authorities)

    async def connect(self, host: str, port: int) -> Streams:
        """Raises OSError, EOFError or ValueError."""
        target = join_host_port(host, port)
        is_exempt = urllib.request.proxy_bypass_environment(target, {"no": self.no_proxy})  # type: ignore[attr-defined]
        if not self.proxy or is_exempt or is_local(host):
            return await asyncio.open_connection(host, port)
        proxy = urlsplit(self.proxy if "://" in self.proxy else f"http://{self.proxy}")
        if proxy.scheme not in _PORTS or not proxy.hostname:
            raise ValueError(f"the earlier proxy must be a URL with one of the schemes {', '.join(_PORTS)}")
        tls = ssl.create_default_context(cafile=self.authorities) if proxy.scheme == "https" else None
        streams = await asyncio.open_connection(proxy.hostname, proxy.port or _PORTS[proxy.scheme], ssl=tls)
        with closed_on_failure(streams):
            if proxy.scheme.startswith("socks"):
                await _ask_socks(streams, proxy, host, port)
            else:
                await _ask_http(streams, proxy, target)
        return streams


@contextmanager
def closed_on_failure(streams: Streams) -> Iterator[None]:
    try:
        yield
    except BaseException:
        streams[1].transport.abort()
        raise


async def read_head(reader: asyncio.StreamReader) -> tuple[list[str], dict[str, str]]:
    """The three parts of the first line, and the headers by their names in lower case."""
    try:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    except asyncio.LimitOverrunError:
        raise ValueError("the headers are too long") from None
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return [*first.split(" ", 2), "", ""][:3], headers


async def _ask_http(streams: Streams, proxy: SplitResult, target: str) -> None:
    reader, writer = streams
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.username is not None:
        head += f"Proxy-Authorization: Basic {base64.b64encode(b':'.join(_login(proxy))).decode()}\r\n"
    writer.write(f"{head}\r\n".encode())
    (_, status, _), _ = await read_head(reader)
    if not status.startswith("2"):
        raise ConnectionError(f"the earlier proxy answered with status {status[:3]}")


async def _ask_socks(streams: Streams, proxy: SplitResult, host: str, port: int) -> None:
    """RFC 1928 and 1929. The proxy resolves the name, as it does for Go and httpx under either scheme."""
    reader, writer = streams

    async def exchange(request: bytes, expected: int, step: str) -> None:
        writer.write(request)
        if (await reader.readexactly(2))[1] != expected:
            raise ConnectionError(f"the earlier proxy refused {step}")

    method = 0 if proxy.username is None else 2
    await exchange(bytes((5, 1, method)), method, "the way of logging in")
    if method:
        await exchange(b"\x01" + b"".join(bytes((len(part),)) + part for part in _login(proxy)), 0, "the password")
    await exchange(bytes((5, 1, 0, 3, len(host))) + host.encode() + struct.pack(">H", port), 0, "the connection")
    _, kind = await reader.readexactly(2)
    await reader.readexactly((_SOCKS_ADDRESS_BYTES.get(kind) or (await reader.readexactly(1))[0]) + 2)


def _login(proxy: SplitResult) -> tuple[bytes, bytes]:
    return unquote_to_bytes(proxy.username or ""), unquote_to_bytes(proxy.password or "")
