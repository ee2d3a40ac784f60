"""Stops, ahead of the server, the gangs that their agents could not stop in the right order by themselves.

An agent that shuts down knows only its own members. It would end a coordination service, or a parameter server, while
a member still needs it to save.
"""

from batchyard.core.orders.commands import commands_for
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.core.tasks import task_lifecycle
from batchyard.model.protocol.messages import Launch
from batchyard.model.records import OrderKind, OrderRecord, StopReason
from batchyard.model.times import Ticks


def begin(state: State) -> Ticks:
    """Returns the longest that their members may take, or 0 if there are no such gangs."""
    longest = 0
    for attempt in _gangs_to_await(state):
        state.paused = True
        task_lifecycle.stop(state, attempt.gang.first_allocation, StopReason.INTERRUPTED)
        (launch,) = commands_for(state, _members(attempt)[:1])
        assert isinstance(launch, Launch)
        longest = max(longest, (launch.grace or 0) * (2 if _has_servers(attempt) else 1))
    return longest


def is_over(state: State) -> bool:
    return not _gangs_to_await(state)


def _gangs_to_await(state: State) -> list[Attempt]:
    attempts = [Attempt.of(state, key) for key, gang in state.gangs.items() if gang.stop is not StopReason.ABANDONED]
    return [
        attempt
        for attempt in attempts
        if attempt.spec.gang is not None
        and (len({node.machine for node in attempt.ranks_by_node}) > 1 or _has_servers(attempt))
        and any(state.nodes[order.node_id].machine.connected for order in _members(attempt))
    ]


def _has_servers(attempt: Attempt) -> bool:
    return any(map(attempt.stops_last, range(len(attempt.parts))))


def _members(attempt: Attempt) -> list[OrderRecord]:
    return [order for order in attempt.gang.work.values() if order.kind is OrderKind.MEMBER]
