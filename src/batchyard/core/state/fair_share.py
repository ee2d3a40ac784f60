"""The order of users: whoever has the least load for their weight goes first.

A user's load is their part of the resource that they take most of: the part that they hold now, or their recent
average if that is more. What they hold counts at once, so a quiet past is worth no more than others have lately used.
The average makes up for what whole tasks cannot divide, such as two slots at three to one; were the two added, it could
not. Time in which nothing ran is left out of the average, so it means something from the first second.

A user is ranked again whenever they take or free something, and all who wait are once a second.
"""

from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from sortedcontainers import SortedList

from batchyard.core.state.meters import Amounts, Meter, OwnerRank, decayed_time
from batchyard.core.state.state import State
from batchyard.model import ledger
from batchyard.model.records import OrderRecord
from batchyard.model.resources import WHOLE_GPU
from batchyard.model.times import SECOND, Instant

_PERIOD = SECOND
# While the averages cover little time they move fast, so the period is at most this part of it.
_STEPS = 16


class Load(NamedTuple):
    """Parts of what all machines have, by resource."""

    held: Amounts
    recent: Amounts


def count(state: State, order: OrderRecord, sign: int) -> None:
    """An order has begun or ceased to hold its resources."""
    meters = state.meters
    meter = meters.of(order.owner)
    meters.advance(state.now)
    meter.advance(state.now)
    meter.held = meter.held.plus(Amounts.held_by(order), sign)
    meters.holdings += sign
    if sign > 0:
        meter.last_served = order.key
    if not meter.queued:
        return
    if meters.is_contended:
        _rank(state, order.owner, meter)
        _reconsider_reservations(state)
    if caps_of(state, order.owner):
        for pool_name in meter.queued:
            state.mark_to_fill(pool_name)


def recall(state: State, entries: Iterable[ledger.Entry]) -> None:
    """After a restart: take up the ledger, and what the open orders have held so far."""
    now, periods = state.now, set[Instant]()
    for entry in entries:
        if (end := min(entry.start + ledger.QUARTER, now)) > entry.start:
            periods.add(entry.start)
            used = Amounts(1000 * entry.core_seconds, entry.byte_seconds, WHOLE_GPU * entry.gpu_seconds)
            _add_past(state, entry.user, used, decayed_time(entry.start, end, now) * SECOND / (end - entry.start))
    held = [order for order in state.orders.values() if order.since and not order.prefetch]
    for order in held:
        _add_past(state, order.owner, Amounts.held_by(order), decayed_time(order.since, now, now))
    # Something ran ever since the oldest of those began. Before that, each period with an entry counts whole.
    since = min((order.since for order in held), default=now)
    before = (
        decayed_time(start, min(start + ledger.QUARTER, since), now) for start in sorted(periods) if start < since
    )
    state.meters.busy_time, state.meters.time = sum(before) + decayed_time(since, now, now), now


def _add_past(state: State, user: int, amounts: Amounts, times: float) -> None:
    meter = state.meters.of(user)
    meter.advance(state.now)
    meter.used = meter.used.plus(amounts, times)


def join(state: State, owner: int, pool_name: str) -> None:
    """One more of a user's jobs is in a pool's queue."""
    meters = state.meters
    meter = meters.of(owner)
    if owner not in meters.waiting:
        if meters.is_contended:
            _rank(state, owner, meter)
        else:
            meters.next_ranking = 0
        meters.waiting[owner] = meter
    if pool_name not in meter.queued:
        if pool_name not in meters.ranks:
            meters.ranks[pool_name] = SortedList()
        meters.ranks[pool_name].add(meter.rank)
    meter.queued[pool_name] = meter.queued.get(pool_name, 0) + 1


def leave(state: State, owner: int, pool_name: str) -> None:
    meters = state.meters
    meter = meters.waiting[owner]
    meter.queued[pool_name] -= 1
    if meter.queued[pool_name]:
        return
    del meter.queued[pool_name]
    meters.ranks[pool_name].remove(meter.rank)
    if not meters.ranks[pool_name]:
        del meters.ranks[pool_name]
    if not meter.queued:
        del meters.waiting[owner]


