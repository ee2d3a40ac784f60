"""The pool that jobs of `run` share, and the end of a pause."""

from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import Call
from batchyard.core.pools import default_pool


async def get_default_pool(call: Call) -> Response:
    """`slots` is what a node of the pool has or will have. It is null on a cluster, which has no such pool."""
    return json_reply({"slots": await call.service.apply(default_pool.slots)})


async def resume(call: Call) -> Response:
    await call.service.resume()
    return Response(status_code=204)
