"""Waiting until everyone has come: what start-up, barriers and shutdown have in common."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from batchyard.training.coordination.calls import Call, Code, Failure
from batchyard.training.coordination.rollcall import roll_call
from batchyard.training.coordination.roster import Member, Roster, State

_REMEMBERED = 10


@dataclass(eq=False)
class Meeting:
    # Begins a sentence, such as "Start-up".
    title: str
    expected: frozenset[Member]
    # Answers the calls, given the failure if there is one.
    conclude: Callable[["Meeting", Failure | None], None]
    began: float
    # Whether it is the framework's. Any other is indifferent to registration.
    of_framework: bool
    # Whether the gang cannot go on if it fails.
    vital: bool
    arrived: dict[Member, Call[None]] = field(default_factory=dict)
    is_over: bool = False
    failure: Failure | None = None


def answer_all(meeting: Meeting, failure: Failure | None) -> None:
    for call in list(meeting.arrived.values()):
        call.answer(failure)


class Meetings:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        # A dict for its order.
        self._open: dict[Meeting, None] = {}
        self._finished: set[Member] = set()
        self._recent: deque[Meeting] = deque(maxlen=_REMEMBERED)
        roster.observers.append(self._on_move)

    def open(
        self,
        title: str,
        expected: Iterable[Member],
        conclude: Callable[[Meeting, Failure | None], None] = answer_all,
        *,
        of_framework: bool = True,
        vital: bool = False,
    ) -> Meeting:
        meeting = Meeting(title, frozenset(expected), conclude, self._roster.timers.now, of_framework, vital)
        self._open[meeting] = None
        self._recent.append(meeting)
        return meeting

    def notable(self) -> list[Meeting]:
        """Those under way and the last few, oldest first."""
        return [meeting for meeting in self._open if meeting not in self._recent] + list(self._recent)

    def limit(self, meeting: Meeting, seconds: float) -> None:
        """Of several limits, the one that runs out first holds."""
        timers = self._roster.timers
        if not meeting.is_over:
            timers.bring_forward(meeting, timers.now + seconds, lambda: self._time_out(meeting))

    def arrive(self, meeting: Meeting, member: Member, call: Call[None]) -> None:
        if meeting.is_over:
            call.answer(meeting.failure)
            return
        if earlier := meeting.arrived.get(member):
            earlier.answer(Failure(Code.CANCELLED, f"{member.name} has made this call again.", marked=False))
        meeting.arrived[member] = call
        if len(meeting.arrived) == len(meeting.expected):
            self.end(meeting, None)
        else:
            self._end_if_hopeless(meeting)

    def withdraw(self, meeting: Meeting, member: Member) -> None:
        """A caller that was interrupted has not arrived, and may call again."""
        if meeting.is_over:
            return
        del meeting.arrived[member]
        if meeting.arrived:
            self._end_if_hopeless(meeting)
        else:
            self.end(meeting, None)

    def end(self, meeting: Meeting, failure: Failure | None) -> None:
        if meeting.is_over:
            return
        meeting.is_over, meeting.failure = True, failure
        del self._open[meeting]
        self._roster.timers.cancel(meeting)
        meeting.conclude(meeting, failure)

    def abandon(self) -> None:
        """The calls are about to be answered from elsewhere, and their leaving must set nothing off."""
        for meeting in self._open:
            meeting.is_over = True
        self._open.clear()

    def end_if_any_in_error(self, meeting: Meeting) -> None:
        for task in self._roster.tasks:
            if task.state is State.ERROR and task in meeting.expected:
                self._end_for(meeting, task)

    def note_finished(self, member: Member) -> None:
        """It has exited with 0, so no verdict is coming, and whoever waits for it waits in vain."""
        self._finished.add(member)
        for meeting in list(self._open):
            self._end_if_hopeless(meeting)

    def _end_if_hopeless(self, meeting: Meeting) -> None:
        if any(member in meeting.expected and member not in meeting.arrived for member in self._finished):
            self._give_up(meeting, Code.FAILED_PRECONDITION, "needs a member that has ended")

    def _time_out(self, meeting: Meeting) -> None:
        waited = round(self._roster.timers.now - meeting.began, 1)
        self._give_up(meeting, Code.DEADLINE_EXCEEDED, f"timed out after {waited:g} s")

    def _give_up(self, meeting: Meeting, code: Code, reason: str) -> None:
        if meeting.is_over:
            return
        message = roll_call(
            f"{meeting.title} {reason}.", meeting.expected, meeting.arrived, registers=meeting.of_framework
        )
        self._roster.complain(message, fatal=meeting.vital)
        self.end(meeting, Failure(code, message))

    def _on_move(self, member: Member) -> None:
        # Under a scheduler, a task that has left may yet exit with an error, and must be seen to fail first.
        if member.state is State.CONNECTED or member.recoverable or self._roster.policy.supervised:
            return
        for meeting in list(self._open):
            if meeting.of_framework and member in meeting.expected:
                self._end_for(meeting, member)

    def _end_for(self, meeting: Meeting, member: Member) -> None:
        cause = f"is in error: {member.error.message}" if member.error else "has disconnected."
        self.end(meeting, Failure(Code.INTERNAL, f"{meeting.title} failed because {member.name} {cause}"))
