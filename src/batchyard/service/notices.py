"""Posts the notices that the core owes. An address is a secret, so no log line or error's text may come near it."""

import asyncio
import logging
import ssl
from contextlib import suppress
from contextvars import ContextVar

import httpx
from msgspec.structs import asdict

from batchyard import __version__
from batchyard.core.jobs import notices
from batchyard.core.jobs.notices import Owed
from batchyard.model.errors import BatchError
from batchyard.model.times import SECOND, format_instant
from batchyard.service.loop import Service
from batchyard.service.server_log import log

ANSWER_SECONDS = 10
_MOST_AT_ONCE = 16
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
    for owed in sorted(all_owed, key=lambda owed: owed.notice.due or 0):
        left = ((owed.notice.due or 0) - now) / SECOND
        if left <= 0 and owed.job not in under_way and len(under_way) < _MOST_AT_ONCE:
            under_way[owed.job] = asyncio.create_task(_try(service, owed))
        seconds = min(seconds, left, _LONGEST_SLEEP)
    return seconds


async def _next_commit(service: Service, commits: int, seconds: float) -> None:
    await service.until(lambda: service.commits != commits, seconds)


async def _try(service: Service, owed: Owed) -> None:
    try:
        if (url := await service.apply(notices.address, owed.job)) is None:
            return
        problem = await _post(url, _body(owed))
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
    return {
        "id": f"{notice.time}-{notice.key}",
        "jobId": owed.job_id,
        "result": notice.result,
        "time": format_instant(notice.time),
        "taskCounts": asdict(counts),
        "text": f"Job {owed.job_id} {notice.result}. Tasks: {tally}.",
    } | ({"terminateReason": notice.terminate_reason} if notice.terminate_reason else {})


async def _post(url: str, body: dict[str, object]) -> str | None:
    """Returns what went wrong. A redirect is not followed, and the answer's body is not read."""
    _is_posting.set(True)
    try:
        # A new client reads the trusted certificates from disk.
        client = await asyncio.to_thread(httpx.AsyncClient, timeout=None)
        headers = {"User-Agent": f"batchyard/{__version__}"}
        async with (
            client,
            asyncio.timeout(ANSWER_SECONDS),
            client.stream("POST", url, json=body, headers=headers) as reply,
        ):
            return None if reply.is_success else f"the receiver answered with status {reply.status_code}"
    except TimeoutError:
        return f"there was no answer within {ANSWER_SECONDS} seconds"
    except httpx.ConnectError as fault:
        return "the TLS handshake failed" if _is_about_tls(fault) else "the receiver could not be reached"
    except httpx.TransportError:
        return "the connection failed before an answer came"
    # Odd addresses and proxy settings raise errors of many kinds, whose tracebacks would show the address.
    except Exception as fault:
        return f"the request could not be made ({type(fault).__name__})"


def _is_about_tls(fault: BaseException | None) -> bool:
    while fault is not None and not isinstance(fault, ssl.SSLError):
        fault = fault.__cause__ or fault.__context__
    return fault is not None
