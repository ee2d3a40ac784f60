"""The ways in which people write keys and durations."""

import re
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches

from batchyard.model.errors import shorten
from batchyard.model.times import DAY, HOUR, MINUTE, SECOND, format_duration, parse_duration

# Other names that a key may be given by.
ALIASES = {"cpus": "requiredSlots"}

_SEPARATORS = re.compile(r"[\s_-]")
_UNITS = {
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    "ms": SECOND // 1000,
}
_TERM = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([a-z]+)\s*")
_CLOCK = re.compile(r"([0-9]{1,20}):([0-5][0-9]):([0-5][0-9])")


def folded(key: str) -> str:
    """What commandLine, command_line and COMMAND-LINE have in common."""
    return _SEPARATORS.sub("", key).lower()


def nearest(word: str, choices: Iterable[str], cutoff: float = 0) -> str | None:
    known = {folded(choice): choice for choice in choices}
    word = folded(shorten(word))
    # By likeness alone, an abbreviation is nearer to any short word than to the one that it stands for.
    longer = [choice for choice in known if len(word) > 2 and choice.startswith(word)]
    found = get_close_matches(word, longer, 1, 0) or get_close_matches(word, known, 1, cutoff)
    return known[found[0]] if found else None


def iso_duration(text: str) -> str:
    """Batch's form of 1h30m, 90 seconds, 01:30:00 or PT90M."""
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        text = "{}h{}m{}s".format(*clock.groups())
    terms = _TERM.findall(text)
    if terms and not _TERM.sub("", text) and all(unit in _UNITS for _, unit in terms):
        return format_duration(int(sum(Decimal(amount) * _UNITS[unit] for amount, unit in terms)))
    try:
        return format_duration(parse_duration(text))
    except ValueError:
        raise ValueError("expected a duration with its unit, such as 90s, 10m, 1h30m or PT10M") from None
