"""Groups the members that stand at the same line, and puts that into words."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchyard.model.stacks import Frame, Stacks
from batchyard.training.stacks.frames import is_public, location, name_of, place_of

_MOST_IN_SUMMARY = 5
_MOST_IN_LISTING = 16
_MOST_NAMED = 3
_MOST_NAMED_IN_LISTING = 32


class Process(NamedTuple):
    """A member without any has one that only holds the reason."""

    rank: int
    name: str
    frames: tuple[Frame, ...]
    problem: str
    is_whole_member: bool


class Group(NamedTuple):
    processes: list[Process]
    # Such as "in all_reduce at train.py:41". Empty for those without a stack.
    where: str
    is_collective: bool


class Grouping:
    """Of the members that run, each given by its rank, name and stacks."""

    def __init__(self, members: Iterable[tuple[int, str, Stacks]]) -> None:
        self._members = list(members)
        processes = [process for member in self._members for process in _working(*member)]
        self._groups = _grouped(processes, is_deep=False)
        # Under a trainer's loop, every member is at the same line of the user's.
        if sum(bool(group.where) for group in self._groups) == 1:
            deep = _grouped(processes, is_deep=True)
            if len(deep) > len(self._groups):
                self._groups = deep
        # The most suspect group comes last, and so has the last word.
        self._suspicions = {process.rank: _suspicion(group) for group in self._groups for process in group.processes}
        if not any(group.where for group in self._groups):
            self._suspicions.clear()

    def suspicion(self, rank: int) -> tuple[bool, int]:
        """Lowest for the odd one: who is in a collective waits for another, and the few hold up the many."""
        return self._suspicions.get(rank, (True, 0))

    def is_odd(self, rank: int) -> bool:
        return rank in self._suspicions and self._suspicions[rank] < _suspicion(self._groups[0])

    def summary(self) -> str:
        groups = self._groups
        if len(groups) > _MOST_IN_SUMMARY:
            left_out = groups[1 : 1 - _MOST_IN_SUMMARY]
            clauses = [_clause(group) for group in (groups[0], *groups[1 - _MOST_IN_SUMMARY :])]
            clauses.append(f"{sum(len(group.processes) for group in left_out)} more are elsewhere")
        else:
            clauses = [_clause(group) for group in groups]
        return "; ".join(clauses) + "." if clauses else ""

    def listing(self) -> str:
        """Each distinct stack once, with the odd one first and those of helpers last."""
        working = [process for group in reversed(self._groups) for process in group.processes]
        helpers = [
            Process(rank, f"{name} (helper {each.pid})", each.frames, each.problem, False)
            for rank, name, stacks in self._members
            for each in stacks.processes
            if each.helper
        ]
        equal: dict[tuple[Frame, ...], list[str]] = {}
        for process in (*working, *helpers):
            if process.frames:
                equal.setdefault(process.frames, []).append(process.name)
        parts = []
        for frames, names in list(equal.items())[:_MOST_IN_LISTING]:
            more = len(names) - _MOST_NAMED_IN_LISTING
            title = ", ".join(names[:_MOST_NAMED_IN_LISTING]) + (f" and {more} more" if more > 0 else "")
            lines = (f"  {frame.function} at {frame.file}:{frame.line}" for frame in reversed(frames))
            parts.append("\n".join([f"{title}:", *lines]))
        if len(equal) > _MOST_IN_LISTING:
            parts.append(f"Distinct stacks left out: {len(equal) - _MOST_IN_LISTING}.")
        return "\n\n".join(parts)


def _working(rank: int, name: str, stacks: Stacks) -> list[Process]:
    found = [each for each in stacks.processes if not each.helper] or stacks.processes
    if not found:
        return [Process(rank, name, (), stacks.problem, True)]
    is_alone = len(found) == 1
    return [
        Process(rank, name if is_alone else f"{name} (process {each.pid})", each.frames, each.problem, is_alone)
        for each in found
    ]


def _grouped(processes: Sequence[Process], *, is_deep: bool) -> list[Group]:
    groups: dict[tuple[str, str], Group] = {}
    for process in processes:
        where, is_collective = _where(process.frames, is_deep=is_deep) if process.frames else ("", False)
        groups.setdefault((where, process.problem), Group([], where, is_collective)).processes.append(process)
    return sorted(groups.values(), key=_suspicion, reverse=True)


def _suspicion(group: Group) -> tuple[bool, int]:
    return group.is_collective, len(group.processes)


def _where(frames: Sequence[Frame], *, is_deep: bool) -> tuple[str, bool]:
    place = place_of(frames)
    function = place.call or name_of(place.frame)
    where = f"at {location(place.frame)}" if function == "<module>" else f"in {function} at {location(place.frame)}"
    inner = next(filter(is_public, frames[: frames.index(place.frame)]), None)
    if is_deep and inner is not None:
        where += f" ({name_of(inner)} at {location(inner)})"
    return where, place.is_collective


def _clause(group: Group) -> str:
    processes = group.processes
    is_one = len(processes) == 1
    if is_one or (len(processes) <= _MOST_NAMED and not group.is_collective):
        *others, last = (process.name for process in processes)
        subject = f"{', '.join(others)} and {last}" if others else last
    else:
        subject = f"{len(processes)} {'members' if all(each.is_whole_member for each in processes) else 'processes'}"
    if not group.where:
        return f"{subject} {'has' if is_one else 'have'} no stack, as {processes[0].problem}"
    if group.is_collective:
        return f"{subject} {'waits' if is_one else 'wait'} {group.where}"
    return f"{subject} {'is' if is_one else 'are'} {group.where}"
