"""Pool operations of the management plane."""

from contextlib import suppress
from urllib.parse import urlencode

from starlette.responses import JSONResponse, Response

from batchyard.api.http import interception
from batchyard.api.http.lists import list_query, next_link
from batchyard.api.http.replies import Json
from batchyard.api.http.request import ApiRequest
from batchyard.api.management import pool_format
from batchyard.api.management.account import resource_id
from batchyard.api.render import owners
from batchyard.core.pools import pool_operations, pool_replacement
from batchyard.model.errors import BatchError
from batchyard.model.records import AllocationState, PoolRecord, PoolState
from batchyard.odata import properties

DELETIONS = "poolOperationResults"


async def list_pools(request: ApiRequest) -> Response:
    query = list_query(request, properties.POOLS)
    page = await request.scan(lambda view: view.pools(query))
    body: Json = {"value": [_show(request, pool) for pool in page.items]}
    if page.resume is not None:
        body["nextLink"] = next_link(request, page.resume)
    return JSONResponse(body)


async def get_pool(request: ApiRequest) -> Response:
    pool = request.read(lambda view: view.pool(request.segment("pool")))
    body = _show(request, pool)
    return JSONResponse(body, headers={"ETag": body["etag"]})


async def put_pool(request: ApiRequest) -> Response:
    pool_id, stored = request.segment("pool"), _find(request)
    spec, option = pool_format.read(pool_id, await request.body(pool_format.PoolResource), stored)
    spec = interception.inherit(request.http.scope, spec)
    await request.apply(pool_replacement.put_pool, spec, option, request.conditions(), request.caller.user.id)
    await request.wait_while(lambda view: view.pool(pool_id).allocation_state is not AllocationState.STEADY)
    return await get_pool(request)


async def delete_pool(request: ApiRequest) -> Response:
    pool_id = request.segment("pool")
    try:
        await request.apply(pool_operations.delete_pool, pool_id, request.conditions())
    except BatchError as error:
        if error.code == "PoolNotFound":
            return Response(status_code=204)
        if error.code != "PoolBeingDeleted":
            raise
    await request.wait_while(lambda view: view.pool(pool_id).state is PoolState.DELETING)
    return await get_deletion(request)


async def get_deletion(request: ApiRequest) -> Response:
    """What a client polls until the pool is gone."""
    pool = _find(request)
    if pool is None or pool.state is not PoolState.DELETING:
        return Response(status_code=200)
    location = f"{request.base}{resource_id(request)}/{DELETIONS}/{request.http.path_params['pool']}"
    query = urlencode({"api-version": request.options["api-version"]})
    return Response(status_code=202, headers={"Location": f"{location}?{query}", "Retry-After": "1"})


def _show(request: ApiRequest, pool: PoolRecord) -> Json:
    return pool_format.show(resource_id(request), owners.visible_pool(request, pool))


def _find(request: ApiRequest) -> PoolRecord | None:
    with suppress(BatchError):
        return request.read(lambda view: view.pool(request.segment("pool")))
    return None
