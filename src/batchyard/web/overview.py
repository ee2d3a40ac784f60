"""Jobs with their counts, and pools as nodes with their slots."""

from collections import Counter, defaultdict
from contextlib import suppress

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners
from batchyard.core.explain import explain
from batchyard.model.errors import BatchError
from batchyard.model.records import JobRecord, NodeRecord, PoolRecord
from batchyard.store.queries import dashboard
from batchyard.store.queries.dashboard import SlotHolder
from batchyard.store.queries.view import View
from batchyard.web.values import milliseconds, number

_MOST_JOBS = 50
_POOLS_AT_ONCE = 12


async def list_jobs(request: ApiRequest) -> Response:
    text, skip = request.options.get("text", ""), number(request, "skip")
    limit = min(number(request, "limit", _MOST_JOBS), _MOST_JOBS)
    total, jobs = await request.scan(lambda view: dashboard.newest_jobs(view, text, skip, limit))
    return json_reply({"total": total, "value": [_job(request, job) for job in jobs]})


async def list_pools(request: ApiRequest) -> Response:
    skip = number(request, "skip")

    def look(view: View) -> tuple[int, list[Json]]:
        pools = sorted(view.all_pools(), key=lambda pool: pool.spec.id.lower())
        return len(pools), [_pool(request, view, pool) for pool in pools[skip : skip + _POOLS_AT_ONCE]]

    total, pools = await request.scan(look)
    return json_reply({"total": total, "size": _POOLS_AT_ONCE, "value": [await _reserved(request, p) for p in pools]})


async def get_pool(request: ApiRequest) -> Response:
    """The node that the query names also gets its tasks."""
    chosen = request.options.get("node", "")
    pool = await request.scan(lambda view: _pool(request, view, view.pool(request.segment("pool")), chosen))
    return json_reply(await _reserved(request, pool))


async def _reserved(request: ApiRequest, pool: Json) -> Json:
    # The pool may be gone by now.
    with suppress(BatchError):
        pool["reservation"] = await request.apply(explain.reservation, pool["id"])
    return pool


def _job(request: ApiRequest, job: JobRecord) -> Json:
    counts = job.task_counts
    return {
        "id": job.spec.id,
        "displayName": job.spec.display_name if request.caller.may(job.owner) else None,
        **owners.label(request, job.owner),
        "poolId": job.pool_id,
        "state": job.state,
        "created": milliseconds(job.created),
        "ended": milliseconds(job.end_time),
        "counts": {name: getattr(counts, name) for name in counts.__struct_fields__},
    }


def _pool(request: ApiRequest, view: View, pool: PoolRecord, chosen: str = "") -> Json:
    pool = owners.visible_pool(request, pool)
    held: defaultdict[str, list[SlotHolder]] = defaultdict(list)
    for holder in dashboard.holders(view, pool):
        held[holder.node_id].append(holder)
    spec = pool.spec
    return {
        "id": spec.id,
        "displayName": spec.display_name,
        **owners.label(request, pool.owner),
        "state": pool.allocation_state if pool.state == "active" else pool.state,
        "fill": spec.task_scheduling_policy.node_fill_type,
        "errors": [error.message for error in pool.resize_errors],
        "nodes": [_node(pool, node, held[node.id]) for node in sorted(view.all_nodes(pool), key=lambda node: node.id)],
        "tasks": [{"jobId": it.job_id, "taskId": it.task_id, "slots": it.slots} for it in held[chosen]],
    }


def _node(pool: PoolRecord, node: NodeRecord, holders: list[SlotHolder]) -> Json:
    slots = Counter[str]()
    for holder in holders:
        slots[holder.job_id] += holder.slots
    size = node.slots or pool.spec.task_slots_per_node
    return {"id": node.id, "state": node.state, "slots": size, "jobs": list(slots.items())}
