"""Pool operations."""

from functools import partial

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply, read_item, selector, wants_stats
from batchyard.api.http.replies import Json, changed, created, item_reply
from batchyard.api.http.request import Call
from batchyard.api.render import pools as render
from batchyard.api.render import statistics, urls
from batchyard.api.render.nodes import counts as node_counts
from batchyard.core.pools import pool_operations as core
from batchyard.model.records import AllocationState, PoolRecord, PoolState
from batchyard.model.specs.pools import NodeRemoval, PoolPatch, PoolProperties, PoolSpec, Resize
from batchyard.odata import properties
from batchyard.store.queries.view import View


async def list_pools(call: Call) -> Response:
    query = list_query(call, properties.POOLS)

    def reply(view: View) -> Response:
        return page_reply(call, "pools", view.pools(query), partial(_show, call, view), render.PROPERTIES)

    return await call.scan(reply)


async def count_nodes(call: Call) -> Response:
    query = list_query(call, properties.NODE_COUNTS, default_limit=10)

    def counts(view: View, pool: PoolRecord) -> Json:
        return {
            "poolId": pool.spec.id,
            "dedicated": node_counts(view.node_counts(pool, dedicated=True)),
            "lowPriority": node_counts(view.node_counts(pool, dedicated=False)),
        }

    selectable = ("poolId", "dedicated", "lowPriority")
    return await call.scan(
        lambda view: page_reply(call, "poolnodecounts", view.pools(query), partial(counts, view), selectable)
    )


async def get_pool(call: Call) -> Response:
    select = selector(call, render.PROPERTIES)

    def reply(view: View) -> Response:
        pool = view.pool(call.segment("pool"))
        return item_reply(call, "pools", select(_show(call, view, pool)), pool.modified)

    return await read_item(call, reply)


async def add_pool(call: Call) -> Response:
    spec = await call.body(PoolSpec)
    modified = await call.service.apply(core.add_pool, spec)
    await _linger_until_steady(call, spec.id)
    return created(urls.pool(call.base, spec.id), modified)


async def patch_pool(call: Call) -> Response:
    patch = await call.update(PoolPatch, lambda view: view.pool(call.segment("pool")).spec)
    return changed(
        call, 200, await call.service.apply(core.update_pool, call.segment("pool"), patch, call.conditions())
    )


async def replace_properties(call: Call) -> Response:
    update = await call.update(PoolProperties, lambda view: view.pool(call.segment("pool")).spec)
    modified = await call.service.apply(core.update_pool, call.segment("pool"), update, call.conditions())
    return changed(call, 204, modified)


async def resize_pool(call: Call) -> Response:
    pool_id = call.segment("pool")
    modified = await call.service.apply(core.resize_pool, pool_id, await call.body(Resize), call.conditions())
    await _linger_until_steady(call, pool_id)
    return changed(call, 202, modified)


async def stop_resize(call: Call) -> Response:
    pool_id = call.segment("pool")
    modified = await call.service.apply(core.stop_resize, pool_id, call.conditions())
    await _linger_until_steady(call, pool_id)
    return changed(call, 202, modified)


async def remove_nodes(call: Call) -> Response:
    pool_id = call.segment("pool")
    modified = await call.service.apply(core.remove_nodes, pool_id, await call.body(NodeRemoval), call.conditions())
    await _linger_until_steady(call, pool_id)
    return changed(call, 202, modified)


async def delete_pool(call: Call) -> Response:
    pool_id = call.segment("pool")
    await call.service.apply(core.delete_pool, pool_id, call.conditions())
    await call.linger_while(lambda view: view.pool(pool_id).state is PoolState.DELETING)
    return changed(call, 202)


def _show(call: Call, view: View, pool: PoolRecord) -> Json:
    body = render.pool(call.base, pool)
    if wants_stats(call):
        body["stats"] = statistics.of_pools(f"{body['url']}/stats", view, [pool], call.service.wall())
    return body


async def _linger_until_steady(call: Call, pool_id: str) -> None:
    await call.linger_while(lambda view: view.pool(pool_id).allocation_state is not AllocationState.STEADY)
