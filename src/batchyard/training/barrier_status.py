"""The record of who has arrived at a gang's barriers, as its coordination service reports it."""

from batchyard.model.records import BarrierRecord, BarrierState
from batchyard.training.coordination.calls import clip
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.rendezvous import Rendezvous

_MOST_BARRIERS = 40
_LONGEST_TITLE = 1000


def barrier_records(coordinator: Coordinator) -> tuple[BarrierRecord, ...]:
    return tuple(map(_record, coordinator.recent_rendezvous()[-_MOST_BARRIERS:]))


def _record(rendezvous: Rendezvous) -> BarrierRecord:
    arrived = rendezvous.left.union(rendezvous.arrived)
    return BarrierRecord(
        number=rendezvous.number,
        title=rendezvous.title[:_LONGEST_TITLE],
        state=_state(rendezvous),
        arrived=tuple(sorted(member.rank for member in arrived)),
        missing=tuple(sorted(member.rank for member in rendezvous.expected - arrived)),
        left=tuple(sorted(member.rank for member in rendezvous.left)),
        message=clip(rendezvous.failure.message) if rendezvous.failure else "",
    )


def _state(rendezvous: Rendezvous) -> BarrierState:
    if not rendezvous.is_over:
        return BarrierState.WAITING
    if rendezvous.failure:
        return BarrierState.FAILED
    return BarrierState.PASSED if len(rendezvous.arrived) == len(rendezvous.expected) else BarrierState.ABANDONED
