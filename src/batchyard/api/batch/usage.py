"""What the account has used: core hours by the half hour, and the lifetime statistics of older API versions."""

from collections import Counter
from collections.abc import Iterator

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_of, page_reply
from batchyard.api.http.replies import Json, item_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import statistics
from batchyard.model.records import UsageInterval
from batchyard.model.times import HOUR, MINUTE, Instant, format_instant, parse_instant
from batchyard.odata import properties
from batchyard.odata.expressions import matches
from batchyard.store.queries import totals
from batchyard.store.queries.view import View

_INTERVAL = 30 * MINUTE
_PROPERTIES = ("poolId", "startTime", "endTime", "vmSize", "totalCoreHours")


async def list_metrics(request: ApiRequest) -> Response:
    """Covers each interval that overlaps the times asked for. Only an end time can ask for the unfinished one."""
    query, present = list_query(request, properties.USAGE_METRICS), request.service.wall()
    end = _time_option(request, "endtime", present // _INTERVAL * _INTERVAL)
    start = _time_option(request, "starttime", min(end, present) - 1)
    if end < start and "endtime" in request.options:
        raise request.bad_option("endtime", "must not lie before starttime")
    start = max(start, _resume_time(request, query.after), 0) // _INTERVAL * _INTERVAL

    def reply(spans: list[UsageInterval]) -> Response:
        wanted = [span for span in spans if matches(query.where, {"poolId": span.pool_id.lower()})]
        page = page_of(_metrics(wanted, start, end, present), query)
        return page_reply(request, "poolusagemetrics", page, dict, _PROPERTIES)

    return await request.scan(lambda view: reply(view.usage_intervals(start, present)))


async def get_job_statistics(request: ApiRequest) -> Response:
    now = request.service.wall()

    def look(view: View) -> Json:
        return statistics.of_jobs(request.url, totals.of_all_jobs(view, request.caller.may), now, now)

    return item_reply(request, "jobstats", await request.scan(look))


async def get_pool_statistics(request: ApiRequest) -> Response:
    def look(view: View) -> Json:
        pools = (pool for pool in view.all_pools() if request.caller.may(pool.owner))
        return statistics.of_pools(request.url, view, pools, request.service.wall())

    return item_reply(request, "poolstats", await request.scan(look))


def _metrics(spans: list[UsageInterval], start: Instant, end: Instant, present: Instant) -> Iterator[tuple[str, Json]]:
    """Rows in the order of their keys, each of which begins with its interval's start."""
    while spans := [span for span in spans if span.end > start]:
        start = max(start, min(span.start for span in spans) // _INTERVAL * _INTERVAL)
        if start >= end:
            return
        close = min(start + _INTERVAL, present)
        core_time = Counter[tuple[str, str]]()
        for span in spans:
            if span.start < close:
                core_time[span.pool_id, span.vm_size] += span.cores * (min(span.end, close) - max(span.start, start))
        times = {"startTime": format_instant(start), "endTime": format_instant(close)}
        for (pool_id, vm_size), ticks in sorted(core_time.items()):
            row = {"poolId": pool_id, **times, "vmSize": vm_size, "totalCoreHours": ticks / HOUR}
            yield f"{start:020} {pool_id} {vm_size}", row
        start += _INTERVAL


def _time_option(request: ApiRequest, name: str, default: Instant) -> Instant:
    try:
        return parse_instant(request.options[name]) if name in request.options else default
    except ValueError as fault:
        raise request.bad_option(name, str(fault)) from None


def _resume_time(request: ApiRequest, key: str) -> Instant:
    try:
        return min(int(key.partition(" ")[0] or 0), request.service.wall())
    except ValueError:
        raise request.bad_option("$skiptoken", "expected the token from an odata.nextLink") from None
