"""Posts the notices that the core owes. An address is a secret, so no log line or error's text may come near it."""

import asyncio
import logging
import socket
import ssl
from collections import Counter
from contextlib import suppress
from contextvars import ContextVar
from ipaddress import IPv6Address, ip_address

import httpx
from msgspec.structs import asdict

from batchyard import __version__
from batchyard.core.jobs import notices
from batchyard.core.jobs.notices import Owed
from batchyard.model import status
from batchyard.model.errors import BatchError
from batchyard.model.replies.status import Result
from batchyard.model.times import SECOND, format_instant
from batchyard.service.loop import Service
from batchyard.service.server_log import log

ANSWER_SECONDS = 10
_MOST_AT_ONCE = 16
# So that one user's silent receivers hold up nobody else's notices.
_MOST_OF_AN_UNTRUSTED_USER = 4
# Azure's virtual machines reach their host at this public address.
_AZURE_HOST = "168.63.129.16"
# One text for all cases, which tells nothing of the names and ports that only the server can see.
_NOT_PUBLIC = "the receiver could not be reached at a public address"
# After each look it rests this long, so that its cost does not grow with the rate of commits.
_REST_SECONDS = 0.2
# The event loop's timers do not notice the wall clock jump forward.
_LONGEST_SLEEP = 10

_is_posting = ContextVar("is_posting", default=False)
# These log the address, its host or the receiver's headers. Their other uses in this process are left alone.
for _name in ("httpx", *(f"httpcore.{part}" for part in ("connection", "http11", "http2", "proxy", "socks"))):
    logging.getLogger(_name).addFilter(lambda _: not _is_posting.get())


async def deliver(service: Service) -> None:
    """Runs until it is cancelled or the service stops. A post that is cut short is made again by the next server."""
    under_way: dict[int, asyncio.Task[None]] = {}
    try:
        while not service.is_stopping:
            under_way = {job: task for job, task in under_way.items() if not task.done()}
            commits, seconds = service.commits, _REST_SECONDS
            # A busy or failing store refuses; the notices are still there at the next look.
            with suppress(BatchError):
                seconds = _start_what_is_due(service, await service.apply(notices.owed), under_way)
            await asyncio.sleep(_REST_SECONDS)
            await _next_commit(service, commits, seconds - _REST_SECONDS)
    finally:
        for task in under_way.values():
            task.cancel()
        await asyncio.gather(*under_way.values(), return_exceptions=True)


def _start_what_is_due(service: Service, all_owed: list[Owed], under_way: dict[int, asyncio.Task[None]]) -> float:
    """Returns the seconds until the next look, if nothing is committed before."""
    now, seconds = service.now(), float("inf")
    begun = Counter(owed.owner for owed in all_owed if owed.job in under_way)
    for owed in sorted(all_owed, key=lambda owed: owed.notice.due or 0):
        left = ((owed.notice.due or 0) - now) / SECOND
        most = _MOST_OF_AN_UNTRUSTED_USER if service.users[owed.owner].is_confined else _MOST_AT_ONCE
        if left <= 0 and owed.job not in under_way and len(under_way) < _MOST_AT_ONCE and begun[owed.owner] < most:
            begun[owed.owner] += 1
            under_way[owed.job] = asyncio.create_task(_try(service, owed))
        seconds = min(seconds, left, _LONGEST_SLEEP)
    return seconds


async def _next_commit(service: Service, commits: int, seconds: float) -> None:
    await service.until(lambda: service.commits != commits, seconds)


async def _try(service: Service, owed: Owed) -> None:
    try:
        if (url := await service.apply(notices.address, owed.job)) is None:
            return
        problem = await post(url, _body(owed), is_trusted=not service.users[owed.owner].is_confined)
        await service.apply(notices.note_try, owed.job, owed.notice.key, problem)
    except BatchError:
        # Nothing was recorded, so the notice is still due. The receiver should not be flooded meanwhile.
        await asyncio.sleep(_LONGEST_SLEEP)
        return
    if problem is not None and owed.notice.failed_tries + 1 == notices.MOST_TRIES:
        log.warning("The notice of the end of job %s was given up: %s.", owed.job_id, problem)
    elif problem is not None and not owed.notice.failed_tries:
        log.info("The notice of the end of job %s will be tried again: %s.", owed.job_id, problem)


