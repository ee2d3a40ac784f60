"""Lists of hosts, such as `gpu[01-03,07],head`, and of counts, such as `4(x2),1`."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, product
from typing import NamedTuple

MOST_HOSTS = 65_536
LONGEST_HOST = 255

_DIGITS = "0123456789"
_LONGEST_NUMBER = 18


class _Span(NamedTuple):
    numbers: range
    width: int

    @property
    def longest(self) -> int:
        return max(self.width, len(str(self.numbers[-1])))


def expand(text: str) -> list[str]:
    """Raises ValueError."""
    hosts: list[str] = []
    for entry in _entries(text):
        # What stood in brackets is at the odd positions.
        pieces = re.split(r"[\[\]]", entry)
        spans = [list(map(_span, piece.split(","))) for piece in pieces[1::2]]
        # An entry is measured before any of its names is made.
        if len(hosts) + math.prod(sum(len(span.numbers) for span in each) for each in spans) > MOST_HOSTS:
            raise ValueError(f"a list may name at most {MOST_HOSTS:,} hosts")
        if sum(map(len, pieces[::2])) + sum(max(span.longest for span in each) for each in spans) > LONGEST_HOST:
            raise ValueError(f"a host's name may have at most {LONGEST_HOST} characters")
        choices = [[piece] for piece in pieces]
        choices[1::2] = ([str(number).zfill(span.width) for span in each for number in span.numbers] for each in spans)
        hosts += map("".join, product(*choices))
    return hosts


def compress(hosts: Iterable[str]) -> str:
    """Keeps the order and any repeats, since a host's position is its node's number."""
    parts: list[str] = []
    for (prefix, is_numbered), group in groupby(hosts, _family):
        names = list(group)
        if is_numbered and len(names) > 1:
            parts.append(f"{prefix}[{','.join(_ranges([name[len(prefix) :] for name in names]))}]")
        else:
            parts += names
    return ",".join(parts)


def counts(numbers: Iterable[int]) -> str:
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def _entries(text: str) -> list[str]:
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise ValueError("the brackets in the list of hosts do not match")
    return re.findall(r"(?:\[[^\]]*\]|[^\[,\s])+", text)


def _span(text: str) -> _Span:
    match = re.fullmatch(rf"([0-9]{{1,{_LONGEST_NUMBER}}})(?:-([0-9]{{1,{_LONGEST_NUMBER}}}))?", text)
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
    if match is None or not numbers:
        raise ValueError(f"{text!r} in the list of hosts is no number or rising range, such as 1-4")
    return _Span(numbers, len(match[1]))


def _family(host: str) -> tuple[str, bool]:
    prefix = host.rstrip(_DIGITS)
    return prefix, 0 < len(host) - len(prefix) <= _LONGEST_NUMBER


def _ranges(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in (*numbers[1:], ""):
        if number != str(int(last) + 1).zfill(len(first)):
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number
