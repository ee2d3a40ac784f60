"""Finds the member that kept the others waiting at a barrier.

Those who wait are the first to time out and may be the longest silent, so by any other sign they would be blamed.
"""

from dataclasses import dataclass

from batchyard.core.orders.gang_attempt import Attempt
from batchyard.model.records import BarrierRecord, BarrierState

# So much of the end of an error in a member's last output shows that it got that error.
QUOTE = 60
_NAMED = 8


@dataclass(frozen=True)
class Absence:
    attempt: Attempt
    rank: int
    barrier: BarrierRecord
    # Another barrier, at which it waits instead.
    elsewhere: BarrierRecord | None

    def describe(self, *, goes_on: bool = False) -> str:
        attempt, barrier, member = self.attempt, self.barrier, self.attempt.describe(self.rank)
        absent, wait, be = ("has not arrived", "wait", "is") if goes_on else ("did not arrive", "waited", "was")
        if self.rank in barrier.left:
            text = f"{member} stopped waiting at {_name(barrier)} before the rest had arrived."
        else:
            tally = f"{len(barrier.arrived)} of {len(barrier.arrived) + len(barrier.missing)}"
            text = f"{member} {absent} at {_name(barrier)}, where {tally} members {wait}."
        if self.elsewhere is not None:
            text += f" It {be} at {_name(self.elsewhere)}."
        elif _has_finished(attempt, self.rank):
            text += " It had exited with code 0."
        if others := [attempt.parts[other].name for other in barrier.missing if other != self.rank]:
            more = f" and {len(others) - _NAMED} more" if len(others) > _NAMED else ""
            text += f" Also missing: {', '.join(others[:_NAMED])}{more}."
        return text


def awaited(attempt: Attempt) -> Absence | None:
    """The member that others wait for, or were waiting for when the attempt was stopped."""
    barriers = _open_barriers(attempt)
    return _absence(attempt, barriers, _held(attempt, barriers))


def behind_error(attempt: Attempt, rank: int | None, error: str) -> Absence | None:
    """The member for lack of which a barrier gave this error to `rank`, or to anyone if that is None."""
    for barrier in reversed(attempt.record.barriers):
        if barrier.message and barrier.message[-QUOTE:] in error and (rank is None or rank in barrier.arrived):
            held = _held(attempt, [*_open_barriers(attempt), barrier])
            return _absence(attempt, _holding_up(attempt, barrier, held), held)
    return None


def _open_barriers(attempt: Attempt) -> list[BarrierRecord]:
    numbers = attempt.record.open_barriers
    return [
        each for each in attempt.record.barriers if each.number in numbers and each.state is not BarrierState.PASSED
    ]


def _held(attempt: Attempt, barriers: list[BarrierRecord]) -> dict[int, BarrierRecord]:
    return {rank: each for each in barriers for rank in set(each.arrived).difference(_deserters(attempt, each))}


def _holding_up(attempt: Attempt, barrier: BarrierRecord, held: dict[int, BarrierRecord]) -> list[BarrierRecord]:
    """The barrier, those at which its absent members wait, and so on."""
    chain = [barrier]
    for each in chain:
        further = {held[rank].number: held[rank] for rank in _absent(attempt, each) if rank in held}
        chain.extend([other for other in further.values() if other not in chain])
    return chain


def _absence(attempt: Attempt, barriers: list[BarrierRecord], held: dict[int, BarrierRecord]) -> Absence | None:
    """One that is itself held at another barrier is no cause. If all are, the few have strayed from the many."""
    return min(
        (Absence(attempt, rank, each, held.get(rank)) for each in barriers for rank in _absent(attempt, each)),
        key=lambda each: (each.rank in held, not _has_finished(attempt, each.rank), -len(each.barrier.arrived)),
        default=None,
    )


def _absent(attempt: Attempt, barrier: BarrierRecord) -> tuple[int, ...]:
    return barrier.missing or _deserters(attempt, barrier)


def _deserters(attempt: Attempt, barrier: BarrierRecord) -> tuple[int, ...]:
    """Once the members are being stopped, it is no fault of theirs that they leave."""
    return barrier.left if attempt.is_live else ()


def _has_finished(attempt: Attempt, rank: int) -> bool:
    run = attempt.members[rank].execution
    return run is not None and run.exit_code == 0 and run.failure is None


def _name(barrier: BarrierRecord) -> str:
    return barrier.title[:1].lower() + barrier.title[1:]
