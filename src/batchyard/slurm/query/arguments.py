"""Reads a command's arguments by its table of options, and gives its help from the same table."""

import getopt
import os
from collections.abc import Sequence
from typing import NamedTuple

from batchyard.slurm.errors import SlurmError


class Option(NamedTuple):
    letter: str
    # With `=VALUE` if it takes one.
    usage: str
    # For one that is refused, the nearest thing that works.
    help: str
    # It stands in when the option is not given.
    variable: str = ""
    is_refused: bool = False

    @property
    def name(self) -> str:
        return self.usage.partition("=")[0]


def refused(letter: str, usage: str, advice: str) -> Option:
    return Option(letter, usage, advice, is_refused=True)


CLUSTERS = Option("M", "clusters=NAMES", "Accepted. There is one cluster.")
VERBOSE = Option("v", "verbose", "Accepted.")
_HELP = (Option("", "help", "Show this text."), Option("", "usage", "Show this text."))


class Arguments:
    def __init__(self, synopsis: str, table: Sequence[Option], arguments: list[str]) -> None:
        """Options may follow words. Exits once it has shown the help."""
        table = (*table, *_HELP)
        letters = "".join(each.letter + ":" * ("=" in each.usage) for each in table if each.letter)
        try:
            pairs, self.words = getopt.gnu_getopt(
                arguments, letters, [each.name + "=" * ("=" in each.usage) for each in table]
            )
        except getopt.GetoptError as error:
            raise SlurmError(f"{error}. See `{synopsis.split()[0]} --help`") from None
        spelled = {spelling: each for each in table for spelling in (f"-{each.letter}", f"--{each.name}")}
        self._given: dict[str, list[str]] = {}
        for spelling, value in pairs:
            option = spelled[spelling]
            if option.is_refused:
                raise SlurmError(f"--{option.name} is not served by Batchyard. {option.help}")
            self._given.setdefault(option.name, []).append(value)
        self._inherited = {each.name: [value] for each in table if (value := os.environ.get(each.variable, ""))}
        if "help" in self or "usage" in self:
            print(_help(synopsis, table))
            raise SystemExit(0)

    def __contains__(self, name: str) -> bool:
        """Whether it is on the command line."""
        return name in self._given

    def value(self, name: str, default: str = "") -> str:
        return (self._values(name) or [default])[-1]

    def items(self, *names: str) -> list[str]:
        """Those of lists with commas, which add up when the option is repeated."""
        for name in names:
            # A filter that an unset shell variable has left empty must not come to mean "every job".
            if name in self and not any(split(value) for value in self._given[name]):
                raise SlurmError(f"--{name} needs a value that is not empty")
        return [item for name in names for value in self._values(name) for item in split(value)]

    def refuse_words(self) -> None:
        if self.words:
            raise SlurmError(f"unexpected argument {self.words[0]!r}")

    def _values(self, name: str) -> list[str]:
        return self._given.get(name) or self._inherited.get(name, [])


def split(text: str) -> list[str]:
    """At each comma that is not inside brackets."""
    items: list[str] = []
    for piece in text.split(","):
        if items and items[-1].rfind("[") > items[-1].rfind("]"):
            items[-1] += f",{piece}"
        else:
            items.append(piece)
    return [item for item in items if item]


def _help(synopsis: str, table: Sequence[Option]) -> str:
    lines = [
        f"  {f'-{each.letter},' if each.letter else '':3} --{each.usage:20} {each.help}"
        for each in table
        if not each.is_refused
    ]
    return "\n".join((f"Usage: {synopsis}", "", *lines))
