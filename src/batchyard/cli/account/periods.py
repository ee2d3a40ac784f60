"""Turns --since, --until and --by into the bounds of periods, which follow the calendar of the local time zone."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from batchyard.cli.errors import InputError
from batchyard.model.ledger import MOST_PERIODS, QUARTER
from batchyard.model.times import SECOND

_STEP = QUARTER // SECOND
_UNITS = {"h": 3600, "d": 86400, "w": 7 * 86400}
_YEARS = range(1971, 9000)


def bounds(since: str, until: str | None, by: str | None, now: datetime) -> list[datetime]:
    """In UTC, and widened to whole quarter hours. The first and the last period may be partial."""
    start = _read(since, "--since", now)[0]
    end = now if until is None else _read(until, "--until", now)[1]
    if end <= start:
        raise InputError(f"--since {since} is not before {'now' if until is None else f'--until {until}'}")
    found, last = [_on_quarter(start, up=False)], _on_quarter(end, up=True)
    while by and (following := _on_quarter(_next(found[-1], by), up=True)) < last:
        found.append(following)
        if len(found) > MOST_PERIODS:
            raise InputError(f"that is more than {MOST_PERIODS:,} {by}s; give a later --since, or a longer --by")
    return [*found, last]


def _read(text: str, option: str, now: datetime) -> tuple[datetime, datetime]:
    """The beginning and the end of what the text names, which differ for a day or a month."""
    with suppress(ValueError, OverflowError):
        unit = None
        if ago := re.fullmatch(r"([0-9]{1,6})([hdw])", text):
            moment = now - timedelta(seconds=int(ago[1]) * _UNITS[ago[2]])
        elif re.fullmatch(r"[0-9]{4}-[0-9]{2}", text):
            moment, unit = datetime.fromisoformat(f"{text}-01"), "month"
        else:
            moment, unit = datetime.fromisoformat(text), "day" if len(text) <= len("2026-09-01") else None
        if moment.year in _YEARS:
            return moment.astimezone(UTC), _next(moment, unit) if unit else moment.astimezone(UTC)
    raise InputError(f"{option} takes 2026-09, 2026-09-14, 2026-09-14T08:00 or a time ago such as 7d, not {text!r}")


def _next(moment: datetime, unit: str) -> datetime:
    """The local midnight that begins the next day, week or month. Naive times pass over changes of the clocks."""
    day = moment.astimezone().replace(tzinfo=None, hour=0, minute=0, second=0, microsecond=0, fold=0)
    if unit == "month":
        return (day.replace(day=28) + timedelta(days=4)).replace(day=1).astimezone(UTC)
    return (day + timedelta(days=7 - day.weekday() if unit == "week" else 1)).astimezone(UTC)


def _on_quarter(moment: datetime, *, up: bool) -> datetime:
    seconds = moment.timestamp()
    return datetime.fromtimestamp(seconds + -seconds % _STEP if up else seconds - seconds % _STEP, UTC)
