"""Groups the members that stand at the same line, and puts that into words."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from msgspec.structs import asdict

from batchyard.model.stacks import Frame, GroupFrame, StackGroup, StackKind, Stacks
from batchyard.training.stacks.frames import is_library, is_public, location, name_of, place_of

_MOST_IN_SUMMARY = 5
_MOST_IN_LISTING = 16
_MOST_NAMED = 3
_MOST_NAMED_IN_LISTING = 32


class Standing(IntEnum):
    """The most suspect comes first."""

    WORKING = 0
    UNKNOWN = 1
    WAITING = 2


class Process(NamedTuple):
    """A member without any has one that only holds the reason."""

    rank: int
    name: str
    frames: tuple[Frame, ...]
    problem: str
    is_whole_member: bool
    blocked: bool = False


class Group(NamedTuple):
    processes: list[Process]
    # Such as "in all_reduce at train.py:41". Empty for those without a stack.
    where: str
    standing: Standing


class Grouping:
    """Of the members that run, each given by its rank, name and stacks."""

    def __init__(self, members: Iterable[tuple[int, str, Stacks]]) -> None:
        self._members = list(members)
        processes = [process for member in self._members for process in _working(*member)]
        self._groups = _grouped(processes, is_deep=False)
        # Under a trainer's loop, every member is at the same line of the user's.
        if len(_places(self._groups)) == 1:
            deep = _grouped(processes, is_deep=True)
            if len(_places(deep)) > 1:
                self._groups = deep
        # The most suspect group comes last, and so has the last word.
        self._suspicions = {process.rank: _suspicion(group) for group in self._groups for process in group.processes}
        if not self.has_stacks:
            self._suspicions.clear()

    @property
    def has_stacks(self) -> bool:
        return any(group.where for group in self._groups)

    def suspicion(self, rank: int) -> tuple[Standing, int]:
        """Lowest for the odd one: who is in a collective waits for another, and the few hold up the many."""
        return self._suspicions.get(rank, (Standing.UNKNOWN, 0))

    def is_odd(self, rank: int) -> bool:
        """Only beside members whose stacks are known."""
        return rank in self._suspicions and any(
            self._suspicions[rank] < _suspicion(group) for group in self._groups if group.where
        )

    def summary(self) -> str:
        groups = self._groups
        if len(groups) > _MOST_IN_SUMMARY:
            left_out = groups[1 : 1 - _MOST_IN_SUMMARY]
            clauses = [_clause(group) for group in (groups[0], *groups[1 - _MOST_IN_SUMMARY :])]
            clauses.append(f"{sum(len(group.processes) for group in left_out)} more are elsewhere")
        else:
            clauses = [_clause(group) for group in groups]
        return "; ".join(clauses) + "." if clauses else ""

    def distinct(self) -> tuple[StackGroup, ...]:
        """Each stack once, with the odd one first and those of helpers last."""
        return tuple(
            StackGroup(
                count=len(alike),
                names=tuple(process.name for process, _, _ in alike[:_MOST_NAMED_IN_LISTING]),
                kind=alike[0][1],
                where=alike[0][2],
                frames=tuple(GroupFrame(**asdict(frame), library=is_library(frame)) for frame in reversed(frames)),
            )
            for frames, alike in islice(self._by_stack.items(), _MOST_IN_LISTING)
        )

    def listing(self) -> str:
        parts = []
        for group in self.distinct():
            more = group.count - len(group.names)
            title = ", ".join(group.names) + (f" and {more} more" if more else "")
            lines = (f"  {frame.function} at {frame.file}:{frame.line}" for frame in group.frames)
            parts.append("\n".join([f"{title}:", *lines]))
        if len(self._by_stack) > _MOST_IN_LISTING:
            parts.append(f"Distinct stacks left out: {len(self._by_stack) - _MOST_IN_LISTING}.")
        return "\n\n".join(parts)

    @cached_property
    def _by_stack(self) -> dict[tuple[Frame, ...], list[tuple[Process, StackKind, str]]]:
        equal: dict[tuple[Frame, ...], list[tuple[Process, StackKind, str]]] = {}
        for group in reversed(self._groups):
            kind = self._kind(group)
            for process in group.processes:
                equal.setdefault(process.frames, []).append((process, kind, group.where))
        for rank, name, stacks in self._members:
            for each in stacks.processes:
                if each.helper:
                    helper = Process(rank, f"{name} (helper {each.pid})", each.frames, each.problem, False)
                    equal.setdefault(each.frames, []).append((helper, "helper", _where(helper, is_deep=False)[0]))
        equal.pop((), None)
        return equal

    def _kind(self, group: Group) -> StackKind:
        if _suspicion(group) == _suspicion(self._groups[-1]) and self.is_odd(group.processes[0].rank):
            return "odd"
        return "waiting" if group.standing is Standing.WAITING else "working"


def _working(rank: int, name: str, stacks: Stacks) -> list[Process]:
    found = [each for each in stacks.processes if not each.helper] or stacks.processes
    if not found:
        return [Process(rank, name, (), stacks.problem, True)]
    is_alone = len(found) == 1
    return [
        Process(
            rank,
            name if is_alone else f"{name} (process {each.pid})",
            each.frames,
            each.problem,
            is_alone,
            each.blocked,
        )
        for each in found
    ]


def _grouped(processes: Sequence[Process], *, is_deep: bool) -> list[Group]:
    groups: dict[tuple[str, Standing, str], Group] = {}
    for process in processes:
        where, standing = _where(process, is_deep=is_deep)
        groups.setdefault((where, standing, process.problem), Group([], where, standing)).processes.append(process)
    return sorted(groups.values(), key=_suspicion, reverse=True)


def _places(groups: Iterable[Group]) -> set[str]:
    return {group.where for group in groups if group.where}


def _suspicion(group: Group) -> tuple[Standing, int]:
    return group.standing, len(group.processes)


def _where(process: Process, *, is_deep: bool) -> tuple[str, Standing]:
    if not (frames := process.frames):
        return "", Standing.UNKNOWN
    place = place_of(frames)
    function = place.call or name_of(place.frame)
    where = f"at {location(place.frame)}" if function == "<module>" else f"in {function} at {location(place.frame)}"
    inner = next(filter(is_public, frames[: frames.index(place.frame)]), None)
    if is_deep and inner is not None:
        where += f" ({name_of(inner)} at {location(inner)})"
    # JAX's compiled steps and its arrays' methods have no frame. Python's own queues and events do.
    waits = place.waits or (process.blocked and not is_library(frames[0]))
    return where, Standing.WAITING if waits else Standing.WORKING


def _clause(group: Group) -> str:
    processes = group.processes
    is_one, waits = len(processes) == 1, group.standing is Standing.WAITING
    if is_one or (len(processes) <= _MOST_NAMED and not waits):
        *others, last = (process.name for process in processes)
        subject = f"{', '.join(others)} and {last}" if others else last
    else:
        subject = f"{len(processes)} {'members' if all(each.is_whole_member for each in processes) else 'processes'}"
    if not group.where:
        return f"{subject} {'has' if is_one else 'have'} no stack, as {processes[0].problem}"
    if waits:
        return f"{subject} {'waits' if is_one else 'wait'} {group.where}"
    return f"{subject} {'is' if is_one else 'are'} {group.where}"