def refresh(state: State) -> None:
    """Precedes placement."""
    meters = state.meters
    if meters.is_contended and (state.now >= meters.next_ranking or state.users is not meters.users):
        for owner, meter in meters.waiting.items():
            _rank(state, owner, meter)
        meters.next_ranking = state.now + min(_PERIOD, int(meters.busy_time / _STEPS) + 1)
        meters.users = state.users
        _reconsider_reservations(state)


def _reconsider_reservations(state: State) -> None:
    """Whom one binds depends on the order of users."""
    if state.reservations:
        state.mark_all_to_fill()


def owners_in(state: State, pool_name: str) -> Iterator[int]:
    """The users who have jobs in a pool's queue, in the order in which they are served."""
    return (rank[-1] for rank in state.meters.ranks.get(pool_name, ()))


def is_shared(state: State, pool_name: str) -> bool:
    """Whether several users wait in a pool."""
    return len(state.meters.ranks.get(pool_name, ())) > 1


def rank_of(state: State, owner: int) -> OwnerRank:
    meter = state.meters.of(owner)
    if not (meter.queued and state.meters.is_contended):
        _rank(state, owner, meter)
    return meter.rank


def may_reserve_against(state: State, owner: int, other: int) -> bool:
    """Whether room may be kept for one user from another.

    It takes a lead in recent use too. One that rests only on what the other holds would vanish as the room gathered.
    """
    return _leads(rank_of(state, owner), rank_of(state, other))


def not_bound_by(state: State, owner: int, others: set[int]) -> set[int]:
    """Of users who wait, those from whom no room may be kept for this one."""
    ours, waiting = rank_of(state, owner), state.meters.waiting
    return {other for other in others if not _leads(ours, waiting[other].rank)}


def _leads(ours: OwnerRank, theirs: OwnerRank) -> bool:
    return ours[1] <= theirs[1] and ours < theirs


def load_of(state: State, owner: int) -> Load:
    meters = state.meters
    meter = meters.of(owner)
    meters.advance(state.now)
    meter.advance(state.now)
    (cores, memory, gpus), held, used = _capacity(state), meter.held, meter.used
    time = meters.busy_time or inf
    return Load(
        Amounts(held[0] / cores, held[1] / memory, held[2] / gpus),
        Amounts(used[0] / cores / time, used[1] / memory / time, used[2] / gpus / time),
    )


def caps_of(state: State, owner: int) -> Amounts | None:
    """None for a user who has none."""
    user = state.users[owner]
    if user.max_cores is None and user.max_memory is None and user.max_gpus is None:
        return None
    return Amounts(
        inf if user.max_cores is None else 1000 * user.max_cores,
        inf if user.max_memory is None else user.max_memory,
        inf if user.max_gpus is None else WHOLE_GPU * user.max_gpus,
    )


def _rank(state: State, owner: int, meter: Meter) -> None:
    load, weight = load_of(state, owner), state.users[owner].weight
    recent = max(load.recent)
    rank = max(recent, *load.held) / weight, recent / weight, meter.last_served, owner
    for pool_name in meter.queued:
        state.meters.ranks[pool_name].remove(meter.rank)
        state.meters.ranks[pool_name].add(rank)
    meter.rank = rank


def _capacity(state: State) -> Amounts:
    """What no machine has is not scarce, so it counts as endless."""
    meters = state.meters
    time, count = meters.measured
    if state.now >= time + _PERIOD or count != len(state.machines):
        up = [machine for machine in state.machines.values() if not machine.record.lost]
        meters.capacity = Amounts(
            1000 * sum(machine.slots for machine in up) or inf,
            sum(machine.record.memory for machine in up) or inf,
            WHOLE_GPU * sum(len(machine.record.gpus) for machine in up) or inf,
        )
        meters.measured = state.now, len(state.machines)
    return meters.capacity
