"""The service's whole state.

Its driver calls `advance` with the time before anything else, and again at `next_due`. After each step it carries out
`take_effects`, and only then sends the replies that the step gave.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from batchyard.model.protocol.coordinator import GangStatus, Peer
from batchyard.training.coordination.barriers import Barriers, MemberBarriers
from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code
from batchyard.training.coordination.health import Health
from batchyard.training.coordination.keys import Keys
from batchyard.training.coordination.liveness import Liveness
from batchyard.training.coordination.registration import Registration
from batchyard.training.coordination.rendezvous import Rendezvous, RendezvousTable
from batchyard.training.coordination.roster import ConnectionState, Effect, Participant, Policy, Roster

# Every JAX process waits for this key all its life.
PREEMPTION_KEY = "RECEIVED_PREEMPTION_NOTICE"


class Coordinator:
    def __init__(self, peers: Sequence[Peer], policy: Policy, incarnation: int, outsiders: Iterable[str] = ()) -> None:
        self.incarnation = incarnation
        self.roster = roster = Roster(peers, policy, frozenset(outsiders))
        self._table = table = RendezvousTable(roster)
        self.health = Health(roster)
        self.registration = Registration(roster, table, self.health, self._forget_run)
        self.liveness = Liveness(roster)
        self.barriers = Barriers(roster, table)
        self.keys = Keys(roster.timers)
        # For the members' own use, out of the framework's sight.
        self.member_barriers = MemberBarriers(roster, table)
        self.member_keys = Keys(roster.timers)
        self._open_calls: set[Call[Any]] = set()
        self._final_failure: CallFailure | None = None
        self._is_preempted = False

    @property
    def next_due(self) -> float | None:
        return self.roster.timers.next_due

    def recent_rendezvous(self) -> list[Rendezvous]:
        return self._table.recent()

    def advance(self, now: float) -> None:
        self.roster.timers.advance(now)

    def take_effects(self) -> list[Effect]:
        effects, self.roster.effects = self.roster.effects, []
        return effects

    def check_open(self) -> None:
        if self._final_failure:
            raise CallError(self._final_failure)

    def track(self, call: Call[Any]) -> None:
        self._open_calls.add(call)
        call.when_closed(lambda: self._open_calls.remove(call))

    def update(self, status: GangStatus, time_of_day: str) -> None:
        """`time_of_day` is in the form of RFC 3339."""
        if self._final_failure:
            return
        members = self.roster.members
        newly_ended = [members[rank] for rank in status.ended if not members[rank].has_ended]
        for member in newly_ended:
            member.has_ended, member.exit_code = True, status.ended[member.rank]
        if status.failure is not None:
            self._fail_gang(status.failure, status.culprit)
            return
        if status.preempted and not self._is_preempted:
            self._is_preempted = True
            self.keys.insert(PREEMPTION_KEY, time_of_day.encode(), overwrite=True)
            self.member_keys.insert(PREEMPTION_KEY, time_of_day.encode(), overwrite=True)
        # Any other end brings a verdict, and the rest must not fail before it is given.
        for member in newly_ended:
            if member.exit_code == 0:
                self._note_finished(member)

    def close(self, failure: CallFailure) -> None:
        """Fail every call, open or yet to come."""
        self._final_failure = self._final_failure or failure
        self._table.abandon()
        for call in list(self._open_calls):
            call.answer(failure)
        self.roster.timers.clear()

    def _note_finished(self, member: Participant) -> None:
        self._table.note_finished(member)
        if member.state is ConnectionState.CONNECTED:
            self.health.disconnect(member)

    def _fail_gang(self, reason: str, culprit: int | None) -> None:
        name = "" if culprit is None else self.roster.members[culprit].name
        blame = "" if name in reason else f"{name}: "
        failure = CallFailure(Code.UNAVAILABLE, f"Batchyard is stopping this gang: {blame}{reason}", culprit)
        self.health.push_errors(failure)
        self.close(failure)

    def _forget_run(self) -> None:
        self.barriers.forget()
        self.keys.forget(keep=PREEMPTION_KEY)
