"""Standard output and error, for the dashboard. It reads no other file of a node."""

from functools import partial

from starlette.responses import Response

from batchyard.api.batch.files import split_node_path
from batchyard.api.batch.nodes import addressed_node
from batchyard.api.http import access
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model import layout
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import FileReply, Place, ReadFile, StatFile
from batchyard.model.replies.logs import STREAM_NAMES
from batchyard.store.queries import log_queries
from batchyard.store.queries.log_queries import Log
from batchyard.store.queries.view import View
from batchyard.web.values import number

_FILES = {"stdout": layout.STDOUT, "stderr": layout.STDERR}
_STREAMS = {name: stream for stream, name in STREAM_NAMES.items()}
_SECONDS_TO_CATCH_UP = 2
_LONGEST_TAIL = 256 * 1024


class _NoFileError(Exception):
    """No fault of the request: files come and go while a page is open."""


async def get_output(request: ApiRequest) -> Response:
    """The bytes after `from`, in base64. If those are too many, or the file has shrunk, its end."""
    if (stream := request.options.get("stream", "stdout")) not in _STREAMS:
        raise request.bad_option("stream", "expected stdout or stderr")
    if "job" in request.options:
        request = access.as_owner(request, "job", request.options["job"])
    log = _latest_log(request) if "job" in request.options else None
    if "job" in request.options and (log is None or not log.ended):
        # A page stops asking when its task ends, so the last answer must hold the end.
        machine = log.machine if log else request.read(lambda view: view.machine_of(request.segment("node")))
        await request.service.logs.catch_up([machine], _SECONDS_TO_CATCH_UP)
        log = _latest_log(request)
    return await (_read_on_node(request, _FILES[stream]) if log is None else _read_log(request, log, _STREAMS[stream]))


def _latest_log(request: ApiRequest) -> Log | None:
    """Of a `job`: that of its `task`, or of the task's member `rank`, or of its `step` on this node."""
    job = request.read(lambda view: view.job(request.options["job"]))
    if "task" not in request.options:
        steps = request.service.logs.look(partial(log_queries.logs_of_steps, job=job.key))
        return next(reversed(steps.get(f"{request.options.get('step')}.{request.segment('node')}", [])), None)
    task, _ = request.read(lambda view: view.task(job, request.options["task"]))
    logs = request.service.logs.look(partial(log_queries.logs_of_try, job=job.key, task=task.key, number=task.tries))
    return next((log for log in logs if log.part == request.options.get("rank", "")), None)


async def _read_log(request: ApiRequest, log: Log, stream: int) -> Response:
    seen, size = number(request, "from"), log.size(stream)
    start, data = max(seen if seen <= size else 0, size - _LONGEST_TAIL), b""
    while (offset := start + len(data)) < size:
        if (chunk := await request.service.logs.read_stored(log, stream, offset, size - offset)) is None:
            break
        start, data = (start, data + chunk.data) if chunk.offset == offset else (chunk.offset, chunk.data)
    return json_reply({"start": start, "data": data})


async def _read_on_node(request: ApiRequest, name: str) -> Response:
    """For output that has yet to reach the server, or is from before logs were kept there."""
    seen = number(request, "from")
    try:
        place, path = request.read(partial(_locate, request, f"{request.options.get('directory', '')}/{name}"))
        (entry,) = (await _ask(request, StatFile(place=place, path=path))).entries
        start = max(seen if seen <= entry.size else 0, entry.size - _LONGEST_TAIL)
        file_request = ReadFile(place=place, path=path, offset=start, length=entry.size - start)
        data = (await _ask(request, file_request)).data if file_request.length else b""
        return json_reply({"start": start, "data": data})
    except _NoFileError as absence:
        return json_reply({"problem": str(absence)})


def _locate(request: ApiRequest, path: str, view: View) -> tuple[Place, str]:
    try:
        # The pool says whose the node is, so it must be the node's own.
        _, node = addressed_node(request, view)
    except BatchError:
        raise _removed(request.segment("node")) from None
    directory, rest = split_node_path(request, view, path)
    return Place(node_id=node.id, directory=directory), rest


def _removed(node_id: str) -> _NoFileError:
    return _NoFileError(f"Node {node_id} has been removed, and its files with it.")


async def _ask(request: ApiRequest, file_request: StatFile | ReadFile) -> FileReply:
    node_id = file_request.place.node_id
    if (machine := request.read(lambda view: view.machine_of(node_id))) is None:
        raise _removed(node_id)
    try:
        reply = await request.service.ask(machine, file_request)
    except ConnectionError:
        raise _NoFileError(f"Node {node_id} is out of reach.") from None
    if reply.error == "FileNotFound":
        raise _NoFileError("The node has no such output: it is yet to be written, or has been cleaned up.")
    if reply.error is not None:
        raise _NoFileError(BatchError(reply.error, reply.reason).message)
    return reply
