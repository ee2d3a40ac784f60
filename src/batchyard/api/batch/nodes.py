"""Node operations."""

from dataclasses import replace
from functools import partial

import msgspec
from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_of, page_reply, selector
from batchyard.api.http.replies import Json, changed, item_reply, result_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import nodes as render
from batchyard.api.render import owners
from batchyard.api.render.status import STATUS, Survey
from batchyard.core.pools import node_operations as core
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.protocol.file_requests import UploadLogs
from batchyard.model.records import NodeIntent, NodeRecord, NodeState, PoolRecord
from batchyard.model.specs.files import LogUpload
from batchyard.model.specs.nodes import Deallocation, Reboot, Reimage, SchedulingStop
from batchyard.model.specs.pools import DrainOption
from batchyard.model.times import parse_instant
from batchyard.odata import properties
from batchyard.service.liveness import AgentSilentError
from batchyard.store.queries.view import Query, View

_MOST_REPEATED_BYTES = 4 * 1024 * 1024
# A filter on a hidden property would give its value away.
_PUBLIC_FILTERS = {name: each for name, each in properties.NODES.items() if not name.startswith("startTaskInfo/")}


def addressed_node(request: ApiRequest, view: View) -> tuple[PoolRecord, NodeRecord]:
    pool = view.pool(request.segment("pool"))
    return pool, view.node(pool, request.segment("node"))


async def list_nodes(request: ApiRequest) -> Response:
    survey = await Survey.if_selected(request)

    def reply(view: View) -> Response:
        pool = view.pool(request.segment("pool"))
        query = list_query(request, properties.NODES if request.caller.may(pool.owner) else _PUBLIC_FILTERS)
        show = partial(_show, request, view, survey, pool)
        return page_reply(request, "nodes", view.nodes(pool, _narrowed(query, pool)), show, render.PROPERTIES)

    return await request.scan(reply)


async def get_node(request: ApiRequest) -> Response:
    select = selector(request, render.PROPERTIES)
    survey = await Survey.if_selected(request)
    node = request.read(lambda view: _show(request, view, survey, *addressed_node(request, view)))
    return item_reply(request, "nodes", select(node))


async def reboot_node(request: ApiRequest) -> Response:
    return await _restart(request, NodeIntent.REBOOT, (await request.body(Reboot)).node_reboot_option)


async def reimage_node(request: ApiRequest) -> Response:
    return await _restart(request, NodeIntent.REIMAGE, (await request.body(Reimage)).node_reimage_option)


async def deallocate_node(request: ApiRequest) -> Response:
    return await _restart(request, NodeIntent.DEALLOCATE, (await request.body(Deallocation)).node_deallocate_option)


async def start_node(request: ApiRequest) -> Response:
    await request.apply(core.start_node, request.segment("pool"), request.segment("node"))
    await _wait_while(request, NodeState.STARTING)
    return changed(request, 202)


async def disable_scheduling(request: ApiRequest) -> Response:
    option = (await request.body(SchedulingStop)).node_disable_scheduling_option
    await request.apply(core.disable_scheduling, request.segment("pool"), request.segment("node"), option)
    return changed(request, 200)


async def enable_scheduling(request: ApiRequest) -> Response:
    await request.apply(core.enable_scheduling, request.segment("pool"), request.segment("node"))
    return changed(request, 200)


async def upload_logs(request: ApiRequest) -> Response:
    upload = await request.body(LogUpload)
    start, end = parse_instant(upload.start_time), parse_instant(upload.end_time) if upload.end_time else None
    if end is not None and end < start:
        raise PropertyError("endTime", "must not lie before startTime", upload.end_time)
    pool, node = request.read(partial(addressed_node, request))
    directory = f"{request.account}/{pool.spec.id}/{node.id}/{request.request_id}"
    file_request = UploadLogs(
        container_url=upload.address(upload.container_url), directory=directory, start=start, end=end
    )
    try:
        reply = await request.service.ask(node.machine, file_request)
    except AgentSilentError as silence:
        raise BatchError("ServerBusy", str(silence)) from None
    except ConnectionError:
        raise BatchError("OperationNotValidOnNode", f"Node {node.id} is out of reach.") from None
    if reply.error is not None:
        raise BatchError(reply.error, reply.reason)
    result = {"virtualDirectoryName": directory, "numberOfFilesUploaded": len(reply.entries)}
    return result_reply(request, "UploadBatchServiceLogsResult", result)


async def list_extensions(request: ApiRequest) -> Response:
    query = list_query(request, {})
    pool, _ = request.read(partial(addressed_node, request))
    page = page_of(sorted(render.extensions(pool).items()), query)
    return page_reply(request, "extensions", page, dict, render.EXTENSION_PROPERTIES)


async def get_extension(request: ApiRequest) -> Response:
    select = selector(request, render.EXTENSION_PROPERTIES)
    pool, _ = request.read(partial(addressed_node, request))
    extension = render.extensions(pool).get(request.segment("extension").lower())
    if extension is None:
        raise BatchError("ExtensionNotFound")
    return item_reply(request, "extensions", select(extension))


async def _restart(request: ApiRequest, intent: NodeIntent, option: DrainOption) -> Response:
    await request.apply(core.restart_node, request.segment("pool"), request.segment("node"), intent, option)
    await _wait_while(request, NodeState.REBOOTING, NodeState.REIMAGING, NodeState.DEALLOCATING)
    return changed(request, 202)


async def _wait_while(request: ApiRequest, *states: NodeState) -> None:
    await request.wait_while(lambda view: addressed_node(request, view)[1].state in states)


def _narrowed(query: Query, pool: PoolRecord) -> Query:
    """Each node repeats some of its pool's settings, which the store does not count in the size of a page."""
    repeated = msgspec.json.encode((pool.spec.certificate_references, pool.spec.virtual_machine_configuration))
    return replace(query, limit=min(query.limit, 1 + _MOST_REPEATED_BYTES // (len(repeated) + len(pool.spec.vm_size))))


def _show(request: ApiRequest, view: View, survey: Survey | None, pool: PoolRecord, node: NodeRecord) -> Json:
    recent, status = view.recent_tasks(node), {STATUS: survey.node(node)} if survey else {}
    if request.caller.may(pool.owner):
        return render.node(request.base, pool, node, recent) | status
    own = [(job_id, task) for job_id, task in recent if view.owner_of("job", job_id) == request.caller.user.id]
    return owners.public_node(render.node(request.base, pool, node, own)) | status
