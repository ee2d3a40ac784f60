"""A rendezvous waits until everyone has come. It is what start-up, barriers and shutdown have in common."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count, groupby
from textwrap import shorten

from batchyard.training.coordination.calls import LONGEST_MESSAGE, Call, CallFailure, Code
from batchyard.training.coordination.roster import ConnectionState, Participant, Roster

_REMEMBERED = 10

_LONGEST_LIST = 500
# For what callers put in front, and for the count of those left out.
_SPARE = 200


@dataclass(eq=False)
class Rendezvous:
    number: int
    # Begins a sentence, such as "Start-up".
    title: str
    expected: frozenset[Participant]
    # Answers the calls, given the failure if there is one.
    conclude: Callable[["Rendezvous", CallFailure | None], None]
    began: float
    # Whether it is the framework's. Any other is indifferent to registration.
    of_framework: bool
    # Whether the gang cannot go on if it fails.
    is_fatal: bool
    arrived: dict[Participant, Call[None]] = field(default_factory=dict)
    # Those that arrived, and stopped waiting before it was over.
    left: set[Participant] = field(default_factory=set)
    is_over: bool = False
    failure: CallFailure | None = None


def answer_all(rendezvous: Rendezvous, failure: CallFailure | None) -> None:
    for call in list(rendezvous.arrived.values()):
        call.answer(failure)


class RendezvousTable:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        # A dict for its order.
        self._open: dict[Rendezvous, None] = {}
        self._finished: set[Participant] = set()
        self._recent: deque[Rendezvous] = deque(maxlen=_REMEMBERED)
        self._numbers = count(1)
        roster.observers.append(self._on_move)

    def open(
        self,
        title: str,
        expected: Iterable[Participant],
        conclude: Callable[[Rendezvous, CallFailure | None], None] = answer_all,
        *,
        of_framework: bool = True,
        is_fatal: bool = False,
    ) -> Rendezvous:
        number, now = next(self._numbers), self._roster.timers.now
        rendezvous = Rendezvous(number, title, frozenset(expected), conclude, now, of_framework, is_fatal)
        self._open[rendezvous] = None
        self._recent.append(rendezvous)
        return rendezvous

    def recent(self) -> list[Rendezvous]:
        """Those under way and the last few, oldest first."""
        return [rendezvous for rendezvous in self._open if rendezvous not in self._recent] + list(self._recent)

    def limit(self, rendezvous: Rendezvous, seconds: float) -> None:
        """Of several limits, the one that runs out first holds."""
        timers = self._roster.timers
        if not rendezvous.is_over:
            timers.bring_forward(rendezvous, timers.now + seconds, lambda: self._time_out(rendezvous))

    def arrive(self, rendezvous: Rendezvous, member: Participant, call: Call[None]) -> None:
        if rendezvous.is_over:
            call.answer(rendezvous.failure)
            return
        if earlier := rendezvous.arrived.get(member):
            earlier.answer(CallFailure(Code.CANCELLED, f"{member.name} has made this call again.", marked=False))
        rendezvous.arrived[member] = call
        rendezvous.left.discard(member)
        if len(rendezvous.arrived) == len(rendezvous.expected):
            self.end(rendezvous, None)
        else:
            self._end_if_hopeless(rendezvous)

    def withdraw(self, rendezvous: Rendezvous, member: Participant) -> None:
        """A caller that was interrupted no longer counts, and may call again."""
        if rendezvous.is_over:
            return
        del rendezvous.arrived[member]
        rendezvous.left.add(member)
        if rendezvous.arrived:
            self._end_if_hopeless(rendezvous)
        else:
            self.end(rendezvous, None)

    def end(self, rendezvous: Rendezvous, failure: CallFailure | None) -> None:
        if rendezvous.is_over:
            return
        rendezvous.is_over, rendezvous.failure = True, failure
        del self._open[rendezvous]
        self._roster.timers.cancel(rendezvous)
        rendezvous.conclude(rendezvous, failure)

    def abandon(self) -> None:
        """The calls are about to be answered from elsewhere, and their leaving must set nothing off."""
        for rendezvous in self._open:
            rendezvous.is_over = True
        self._open.clear()

    def end_if_any_in_error(self, rendezvous: Rendezvous) -> None:
        for task in self._roster.tasks:
            if task.state is ConnectionState.ERROR and task in rendezvous.expected:
                self._end_for(rendezvous, task)

    def note_finished(self, member: Participant) -> None:
        """It has exited with 0, so no verdict is coming, and whoever waits for it waits in vain."""
        self._finished.add(member)
        for rendezvous in list(self._open):
            self._end_if_hopeless(rendezvous)

    def _end_if_hopeless(self, rendezvous: Rendezvous) -> None:
        if any(member in rendezvous.expected and member not in rendezvous.arrived for member in self._finished):
            self._give_up(rendezvous, Code.FAILED_PRECONDITION, "needs a member that has ended")

    def _time_out(self, rendezvous: Rendezvous) -> None:
        waited = round(self._roster.timers.now - rendezvous.began, 1)
        self._give_up(rendezvous, Code.DEADLINE_EXCEEDED, f"timed out after {waited:g} s")

    def _give_up(self, rendezvous: Rendezvous, code: Code, reason: str) -> None:
        if rendezvous.is_over:
            return
        message = _describe_arrivals(rendezvous, reason)
        self._roster.report_error(message, fatal=rendezvous.is_fatal)
        self.end(rendezvous, CallFailure(code, message))

    def _on_move(self, member: Participant) -> None:
        # Under a scheduler, a task that has left may yet exit with an error, and must be seen to fail first.
        if member.state is ConnectionState.CONNECTED or member.recoverable or self._roster.policy.supervised:
            return
        for rendezvous in list(self._open):
            if rendezvous.of_framework and member in rendezvous.expected:
                self._end_for(rendezvous, member)

    def _end_for(self, rendezvous: Rendezvous, member: Participant) -> None:
        cause = f"is in error: {member.error.message}" if member.error else "has disconnected."
        self.end(rendezvous, CallFailure(Code.INTERNAL, f"{rendezvous.title} failed because {member.name} {cause}"))


def _describe_arrivals(rendezvous: Rendezvous, reason: str) -> str:
    """Who has arrived and where each of the others is, briefly enough to fit an error."""
    expected, arrived = rendezvous.expected, rendezvous.left.union(rendezvous.arrived)
    text = f"{rendezvous.title} {reason}. {len(arrived)} of {len(expected)} arrived"
    text += f": {_names(arrived)}." if arrived else "."
    # Those that have ended are the likeliest cause, so they are the last to be left out.
    absent = sorted(expected.difference(rendezvous.arrived), key=lambda member: (not member.has_ended, member.rank))
    room = LONGEST_MESSAGE - _SPARE - _LONGEST_LIST - len(text)
    told: list[str] = []
    for member in absent:
        entry = f"{member.name} ({_details(member, rendezvous)})"
        if (room := room - len(entry) - 2) < 0:
            rest = absent[len(told) :]
            told.append(f"and {len(rest)} more: {_names(rest)}")
            break
        told.append(entry)
    return f"{text} Missing: {'; '.join(told)}."


def _details(member: Participant, rendezvous: Rendezvous) -> str:
    node = member.peer.node_id and f"node {member.peer.node_id}"
    left = "stopped waiting" if member in rendezvous.left else ""
    return ", ".join(filter(None, [node, member.peer.address, left, _condition(member, rendezvous.of_framework)]))


def _condition(member: Participant, registers: bool) -> str:
    """`registers` is whether it was to register with the service."""
    if member.has_ended:
        return "lost" if member.exit_code is None else f"exited with code {member.exit_code}"
    if registers and member.incarnation is None:
        return "never registered"
    if member.state is ConnectionState.ERROR:
        return "in error"
    return "shut down" if registers and member.left_at is not None else "running"


def _names(members: Iterable[Participant]) -> str:
    """Such as: /job:chief/task:0, /job:worker/task:0-2, /job:worker/task:7"""
    in_order = enumerate(sorted(members, key=lambda member: member.rank))
    names = []
    for _, pairs in groupby(in_order, key=lambda pair: (pair[1].peer.role, pair[1].rank - pair[0])):
        first, *others = (member for _, member in pairs)
        names.append(f"{first.name}-{others[-1].peer.index}" if others else first.name)
    return shorten(", ".join(names), _LONGEST_LIST, placeholder=" ...")
