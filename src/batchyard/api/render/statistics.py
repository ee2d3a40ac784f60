"""Statistics. They count the tries that have ended, and leave out what is not measured."""

from collections.abc import Iterable

from batchyard.api.http.replies import Json
from batchyard.model.records import PoolRecord, TaskRecord
from batchyard.model.times import Instant, format_duration, format_instant
from batchyard.model.usage import Usage
from batchyard.store.queries.totals import Total
from batchyard.store.queries.view import View

_GIB = 2**30


def of_task(url: str, record: TaskRecord, now: Instant) -> Json | None:
    """None until a try has ended."""
    if record.usage is None:
        return None
    until = record.end_time or now
    waited = format_duration(max((record.start_time or until) - record.created, 0))
    return {"url": url, **_span(record.created, until), **_work(record.usage), "waitTime": waited}


def of_jobs(url: str, totals: Iterable[Total], since: Instant, now: Instant) -> Json:
    usage, succeeded, failed, retries, waited = Usage(), 0, 0, 0, 0
    for total in totals:
        since = min(since, total.first_created)
        usage += total.usage
        succeeded += total.tasks.succeeded
        failed += total.tasks.failed
        retries += total.retries
        waited += total.wait_time
    return {
        "url": url,
        **_span(since, now),
        **_work(usage),
        # OData writes 64-bit integers as text.
        "numSucceededTasks": str(succeeded),
        "numFailedTasks": str(failed),
        "numTaskRetries": str(retries),
        "waitTime": format_duration(waited),
    }


def of_pools(url: str, view: View, pools: Iterable[PoolRecord], until: Instant) -> Json:
    """A slot counts as a core, and the peak of memory is that of the largest task."""
    since, usage, core_time = until, Usage(), 0
    for pool in pools:
        since = min(since, pool.created)
        usage += pool.usage
        core_time += pool.past_core_time + sum(
            max(until - node.allocated, 0) * (node.slots or pool.spec.task_slots_per_node)
            for node in view.all_nodes(pool)
            if node.dedicated
        )
    span = _span(since, until)
    resources = {
        "peakMemoryGiB": usage.peak_memory / _GIB,
        "diskReadIOps": str(usage.read_operations),
        "diskWriteIOps": str(usage.write_operations),
        "diskReadGiB": usage.read_bytes / _GIB,
        "diskWriteGiB": usage.write_bytes / _GIB,
    }
    cores = {"dedicatedCoreTime": format_duration(core_time)}
    return {"url": url, **span, "usageStats": span | cores, "resourceStats": span | resources}


def _span(start: Instant, end: Instant) -> Json:
    return {"startTime": format_instant(start), "lastUpdateTime": format_instant(end)}


def _work(usage: Usage) -> Json:
    return {
        "userCPUTime": format_duration(usage.user_time),
        "kernelCPUTime": format_duration(usage.kernel_time),
        "wallClockTime": format_duration(usage.wall_time),
        "readIOps": str(usage.read_operations),
        "writeIOps": str(usage.write_operations),
        "readIOGiB": usage.read_bytes / _GIB,
        "writeIOGiB": usage.write_bytes / _GIB,
    }
