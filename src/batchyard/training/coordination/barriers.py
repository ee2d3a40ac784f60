"""Named barriers: the framework's, and those that `batchyard.member` offers to any program."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code, refusal
from batchyard.training.coordination.rendezvous import Rendezvous, RendezvousTable, answer_all
from batchyard.training.coordination.roster import Participant, Roster

# The tasks of a barrier. An empty list means everyone, and None stands for a task that does not exist.
Listed = Sequence[Participant | None]

_Key = tuple[str, frozenset[str]]


@dataclass
class _Instance:
    counter: int
    rendezvous: Rendezvous


class Barriers:
    """The framework's. A client counts its uses of each name, and one use is an *instance*."""

    def __init__(self, roster: Roster, table: RendezvousTable) -> None:
        self._roster = roster
        self._table = table
        self._latest: dict[str, _Instance] = {}

    def wait(
        self, call: Call[None], task: Participant | None, name: str, counter: int, listed: Listed, timeout: float
    ) -> None:
        instance = self._latest.get(name)
        if instance is None:
            instance = self._begin(name, 0, listed, timeout)
        elif instance.rendezvous.is_over and counter == instance.counter + 1:
            instance = self._begin(name, counter, listed, timeout)
        rendezvous = instance.rendezvous
        if task is None:
            raise self._fail(
                name, Code.INVALID_ARGUMENT, f"{rendezvous.title} was called by a task that does not exist."
            )
        if counter != instance.counter:
            problem = f"{rendezvous.title} is at use {instance.counter}, but {task.name} is at use {counter}."
            raise self._fail(name, Code.INTERNAL, problem)
        if mismatch := self._mismatch(rendezvous, task, listed):
            raise self._fail(name, Code.INVALID_ARGUMENT, f"{rendezvous.title} failed: {task.name} {mismatch}.")
        self._table.arrive(rendezvous, task, call)

    def cancel(self, task: Participant, name: str, counter: int) -> None:
        instance = self._latest.get(name) or self._begin(name, counter, (), 0)
        if instance.rendezvous.is_over or counter != instance.counter:
            problem = f"Use {counter} of barrier {name!r} is not under way."
            raise CallError(CallFailure(Code.FAILED_PRECONDITION, problem, barrier=(name, instance.counter)))
        self._table.end(instance.rendezvous, CallFailure(Code.CANCELLED, f"{task.name} cancelled barrier {name!r}."))

    def forget(self) -> None:
        for instance in self._latest.values():
            self._table.end(instance.rendezvous, CallFailure(Code.CANCELLED, "The tasks have started anew."))
        self._latest.clear()

    def _begin(self, name: str, counter: int, listed: Listed, timeout: float) -> _Instance:
        earlier = self._latest.get(name)
        expected = earlier.rendezvous.expected if earlier else filter(None, listed or self._roster.tasks)
        rendezvous = self._table.open(f"Barrier {name!r}", expected, partial(_conclude, name, counter))
        instance = self._latest[name] = _Instance(counter, rendezvous)
        self._table.limit(rendezvous, timeout)
        self._table.end_if_any_in_error(rendezvous)
        return instance

    def _mismatch(self, rendezvous: Rendezvous, task: Participant, listed: Listed) -> str | None:
        if None in listed:
            return "lists a task that does not exist"
        if task not in rendezvous.expected:
            return "called it, and is not one of its tasks"
        same = set(listed) == rendezvous.expected if listed else len(rendezvous.expected) == len(self._roster.tasks)
        return None if same else "lists other tasks than its first caller did"

    def _fail(self, name: str, code: Code, message: str) -> CallError:
        """A wrong call also fails those who are waiting."""
        instance = self._latest[name]
        failure = CallFailure(code, message, barrier=(name, instance.counter))
        self._table.end(instance.rendezvous, failure)
        return CallError(failure)


def _conclude(name: str, counter: int, rendezvous: Rendezvous, failure: CallFailure | None) -> None:
    rendezvous.failure = replace(failure, barrier=(name, counter)) if failure else None
    answer_all(rendezvous, rendezvous.failure)


class MemberBarriers:
    """Barriers for callers that keep no count, such as a command in a shell loop.

    A name means whichever use of it is under way. When that ends, well or badly, the next caller begins another.
    """

    def __init__(self, roster: Roster, table: RendezvousTable) -> None:
        self._roster = roster
        self._table = table
        self._open: dict[_Key, Rendezvous] = {}
        self._foreground = frozenset(member.peer.role for member in roster.members if not member.peer.background)

    def wait(self, call: Call[None], rank: int, name: str, roles: Collection[str], timeout: float | None) -> None:
        key = (name, frozenset(roles) or self._foreground)
        member = self._check(rank, *key)
        rendezvous = self._open.get(key) or self._begin(key)
        if member in rendezvous.arrived:
            raise refusal(Code.FAILED_PRECONDITION, f"{member.name} is waiting at barrier {name!r} already.")
        if timeout is not None:
            self._table.limit(rendezvous, timeout)
        call.when_closed(lambda: self._table.withdraw(rendezvous, member))
        self._table.arrive(rendezvous, member, call)

    def _check(self, rank: int, name: str, roles: frozenset[str]) -> Participant:
        roster = self._roster
        if not 0 <= rank < len(roster.members):
            raise refusal(Code.INVALID_ARGUMENT, f"There is no rank {rank} in a gang of {len(roster.members)}.")
        if unknown := roles.difference(roster.roles):
            problem = f"There is no role {min(unknown)!r}. The roles are {', '.join(roster.roles)}."
            raise refusal(Code.INVALID_ARGUMENT, problem)
        member = roster.members[rank]
        if member.peer.role not in roles:
            problem = f"Barrier {name!r} is for {', '.join(sorted(roles))}, and not for {member.name}."
            raise refusal(Code.INVALID_ARGUMENT, f"{problem} Have every caller name the roles that take part.")
        return member

    def _begin(self, key: _Key) -> Rendezvous:
        name, roles = key
        expected = (member for member in self._roster.members if member.peer.role in roles)
        rendezvous = self._table.open(f"Barrier {name!r}", expected, partial(self._conclude, key), of_framework=False)
        self._open[key] = rendezvous
        return rendezvous

    def _conclude(self, key: _Key, rendezvous: Rendezvous, failure: CallFailure | None) -> None:
        del self._open[key]
        answer_all(rendezvous, failure)
