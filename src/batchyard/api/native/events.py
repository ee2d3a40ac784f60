"""Server-sent streams: every change of state, and one job's progress."""

import asyncio
import math
import re
from collections.abc import AsyncIterator

import msgspec
from starlette.responses import Response

from batchyard.api.http.request import ApiRequest
from batchyard.api.http.streaming import KEEP_ALIVE, KEEP_ALIVE_SECONDS, event_stream
from batchyard.core.explain import explain
from batchyard.model.errors import BatchError
from batchyard.model.records import JobRecord
from batchyard.model.replies.events import DELETED, Event, EventKind, Progress
from batchyard.store.queries.view import View

_EVENTS_AT_ONCE = 500
# After an event, a stream rests this long, so that its cost does not grow with the rate of commits.
_REST_SECONDS = 0.1
# Progress may save up this many rests, so that the few commits from a last task's start to its job's end wait for none.
_LOOKS_WITHOUT_REST = 10
_POSITION = re.compile(r"[0-9]{1,18}")
_KINDS = frozenset({EventKind.TASK, EventKind.JOB, EventKind.NODE, EventKind.POOL})


async def follow_events(request: ApiRequest) -> Response:
    kinds = {kind.strip().lower() for kind in request.options.get("kinds", ",".join(_KINDS)).split(",")}
    if not kinds <= _KINDS:
        raise request.bad_option("kinds", f"expected some of {', '.join(sorted(_KINDS))}")
    return event_stream(_events(request, _position(request), kinds, request.options.get("job", "").lower()))


async def follow_progress(request: ApiRequest) -> Response:
    return event_stream(_progress(request, request.read(lambda view: view.job(request.segment("job")))))


def _position(request: ApiRequest) -> int:
    if text := request.headers.get("last-event-id"):
        if not _POSITION.fullmatch(text):
            raise request.bad_header("last-event-id", "expected the number of an event")
    elif (text := request.options.get("after")) and not _POSITION.fullmatch(text):
        raise request.bad_option("after", "expected the number of an event")
    return int(text) if text else request.read(View.last_event)


async def _events(request: ApiRequest, position: int, kinds: set[str], job: str) -> AsyncIterator[bytes]:
    """Each stream reads the store at its own pace, so a slow client holds nothing in memory."""

    def look(view: View) -> tuple[int, list[Event]]:
        return view.last_event(), view.events(position, _EVENTS_AT_ONCE)

    yield _frame(Event(number=position, kind=EventKind.READY))
    while not request.service.is_stopping:
        last, events = request.read(look)
        if position > last or (events and events[0].number > position + 1):
            position = last
            yield _frame(Event(number=position, kind=EventKind.RESET))
        elif events:
            position = events[-1].number
            wanted = (event for event in events if event.kind in kinds and (not job or _job_of(event) == job))
            wanted = (event for event in wanted if _may_see(request, event))
            # A bare id moves a client past what it did not ask for.
            yield b"".join(map(_frame, wanted)) + b"id: %d\n\n" % position
            await asyncio.sleep(_REST_SECONDS if position == last else 0)
        elif not await _changed(request):
            yield KEEP_ALIVE


def _may_see(request: ApiRequest, event: Event) -> bool:
    """An administrator's pools and their nodes serve everyone's jobs."""
    if request.caller.may(event.user):
        return True
    return event.kind in (EventKind.POOL, EventKind.NODE) and request.service.users[event.user].is_admin


def _job_of(event: Event) -> str:
    return (event.id if event.kind is EventKind.JOB else event.job_id or "").lower()


def _frame(event: Event) -> bytes:
    if event.user:
        event = msgspec.structs.replace(event, user=0)
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (event.number, event.kind.encode(), msgspec.json.encode(event))


async def _progress(request: ApiRequest, job: JobRecord) -> AsyncIterator[bytes]:
    told, told_at, loop = None, 0.0, asyncio.get_running_loop()
    rested_at = -math.inf
    while not request.service.is_stopping:
        commits = request.service.commits
        progress = await _progress_of(request, job)
        if progress is not None and progress != told:
            told, told_at = progress, loop.time()
            yield b"event: progress\ndata: %s\n\n" % msgspec.json.encode(progress)
            if progress.state == DELETED:
                return
        elif loop.time() - told_at >= KEEP_ALIVE_SECONDS:
            told_at = loop.time()
            yield KEEP_ALIVE
        rested_at = max(rested_at, loop.time() - _LOOKS_WITHOUT_REST * _REST_SECONDS) + _REST_SECONDS
        await asyncio.sleep(rested_at - loop.time())
        if request.service.commits == commits:
            await _changed(request)


async def _progress_of(request: ApiRequest, followed: JobRecord) -> Progress | None:
    """None if the server is too busy to say."""
    job_id = followed.spec.id
    try:
        job = request.read(lambda view: view.job(job_id))
        counts, stuck = job.task_counts, False
        if job.key != followed.key:
            return Progress(state=DELETED)
        if counts.active and not counts.running and job.end_time is None:
            stuck = await request.apply(explain.is_stuck, job_id)
    except BatchError as error:
        # It is forbidden once another user's job has the id.
        return Progress(state=DELETED) if error.code in ("JobNotFound", "Forbidden") else None
    return Progress(state=job.state, stuck=stuck, **msgspec.structs.asdict(counts))


async def _changed(request: ApiRequest) -> bool:
    """Wait for the next commit, but no longer than a connection may be silent."""
    commits = request.service.commits
    await request.service.until(lambda: request.service.commits != commits, KEEP_ALIVE_SECONDS)
    return request.service.commits != commits
