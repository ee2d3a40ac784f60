"""What each user's tasks have held, by period."""

from itertools import pairwise

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import BatchError, shorten
from batchyard.model.ledger import MOST_PERIODS, QUARTER
from batchyard.model.times import Instant, format_instant, parse_instant
from batchyard.store.queries.ledger import by_period


async def list_history(request: ApiRequest) -> Response:
    """A row for each period and each user who held anything in it, the greatest use of cores first."""
    bounds, users, now = _bounds(request), request.service.users, request.service.wall()
    name = request.options.get("user", "").lower()
    found = await request.scan(lambda view: by_period(view, bounds, now))
    if name:
        found = [entry for entry in found if users[entry.user].name == name]
        if not found and not users.named(name):
            raise BatchError("UserNotFound", f"Nobody is named {shorten(name)!r}.")
    ends = dict(pairwise(bounds))
    rows = [
        {
            **({"user": users[entry.user].name, "isRemoved": users[entry.user].is_removed} if users.is_team else {}),
            "startTime": format_instant(entry.start),
            "endTime": format_instant(ends[entry.start]),
            "coreSeconds": entry.core_seconds,
            "memoryByteSeconds": entry.byte_seconds,
            "gpuSeconds": entry.gpu_seconds,
        }
        for entry in sorted(found, key=lambda entry: (entry.start, -entry.core_seconds))
    ]
    return json_reply({"value": rows})


def _bounds(request: ApiRequest) -> list[Instant]:
    if "bounds" not in request.options:
        return [0, (request.service.wall() // QUARTER + 1) * QUARTER]
    texts = request.options["bounds"].split(",")
    if not 1 < len(texts) <= MOST_PERIODS + 1:
        raise request.bad_option("bounds", f"expected from 2 to {MOST_PERIODS + 1:,} times, with commas between them")
    try:
        bounds = [parse_instant(text) for text in texts]
    except ValueError as fault:
        raise request.bad_option("bounds", str(fault)) from None
    if any(bound % QUARTER for bound in bounds):
        raise request.bad_option("bounds", "each time must be a whole quarter hour")
    if any(start >= end for start, end in pairwise(bounds)):
        raise request.bad_option("bounds", "each time must be later than the one before")
    return bounds
