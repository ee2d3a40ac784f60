"""Times, durations and sizes as these commands write and read them."""

import os
import re
import time
from collections.abc import Iterable

from batchyard.slurm.errors import SlurmError

MIB = 2**20
UNITS = "KMGTP"

_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "midnight": 0, "tomorrow": 1}
_CLOCKS = ("%H:%M:%S", "%H:%M")
_DATES = ("%Y-%m-%d", "%m/%d/%y", "%m%d%y")


def instant(seconds: float | None, absent: str) -> str:
    if seconds is None:
        return absent
    chosen = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(chosen if "%" in chosen else "%Y-%m-%dT%H:%M:%S", time.localtime(seconds))


def read_instant(text: str) -> float:
    """In local time, as `--starttime` and `--endtime` take it."""
    word, today = text.lower(), time.localtime()[:3]
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9})(?:(second|minute|hour|day|week)s?)?)?", word):
        return time.time() + int(match[1] or 0) * _SECONDS_IN[match[2] or "second"]
    if word in _DAYS_FROM_TODAY:
        return time.mktime((today[0], today[1], today[2] + _DAYS_FROM_TODAY[word], 0, 0, 0, 0, 0, -1))
    dated = [f"{date}{joint}{clock}" for date in _DATES for joint in "T-" for clock in _CLOCKS]
    for form in (*dated, *_DATES, *_CLOCKS):
        try:
            read = time.strptime(text, form)
        except ValueError:
            continue
        return time.mktime((*(today if form in _CLOCKS else read[:3]), *read[3:6], 0, 0, -1))
    raise SlurmError(f"Invalid time specification: {text!r}. Write it as 2026-03-01, 2026-03-01T09:30 or now-2hours")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "UNLIMITED"
    days, rest = divmod(int(seconds), 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def short_duration(seconds: float | None) -> str:
    if seconds is None or seconds >= 86400:
        return duration(seconds)
    return duration(seconds).removeprefix("00:").removeprefix("0")


def cpu_time(seconds: float) -> str:
    if not 0 < seconds < 3600:
        return duration(seconds)
    return f"{duration(seconds)[3:]}.{int(seconds % 1 * 1000):03}"


def size(count: int, unit: str = "") -> str:
    """In that unit, or else in the largest that leaves a whole number."""
    if not count:
        return "0"
    unit = unit or next((each for each in reversed(UNITS) if count % _bytes_in(each) == 0), "K")
    whole, rest = divmod(count, _bytes_in(unit))
    return f"{count / _bytes_in(unit):.2f}{unit}" if rest else f"{whole}{unit}"


def _bytes_in(unit: str) -> int:
    return 1 << 10 * (UNITS.index(unit) + 1)


def ranges(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in runs)


def printable(text: object) -> str:
    """A job's name must not be able to forge a row, or to command another user's terminal."""
    text = str(text)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
