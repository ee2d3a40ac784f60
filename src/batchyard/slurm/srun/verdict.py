"""Judges a step as a gang is judged: when to stop the other tasks, and whose failure came first."""

import signal
from collections.abc import Mapping

from batchyard.slurm.srun.frames import Exit

# A gang's: for the others to exit by themselves, for a root cause to show itself, and from SIGTERM to SIGKILL.
_SECONDS_TO_EXIT = 1
_SECONDS_FOR_A_ROOT_CAUSE = 5
_SECONDS_TO_KILL = 2
# Longer than a job's grace period, which a planned stop must not lose.
_SECONDS_OF_GRACE = 32
_LONGEST_QUOTE = 300


class Verdict:
    """It has no clock: `now` is in seconds from any start."""

    def __init__(self, hosts: Mapping[int, str], *, stops_on_failure: bool) -> None:
        self.exits: dict[int, Exit] = {}
        # The signals that the tasks are yet to get, and when.
        self.due: dict[int, float] = {}
        # Whether the step has run out of time, and so has failed even if its tasks exit with 0.
        self.is_late = False
        self._hosts = hosts
        self._stops_on_failure = stops_on_failure
        # The ranks that failed by themselves, in order, with how sure it is that each had only lost a peer.
        self._failures: dict[int, int] = {}
        self._sent: set[int] = set()
        self._is_ending = False
        self._has_stopped_others = False

    def note_exit(self, rank: int, result: Exit, now: float) -> None:
        self.exits[rank] = result
        # After a warning such as --signal, one that has no handler for it must not cut short one that saves.
        if not result.code or self._is_ending or -result.code in self._sent or len(self._hosts) == 1:
            return
        from batchyard.training.secondary_failures import peer_loss_in

        self._failures[rank] = peer_loss_in(result.last_words, result.status)
        if self._stops_on_failure:
            moment = now + (_SECONDS_FOR_A_ROOT_CAUSE if self._failures[rank] else _SECONDS_TO_EXIT)
            self.due[signal.SIGTERM] = min(moment, self.due.get(signal.SIGTERM, moment))

    def note_signal(self, number: int) -> None:
        self._sent.add(number)

    def note_end(self, now: float) -> None:
        """The tasks have been told to end, and have time to save even if one of them fails."""
        if not self._is_ending:
            self._is_ending = True
            self.due = {signal.SIGKILL: now + _SECONDS_OF_GRACE}

    def take_due(self, now: float) -> list[int]:
        numbers = [number for number, moment in self.due.items() if moment <= now]
        for number in numbers:
            del self.due[number]
        if signal.SIGTERM in numbers:
            self._is_ending = True
            self._has_stopped_others = len(self.exits) < len(self._hosts)
            self.due[signal.SIGKILL] = now + _SECONDS_TO_KILL
        return numbers

    @property
    def status(self) -> int:
        """The highest, but never that of a task which we stopped."""
        if self._has_stopped_others:
            return self.exits[self._root_cause()].status
        highest = max((result.status for result in self.exits.values()), default=0)
        return highest or (128 + signal.SIGTERM if self.is_late else 0)

    def lines(self) -> list[str]:
        groups: dict[tuple[str, int], list[int]] = {}
        for rank, result in sorted(self.exits.items()):
            if result.code:
                groups.setdefault((self._hosts[rank], result.code), []).append(rank)
        lines = [f"{host}: {_tasks(ranks)}: {_outcome(code)}" for (host, code), ranks in groups.items()]
        if self._has_stopped_others or len(set(self._failures.values())) > 1:
            lines.append(self._blame())
        return lines

    def _root_cause(self) -> int:
        return min(self._failures, key=self._failures.__getitem__)

    def _blame(self) -> str:
        rank = self._root_cause()
        doubt = ", though it may only have lost a peer" if self._failures[rank] else ""
        text = f"task {rank} on {self._hosts[rank]} failed first{doubt}."
        if self._has_stopped_others:
            text += " The other tasks were stopped; --kill-on-bad-exit=0 lets them go on."
        if last_line := self.exits[rank].last_words.strip().rpartition("\n")[2]:
            text += f" Its last line: {last_line[-_LONGEST_QUOTE:]}"
        return text


def _outcome(code: int) -> str:
    return f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code) or f"Signal {-code}"


def _tasks(ranks: list[int]) -> str:
    present = set(ranks)
    firsts = [rank for rank in ranks if rank - 1 not in present]
    lasts = [rank for rank in ranks if rank + 1 not in present]
    spans = (str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True))
    return f"{'tasks' if len(ranks) > 1 else 'task'} {','.join(spans)}"
