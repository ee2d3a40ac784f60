"""The service's whole state.

Its driver calls `advance` with the time before anything else, and again at `next_due`. After each step it carries out
`take_effects`, and only then sends the replies that the step gave.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from batchyard.model.protocol.coordinator import GangStatus, Peer
from batchyard.training.coordination.barriers import Barriers
from batchyard.training.coordination.calls import Call, CallError, Code, Failure
from batchyard.training.coordination.gatherings import Gatherings
from batchyard.training.coordination.health import Health
from batchyard.training.coordination.keys import Keys
from batchyard.training.coordination.liveness import Liveness
from batchyard.training.coordination.meetings import Meeting, Meetings
from batchyard.training.coordination.membership import Membership
from batchyard.training.coordination.roster import Effect, Member, Policy, Roster, State

# Every JAX process waits for this key all its life.
PREEMPTION_KEY = "RECEIVED_PREEMPTION_NOTICE"


class Machine:
    def __init__(self, peers: Sequence[Peer], policy: Policy, incarnation: int, outsiders: Iterable[str] = ()) -> None:
        self.incarnation = incarnation
        self.roster = roster = Roster(peers, policy, frozenset(outsiders))
        self._meetings = meetings = Meetings(roster)
        self.health = Health(roster)
        self.membership = Membership(roster, meetings, self.health, self._forget_run)
        self.liveness = Liveness(roster)
        self.barriers = Barriers(roster, meetings)
        self.keys = Keys(roster.timers)
        # For the members' own use, out of the framework's sight.
        self.gatherings = Gatherings(roster, meetings)
        self.member_keys = Keys(roster.timers)
        self._open_calls: set[Call[Any]] = set()
        self._verdict: Failure | None = None
        self._is_preempted = False

    @property
    def next_due(self) -> float | None:
        return self.roster.timers.next_due

    def notable_meetings(self) -> list[Meeting]:
        return self._meetings.notable()

    def advance(self, now: float) -> None:
        self.roster.timers.advance(now)

    def take_effects(self) -> list[Effect]:
        effects, self.roster.effects = self.roster.effects, []
        return effects

    def check_open(self) -> None:
        if self._verdict:
            raise CallError(self._verdict)

    def track(self, call: Call[Any]) -> None:
        self._open_calls.add(call)
        call.when_closed(lambda: self._open_calls.remove(call))

    def hear(self, gang_status: GangStatus, time_of_day: str) -> None:
        """`time_of_day` is in the form of RFC 3339."""
        if self._verdict:
            return
        members = self.roster.members
        newly_ended = [members[rank] for rank in gang_status.ended if not members[rank].has_ended]
        for member in newly_ended:
            member.has_ended, member.exit_code = True, gang_status.ended[member.rank]
        if gang_status.failure is not None:
            self._fail_gang(gang_status.failure, gang_status.culprit)
            return
        if gang_status.preempted and not self._is_preempted:
            self._is_preempted = True
            self.keys.insert(PREEMPTION_KEY, time_of_day.encode(), overwrite=True)
            self.member_keys.insert(PREEMPTION_KEY, time_of_day.encode(), overwrite=True)
        # Any other end brings a verdict, and the rest must not fail before it is given.
        for member in newly_ended:
            if member.exit_code == 0:
                self._note_finished(member)

    def close(self, failure: Failure) -> None:
        """Fail every call, open or yet to come."""
        self._verdict = self._verdict or failure
        self._meetings.abandon()
        for call in list(self._open_calls):
            call.answer(failure)
        self.roster.timers.clear()

    def _note_finished(self, member: Member) -> None:
        self._meetings.note_finished(member)
        if member.state is State.CONNECTED:
            self.health.disconnect(member)

    def _fail_gang(self, reason: str, culprit: int | None) -> None:
        name = "" if culprit is None else self.roster.members[culprit].name
        blame = "" if name in reason else f"{name}: "
        failure = Failure(Code.UNAVAILABLE, f"Batchyard is stopping this gang: {blame}{reason}", culprit)
        self.health.raise_alarms(failure)
        self.close(failure)

    def _forget_run(self) -> None:
        self.barriers.forget()
        self.keys.forget(keep=PREEMPTION_KEY)
