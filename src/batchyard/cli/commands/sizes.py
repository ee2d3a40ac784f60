"""Sizes on the command line."""

import re
from decimal import Decimal

from batchyard.cli.errors import InputError

_UNITS = "KMGT"
_SIZE = re.compile(rf"([0-9]{{1,18}}(?:\.[0-9]{{1,9}})?) ?(?:([{_UNITS}])(?:I?B)?|B)?")
_LARGEST = 2**63 - 1


def parse_size(text: str, option: str) -> int:
    """The bytes in 4096, 500M, 1.5GB or 2 GiB. Every unit is a power of 1,024, as in `df -h`."""
    match = _SIZE.fullmatch(text.strip().upper())
    if match is None or ("." in match[1] and not match[2]):
        raise InputError(f"{option} takes a size such as 500M or 2G, not {text!r}")
    size = int(Decimal(match[1]) * 1024 ** (_UNITS.index(match[2]) + 1 if match[2] else 0))
    if size > _LARGEST:
        raise InputError(f"{option} {text} is larger than any disk")
    return size
