"""Instants and durations, both counted in Batch's unit: ticks of 100 ns. Instants start at the Unix epoch."""

import re
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime, parsedate_to_datetime
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

Instant: TypeAlias = int
Ticks: TypeAlias = int

SECOND = 10_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNLIMITED = 2**63 - 1
UNLIMITED_TEXT = "P10675199DT2H48M5.4775807S"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICKS_BEFORE_EPOCH = 719_162 * DAY
_LAST_INSTANT = 2_932_897 * DAY - 1
_AMOUNT = r"(\d{1,20}(?:[.,]\d{1,20})?)"
_DURATION = re.compile(
    rf"P(?:{_AMOUNT}Y)?(?:{_AMOUNT}M)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?",
    re.ASCII | re.IGNORECASE,
)
_UNITS = (365 * DAY, 30 * DAY, 7 * DAY, DAY, HOUR, MINUTE, SECOND)
_SEVENTH_DIGIT = re.compile(r"[.,][0-9]{6}([0-9])")


@lru_cache(maxsize=256)
def parse_duration(text: str) -> Ticks:
    """Read an ISO 8601 duration. Anything longer than Batch's "no limit" is no limit."""
    match = _DURATION.fullmatch(text)
    # A `P` or `T` must have an amount after it.
    if match is None or text[-1] in "PpTt":
        raise ValueError("expected an ISO 8601 duration, such as PT10M, or PT0S for zero")
    parts = zip(match.groups(), _UNITS, strict=True)
    return min(int(sum(Fraction(amount.replace(",", ".")) * unit for amount, unit in parts if amount)), UNLIMITED)


def format_duration(ticks: Ticks) -> str:
    days, rest = divmod(ticks, DAY)
    hours, rest = divmod(rest, HOUR)
    minutes, rest = divmod(rest, MINUTE)
    clock = (f"{hours}H" if hours else "") + (f"{minutes}M" if minutes else "")
    if rest or not ticks:
        clock += f"{rest // SECOND}{_fraction(rest)}S"
    return "P" + (f"{days}D" if days else "") + (f"T{clock}" if clock else "")


def describe_duration(ticks: Ticks) -> str:
    """For a sentence, such as "30 s" or "1 h 30 min"."""
    days, rest = divmod(ticks, DAY)
    hours, rest = divmod(rest, HOUR)
    minutes, rest = divmod(rest, MINUTE)
    parts = [f"{amount} {unit}" for amount, unit in ((days, "d"), (hours, "h"), (minutes, "min")) if amount]
    if rest or not ticks:
        parts.append(f"{rest // SECOND}{_fraction(rest)} s")
    return " ".join(parts)


def after(start: Instant, duration: str) -> Instant:
    """When a duration runs out. It saturates at UNLIMITED, which means never and still fits a database integer."""
    return min(start + parse_duration(duration), UNLIMITED)


def parse_instant(text: str) -> Instant:
    """Read ISO 8601 or RFC 1123. A time without a zone is UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        try:
            moment = parsedate_to_datetime(text)
        except (ValueError, OverflowError):
            raise ValueError("expected a time in ISO 8601 or RFC 1123 form") from None
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    try:
        moment = moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("in UTC, that time lies outside the years 1 to 9999") from None
    seventh = _SEVENTH_DIGIT.search(text)
    return (moment - _EPOCH) // timedelta(microseconds=1) * 10 + (int(seventh[1]) if seventh else 0)


def format_instant(instant: Instant) -> str:
    """A long duration can lead beyond the year 9999, which no client reads. That shows as the year's last moment."""
    instant = min(instant, _LAST_INSTANT)
    return f"{_whole_seconds(instant).isoformat().removesuffix('+00:00')}{_fraction(instant)}Z"


def format_http_date(instant: Instant) -> str:
    return format_datetime(_whole_seconds(instant), usegmt=True)


def etag(modified: Instant) -> str:
    return f"0x{modified + _TICKS_BEFORE_EPOCH:X}"


def _whole_seconds(instant: Instant) -> datetime:
    return _EPOCH + timedelta(seconds=instant // SECOND)


def _fraction(ticks: int) -> str:
    return f".{ticks % SECOND:07d}".rstrip("0").rstrip(".")
