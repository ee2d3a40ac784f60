"""Numbers in the dashboard's queries, and times in its replies."""

import re

from batchyard.api.http.request import ApiRequest
from batchyard.model.times import SECOND, Instant

MILLISECOND = SECOND // 1000

# Few enough digits that SQLite can still hold the number as an instant.
_NUMBER = re.compile(r"[0-9]{1,14}")


def number(request: ApiRequest, name: str, default: int = 0) -> int:
    if name not in request.options:
        return default
    if not _NUMBER.fullmatch(request.options[name]):
        raise request.bad_option(name, "expected a whole number")
    return int(request.options[name])


def milliseconds(instant: Instant | None) -> float | None:
    """As JavaScript counts time."""
    return None if instant is None else round(instant / MILLISECOND, 2)
