"""Lists of hosts, such as `gpu[01-03,07],head`, and of counts, such as `4(x2),1`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, product

MOST_HOSTS = 65_536

_DIGITS = "0123456789"
_LONGEST_NUMBER = 18


def expand(text: str) -> list[str]:
    """Raises ValueError."""
    hosts = list(islice(_hosts(text), MOST_HOSTS + 1))
    if len(hosts) > MOST_HOSTS:
        raise _too_many()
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


def _hosts(text: str) -> Iterator[str]:
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise ValueError("the brackets in the list of hosts do not match")
    for entry in re.findall(r"(?:\[[^\]]*\]|[^\[,\s])+", text):
        # What stood in brackets is at the odd positions.
        pieces = re.split(r"[\[\]]", entry)
        choices = (_numbers(piece) if position % 2 else [piece] for position, piece in enumerate(pieces))
        yield from map("".join, product(*choices))


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        match = re.fullmatch(rf"([0-9]{{1,{_LONGEST_NUMBER}}})(?:-([0-9]{{1,{_LONGEST_NUMBER}}}))?", text)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if match is None or not span:
            raise ValueError(f"{text!r} in the list of hosts is no number or rising range, such as 1-4")
        if len(numbers) + len(span) > MOST_HOSTS:
            raise _too_many()
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def _too_many() -> ValueError:
    return ValueError(f"a list may name at most {MOST_HOSTS:,} hosts")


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
