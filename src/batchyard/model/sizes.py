"""Numbers of bytes as people write and read them. Every unit is a power of 1,024, as in `df -h`."""

import re
from decimal import Decimal

MIB = 2**20
GIB = 2**30

_UNITS = "KMGT"
_SIZE = re.compile(rf"([0-9]{{1,18}}(?:\.[0-9]{{1,9}})?) ?(?:([{_UNITS}])(?:I?B)?|B)?")


def read_size(text: str) -> int | None:
    """The bytes in 4096, 500M, 1.5GB or 2 GiB. None if the text is no size."""
    match = _SIZE.fullmatch(text.strip().upper())
    if match is None or ("." in match[1] and not match[2]):
        return None
    return int(Decimal(match[1]) * 1024 ** (_UNITS.index(match[2]) + 1 if match[2] else 0))


def format_bytes(count: float) -> str:
    if count == 1:
        return "1 byte"
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"
