"""Chooses a task's outputs among the entries that it wrote."""

from collections.abc import Iterable, Mapping, Sequence
from posixpath import dirname, join, normpath, relpath
from typing import NamedTuple

from msgspec.structs import replace

from batchyard.agent.private.contents import Contents
from batchyard.agent.private.manifest import Survey
from batchyard.model.protocol.directories import Entry, Kind, ancestors
from batchyard.transfer.patterns import OutputPattern


class Selection(NamedTuple):
    entries: list[Entry]
    # The positions of the patterns that matched, and of those that lead out of the working directory.
    matched: set[int]
    outside: list[int]


def select(written: Contents, patterns: Sequence[str], working: str, environment: Mapping[str, str]) -> Selection:
    outputs, matched, outside = set[str](), set[int](), []
    for position, text in enumerate(patterns):
        pattern = OutputPattern(text, working, environment)
        if pattern.leads_outside:
            outside.append(position)
        elif paths := [path for path in written if pattern.covers(path)]:
            outputs.update(paths)
            matched.add(position)
    _add_targets(outputs, written, working)
    return Selection(describe(written, working, outputs), matched, outside)


def describe(written: Contents, working: str, outputs: Iterable[str] = ()) -> list[Entry]:
    """A link to a place inside is made relative, so that it still leads there in a copy."""
    entries, chosen = [], set(outputs)
    for path, stamp in written.items():
        target = stamp.target
        if target.startswith(f"{working}/"):
            target = relpath(target, join(working, dirname(path)))
        size = stamp.size if stamp.kind is Kind.FILE else 0
        entries.append(
            Entry(
                path=path, kind=stamp.kind, mode=stamp.mode & 0o777, size=size, target=target, is_output=path in chosen
            )
        )
    return entries


def versioned(entries: Iterable[Entry], survey: Survey) -> tuple[Entry, ...]:
    """With what a copy on another machine needs."""
    return tuple(
        replace(
            entry,
            modified=survey.written[entry.path].modified,
            version=survey.version(entry.path),
            origin=None if (origin := survey.origin(entry.path)) == survey.rank else origin,
        )
        for entry in entries
    )


def _add_targets(outputs: set[str], written: Contents, working: str) -> None:
    """A link such as latest -> step-900 is no use without what it leads to."""
    links = {path for path in outputs if written[path].target}
    while links:
        places = (normpath(join(working, dirname(link), written[link].target)) for link in links)
        targets = {place.removeprefix(f"{working}/") for place in places}
        added = {path for path in written.keys() - outputs if not targets.isdisjoint((path, *ancestors(path)))}
        outputs |= added
        links = {path for path in added if written[path].target}
