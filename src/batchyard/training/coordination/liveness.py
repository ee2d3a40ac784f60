"""Questions about who is alive."""

from collections.abc import Iterable
from typing import NamedTuple

from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code
from batchyard.training.coordination.roster import ConnectionState, Participant, Roster


class Alive(NamedTuple):
    task: Participant
    incarnation: int


class Liveness:
    def __init__(self, roster: Roster) -> None:
        # Counts the changes of state.
        self.version = 0
        self._watches: set[Call[None]] = set()
        self._queries: dict[frozenset[Participant], dict[Call[list[Alive]], Participant]] = {}
        roster.observers.append(self._on_move)

    def watch(self, call: Call[None], seen_version: int) -> None:
        if seen_version < self.version:
            call.answer(None)
        else:
            self._watches.add(call)
            call.when_closed(lambda: self._watches.remove(call))

    def alive_tasks(self, call: Call[list[Alive]], task: Participant, listed: Iterable[Participant | None]) -> None:
        """Wait until every connected task of the list has asked, and give them all one answer."""
        group = frozenset(filter(None, listed))
        if task not in group:
            problem = f"{task.name} asked which tasks of a list are alive, and is not in it."
            raise CallError(CallFailure(Code.INVALID_ARGUMENT, problem, marked=False))
        self._queries.setdefault(group, {})[call] = task
        self._answer_if_complete(group)

    def _answer_if_complete(self, group: frozenset[Participant]) -> None:
        alive = {task for task in group if task.state is ConnectionState.CONNECTED}
        if alive.issubset(self._queries[group].values()):
            answer = [Alive(task, task.incarnation or 0) for task in sorted(alive, key=lambda task: task.rank)]
            for call in self._queries.pop(group):
                call.answer(answer)

    def _on_move(self, _member: Participant) -> None:
        self.version += 1
        for call in list(self._watches):
            call.answer(None)
        for group in list(self._queries):
            self._answer_if_complete(group)
