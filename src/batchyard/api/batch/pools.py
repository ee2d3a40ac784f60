"""Pool operations."""

from functools import partial

from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply, read_item, selector, wants_stats
from batchyard.api.http.replies import Json, changed, created, item_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners, statistics, urls
from batchyard.api.render import pools as render
from batchyard.api.render.nodes import counts as node_counts
from batchyard.core.pools import pool_operations as core
from batchyard.model.records import AllocationState, PoolRecord, PoolState
from batchyard.model.specs.pools import NodeRemoval, PoolPatch, PoolProperties, PoolSpec, Resize
from batchyard.odata import properties
from batchyard.store.queries.view import View


async def list_pools(request: ApiRequest) -> Response:
    query = list_query(request, properties.POOLS)

    def reply(view: View) -> Response:
        return page_reply(request, "pools", view.pools(query), partial(_show, request, view), render.PROPERTIES)

    return await request.scan(reply)


async def count_nodes(request: ApiRequest) -> Response:
    query = list_query(request, properties.NODE_COUNTS, default_limit=10)

    def counts(view: View, pool: PoolRecord) -> Json:
        return {
            "poolId": pool.spec.id,
            "dedicated": node_counts(view.node_counts(pool, dedicated=True)),
            "lowPriority": node_counts(view.node_counts(pool, dedicated=False)),
        }

    selectable = ("poolId", "dedicated", "lowPriority")
    return await request.scan(
        lambda view: page_reply(request, "poolnodecounts", view.pools(query), partial(counts, view), selectable)
    )


async def get_pool(request: ApiRequest) -> Response:
    select = selector(request, render.PROPERTIES)

    def reply(view: View) -> Response:
        pool = view.pool(request.segment("pool"))
        return item_reply(request, "pools", select(_show(request, view, pool)), pool.modified)

    return await read_item(request, reply)


async def add_pool(request: ApiRequest) -> Response:
    spec = await request.body(PoolSpec)
    modified = await request.apply(core.add_pool, spec, request.caller.user.id)
    await _linger_until_steady(request, spec.id)
    return created(urls.pool(request.base, spec.id), modified)


async def patch_pool(request: ApiRequest) -> Response:
    patch = await request.update(PoolPatch, lambda view: view.pool(request.segment("pool")).spec)
    modified = await request.apply(core.update_pool, request.segment("pool"), patch, request.conditions())
    return changed(request, 200, modified)


async def replace_properties(request: ApiRequest) -> Response:
    update = await request.update(PoolProperties, lambda view: view.pool(request.segment("pool")).spec)
    modified = await request.apply(core.update_pool, request.segment("pool"), update, request.conditions())
    return changed(request, 204, modified)


async def resize_pool(request: ApiRequest) -> Response:
    pool_id = request.segment("pool")
    modified = await request.apply(core.resize_pool, pool_id, await request.body(Resize), request.conditions())
    await _linger_until_steady(request, pool_id)
    return changed(request, 202, modified)


async def stop_resize(request: ApiRequest) -> Response:
    pool_id = request.segment("pool")
    modified = await request.apply(core.stop_resize, pool_id, request.conditions())
    await _linger_until_steady(request, pool_id)
    return changed(request, 202, modified)


async def remove_nodes(request: ApiRequest) -> Response:
    pool_id = request.segment("pool")
    modified = await request.apply(core.remove_nodes, pool_id, await request.body(NodeRemoval), request.conditions())
    await _linger_until_steady(request, pool_id)
    return changed(request, 202, modified)


async def delete_pool(request: ApiRequest) -> Response:
    pool_id = request.segment("pool")
    await request.apply(core.delete_pool, pool_id, request.conditions())
    await request.wait_while(lambda view: view.pool(pool_id).state is PoolState.DELETING)
    return changed(request, 202)


def _show(request: ApiRequest, view: View, pool: PoolRecord) -> Json:
    body = render.pool(request.base, owners.visible_pool(request, pool))
    if wants_stats(request) and request.caller.may(pool.owner):
        body["stats"] = statistics.of_pools(f"{body['url']}/stats", view, [pool], request.service.wall())
    return body | owners.label(request, pool.owner)


async def _linger_until_steady(request: ApiRequest, pool_id: str) -> None:
    await request.wait_while(lambda view: view.pool(pool_id).allocation_state is not AllocationState.STEADY)
