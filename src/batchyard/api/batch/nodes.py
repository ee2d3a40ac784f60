"""Node operations."""

from dataclasses import replace
from functools import partial

import msgspec
from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_of, page_reply, selector
from batchyard.api.http.replies import Json, changed, item_reply, result_reply
from batchyard.api.http.request import Call
from batchyard.api.render import nodes as render
from batchyard.core.pools import node_operations as core
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.protocol.file_requests import UploadLogs
from batchyard.model.records import NodeIntent, NodeRecord, NodeState, PoolRecord
from batchyard.model.specs.files import LogUpload
from batchyard.model.specs.nodes import Deallocation, Reboot, Reimage, SchedulingStop
from batchyard.model.specs.pools import DrainOption
from batchyard.model.times import parse_instant
from batchyard.odata import properties
from batchyard.store.queries.view import Query, View

_MOST_REPEATED_BYTES = 4 * 1024 * 1024


def addressed_node(call: Call, view: View) -> tuple[PoolRecord, NodeRecord]:
    pool = view.pool(call.segment("pool"))
    return pool, view.node(pool, call.segment("node"))


async def list_nodes(call: Call) -> Response:
    query = list_query(call, properties.NODES)

    def reply(view: View) -> Response:
        pool = view.pool(call.segment("pool"))
        show = partial(_show, call, view, pool)
        return page_reply(call, "nodes", view.nodes(pool, _narrowed(query, pool)), show, render.PROPERTIES)

    return await call.scan(reply)


async def get_node(call: Call) -> Response:
    select = selector(call, render.PROPERTIES)
    return item_reply(call, "nodes", select(call.read(lambda view: _show(call, view, *addressed_node(call, view)))))


async def reboot_node(call: Call) -> Response:
    return await _restart(call, NodeIntent.REBOOT, (await call.body(Reboot)).node_reboot_option)


async def reimage_node(call: Call) -> Response:
    return await _restart(call, NodeIntent.REIMAGE, (await call.body(Reimage)).node_reimage_option)


async def deallocate_node(call: Call) -> Response:
    return await _restart(call, NodeIntent.DEALLOCATE, (await call.body(Deallocation)).node_deallocate_option)


async def start_node(call: Call) -> Response:
    await call.service.apply(core.start_node, call.segment("pool"), call.segment("node"))
    await _linger_while(call, NodeState.STARTING)
    return changed(call, 202)


async def disable_scheduling(call: Call) -> Response:
    option = (await call.body(SchedulingStop)).node_disable_scheduling_option
    await call.service.apply(core.disable_scheduling, call.segment("pool"), call.segment("node"), option)
    return changed(call, 200)


async def enable_scheduling(call: Call) -> Response:
    await call.service.apply(core.enable_scheduling, call.segment("pool"), call.segment("node"))
    return changed(call, 200)


async def upload_logs(call: Call) -> Response:
    upload = await call.body(LogUpload)
    start, end = parse_instant(upload.start_time), parse_instant(upload.end_time) if upload.end_time else None
    if end is not None and end < start:
        raise PropertyError("endTime", "must not lie before startTime", upload.end_time)
    pool, node = call.read(partial(addressed_node, call))
    directory = f"{call.account}/{pool.spec.id}/{node.id}/{call.request_id}"
    request = UploadLogs(container_url=upload.container_url, directory=directory, start=start, end=end)
    try:
        reply = await call.service.ask(node.machine, request)
    except ConnectionError:
        raise BatchError("OperationNotValidOnNode", f"Node {node.id} is out of reach.") from None
    if reply.error is not None:
        raise BatchError(reply.error, reply.reason)
    result = {"virtualDirectoryName": directory, "numberOfFilesUploaded": len(reply.entries)}
    return result_reply(call, "UploadBatchServiceLogsResult", result)


async def list_extensions(call: Call) -> Response:
    query = list_query(call, {})
    pool, _ = call.read(partial(addressed_node, call))
    page = page_of(sorted(render.extensions(pool).items()), query)
    return page_reply(call, "extensions", page, dict, render.EXTENSION_PROPERTIES)


async def get_extension(call: Call) -> Response:
    select = selector(call, render.EXTENSION_PROPERTIES)
    pool, _ = call.read(partial(addressed_node, call))
    extension = render.extensions(pool).get(call.segment("extension").lower())
    if extension is None:
        raise BatchError("ExtensionNotFound")
    return item_reply(call, "extensions", select(extension))


async def _restart(call: Call, intent: NodeIntent, option: DrainOption) -> Response:
    await call.service.apply(core.restart_node, call.segment("pool"), call.segment("node"), intent, option)
    await _linger_while(call, NodeState.REBOOTING, NodeState.REIMAGING, NodeState.DEALLOCATING)
    return changed(call, 202)


async def _linger_while(call: Call, *states: NodeState) -> None:
    await call.linger_while(lambda view: addressed_node(call, view)[1].state in states)


def _narrowed(query: Query, pool: PoolRecord) -> Query:
    """Each node repeats some of its pool's settings, which the store does not count in the size of a page."""
    repeated = msgspec.json.encode((pool.spec.certificate_references, pool.spec.virtual_machine_configuration))
    return replace(query, limit=min(query.limit, 1 + _MOST_REPEATED_BYTES // (len(repeated) + len(pool.spec.vm_size))))


def _show(call: Call, view: View, pool: PoolRecord, node: NodeRecord) -> Json:
    return render.node(call.base, pool, node, view.recent_tasks(node))
