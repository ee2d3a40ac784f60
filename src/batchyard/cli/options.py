"""The parsers of the addresses, sizes and times that options take."""

import re

from batchyard.cli.errors import InputError
from batchyard.model.sizes import read_size

_LARGEST_SIZE = 2**63 - 1
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_TIMEOUT = 10**9


def split_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([A-Za-z0-9._-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", text)
    if match is None or not 0 < int(match[3]) < 2**16:
        raise InputError(f"{text!r} is not the address of a Ray head, such as 10.0.0.1:6379")
    return match[1] or match[2], int(match[3])


def parse_size(text: str, option: str) -> int:
    if (size := read_size(text)) is None:
        raise InputError(f"{option} takes a size such as 500M or 2G, not {text!r}")
    if size > _LARGEST_SIZE:
        raise InputError(f"{option} {text} is larger than any disk")
    return size


def parse_timeout(text: str) -> float:
    part = r"([0-9]{1,10}(?:\.[0-9]{1,3})?)"
    text = text.strip().lower()
    if re.fullmatch(rf"{part}|(?:{part}[smhd])+", text):
        seconds = sum(float(amount) * _TIME_UNITS[unit] for amount, unit in re.findall(rf"{part}([smhd]?)", text))
        if seconds:
            return min(seconds, _LONGEST_TIMEOUT)
    raise InputError(f"--timeout takes a time above zero, such as 90, 10m or 1h30m, not {text!r}")
