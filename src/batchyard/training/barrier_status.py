"""Keeps a file of who has arrived at a gang's barriers, for the dashboard. It outlasts the service."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from batchyard.model import layout
from batchyard.model.protocol.coordinator import BarrierReport, BarrierState, BarrierStatus
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.rendezvous import Rendezvous

_SECONDS_BETWEEN_LOOKS = 0.5
_MOST_BARRIERS = 40
_LONGEST_TEXT = 1000


@contextmanager
def publishing(coordinator: Coordinator, attempt: int, directory: str | None) -> Iterator[None]:
    """Writing by the clock, a loop of quick barriers costs no more than a slow one."""
    published = None

    def publish() -> None:
        nonlocal published
        barriers = tuple(map(_status, coordinator.recent_rendezvous()[-_MOST_BARRIERS:]))
        if directory and barriers != published:
            # A full disk must not end the gang.
            with suppress(OSError):
                _replace(Path(directory, layout.BARRIERS), BarrierReport(attempt=attempt, barriers=barriers))
                published = barriers

    async def keep_publishing() -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            publish()

    publisher = asyncio.create_task(keep_publishing())
    try:
        yield
    finally:
        publisher.cancel()
        publish()


def _status(rendezvous: Rendezvous) -> BarrierStatus:
    missing = rendezvous.expected.difference(rendezvous.arrived)
    return BarrierStatus(
        title=rendezvous.title[:_LONGEST_TEXT],
        state=_state(rendezvous),
        arrived=tuple(sorted(member.rank for member in rendezvous.arrived)),
        missing=tuple(sorted(member.rank for member in missing)),
        message=rendezvous.failure.message[:_LONGEST_TEXT] if rendezvous.failure else "",
    )


def _state(rendezvous: Rendezvous) -> BarrierState:
    if not rendezvous.is_over:
        return "waiting"
    if rendezvous.failure:
        return "failed"
    return "passed" if len(rendezvous.arrived) == len(rendezvous.expected) else "abandoned"


def _replace(path: Path, report: BarrierReport) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.json.encode(report))
    draft.replace(path)
