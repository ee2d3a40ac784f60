"""Keeps a file that says who has come to a gang's barriers. It outlasts the service, and nothing is decided by it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from batchyard.model import layout
from batchyard.model.protocol.coordinator import Attendance, MeetingState, Notice
from batchyard.training.coordination.machine import Machine
from batchyard.training.coordination.meetings import Meeting

_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_BARRIERS = 40
_LONGEST_TEXT = 1000


@contextmanager
def posting(machine: Machine, attempt: int, directory: str | None) -> Iterator[None]:
    """Writing by the clock, a loop of quick barriers costs no more than a slow one."""
    posted = None

    def post() -> None:
        nonlocal posted
        barriers = tuple(map(_attendance, machine.notable_meetings()[-_MOST_BARRIERS:]))
        if directory and barriers != posted:
            # A full disk must not end the gang.
            with suppress(OSError):
                _replace(Path(directory, layout.BARRIERS), Notice(attempt=attempt, barriers=barriers))
                posted = barriers

    async def keep_posting() -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            post()

    poster = asyncio.create_task(keep_posting())
    try:
        yield
    finally:
        poster.cancel()
        post()


def _attendance(meeting: Meeting) -> Attendance:
    missing = meeting.expected.difference(meeting.arrived)
    return Attendance(
        title=meeting.title[:_LONGEST_TEXT],
        state=_state(meeting),
        arrived=tuple(sorted(member.rank for member in meeting.arrived)),
        missing=tuple(sorted(member.rank for member in missing)),
        message=meeting.failure.message[:_LONGEST_TEXT] if meeting.failure else "",
    )


def _state(meeting: Meeting) -> MeetingState:
    if not meeting.is_over:
        return "waiting"
    if meeting.failure:
        return "failed"
    return "passed" if len(meeting.arrived) == len(meeting.expected) else "abandoned"


def _replace(path: Path, notice: Notice) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(notice))
    draft.replace(path)