def _body(owed: Owed) -> dict[str, object]:
    """Nothing that a task wrote or was given is in it. `text` is what chat services' webhooks show."""
    notice, counts = owed.notice, owed.notice.task_counts
    not_run = f", {counts.active} not run" if counts.active else ""
    tally = f"{counts.succeeded} succeeded, {counts.failed} failed{not_run}"
    words = status.named(Result(notice.result)).words
    return {
        "id": f"{notice.time}-{notice.key}",
        "jobId": owed.job_id,
        "result": notice.result,
        "time": format_instant(notice.time),
        "taskCounts": asdict(counts),
        "text": f"Job {owed.job_id} {words}. Tasks: {tally}.",
    } | ({"terminateReason": notice.terminate_reason} if notice.terminate_reason else {})


async def post(url: str, body: dict[str, object], *, is_trusted: bool) -> str | None:
    """Returns what went wrong. A redirect is not followed, and the answer's body is not read."""
    _is_posting.set(True)
    try:
        # A new client reads the trusted certificates from disk.
        client = await asyncio.to_thread(_client, is_trusted=is_trusted)
        headers = {"User-Agent": f"batchyard/{__version__}"}
        async with (
            client,
            asyncio.timeout(ANSWER_SECONDS),
            client.stream("POST", url, json=body, headers=headers) as reply,
        ):
            return None if reply.is_success else f"the receiver answered with status {reply.status_code}"
    except _NotPublicError:
        return _NOT_PUBLIC
    except TimeoutError:
        return f"there was no answer within {ANSWER_SECONDS} seconds"
    except httpx.ConnectError as fault:
        return "the TLS handshake failed" if _is_about_tls(fault) else "the receiver could not be reached"
    except httpx.TransportError:
        return "the connection failed before an answer came"
    # Odd addresses and proxy settings raise errors of many kinds, whose tracebacks would show the address.
    except Exception as fault:
        return f"the request could not be made ({type(fault).__name__})"


def _client(*, is_trusted: bool) -> httpx.AsyncClient:
    """With a transport of its own, it also leaves out the proxies that the server's environment names."""
    return httpx.AsyncClient(timeout=None, transport=None if is_trusted else _PublicTransport())


class _NotPublicError(Exception):
    pass


class _PublicTransport(httpx.AsyncHTTPTransport):
    """Connects to the very address that it has judged, as a second lookup of the name could give another."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, name = request.url, request.url.raw_host.decode()
        request.extensions = {**request.extensions, "sni_hostname": name}
        with suppress(socket.gaierror):
            found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
            for address in filter(is_public, (str(entry[4][0]) for entry in found)):
                request.url = url.copy_with(host=address)
                try:
                    return await super().handle_async_request(request)
                except httpx.ConnectError as fault:
                    if _is_about_tls(fault):
                        raise
        raise _NotPublicError


def is_public(text: str) -> bool:
    """Whether it is on the internet, and not of this machine, whose firewall would let the server itself through."""
    address = ip_address(text)
    # Some forms of IPv6 carry an IPv4 address. Most of them are among the reserved.
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address.sixtofour or address.is_site_local):
        return False
    if not address.is_global or address.is_reserved or address.is_multicast or text == _AZURE_HOST:
        return False
    with suppress(OSError), socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
        probe.bind((text, 0))
        return False
    return True


def _is_about_tls(fault: BaseException | None) -> bool:
    while fault is not None and not isinstance(fault, ssl.SSLError):
        fault = fault.__cause__ or fault.__context__
    return fault is not None
