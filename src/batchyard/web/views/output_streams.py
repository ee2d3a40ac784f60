"""Finds the standard output or error that a request of the dashboard names. It opens no other file of a node."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from batchyard.api.batch.files import split_node_path
from batchyard.api.batch.nodes import addressed_node
from batchyard.api.http import access
from batchyard.api.http.request import ApiRequest
from batchyard.model import layout
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import LARGEST_READ, FileReply, Place, ReadFile, StatFile
from batchyard.model.replies.logs import STREAM_NAMES, Excerpt
from batchyard.store.queries import log_queries
from batchyard.store.queries.log_queries import Log
from batchyard.store.queries.view import View
from batchyard.web.views.values import number

_FILES = {"stdout": layout.STDOUT, "stderr": layout.STDERR}
_STREAMS = {name: stream for stream, name in STREAM_NAMES.items()}
_SECONDS_TO_CATCH_UP = 2


class NoOutputError(Exception):
    """No fault of the request: files come and go while a page is open."""


@dataclass(frozen=True)
class Stream:
    size: int
    # Some bytes from an offset, or from the first beyond it that can be had.
    read: Callable[[int, int], Awaitable[Excerpt]]

    async def parts(self, start: int, end: int) -> AsyncIterator[tuple[int, bytes]]:
        """With their offsets. The middle of a long log is passed over if its machine does not give it."""
        while start < end:
            excerpt = await self.read(start, min(end - start, LARGEST_READ))
            if not excerpt.data or excerpt.offset >= end:
                return
            yield excerpt.offset, excerpt.data[: end - excerpt.offset]
            start = excerpt.offset + len(excerpt.data)


async def open_stream(request: ApiRequest) -> Stream:
    """Raises NoOutputError, as its reads may."""
    if (name := request.options.get("stream", "stdout")) not in _STREAMS:
        raise request.bad_option("stream", "expected stdout or stderr")
    if "job" not in request.options:
        return await _on_node(request, _FILES[name])
    request = access.as_owner(request, "job", request.options["job"])
    log, is_latest = _find_log(request)
    if log is None or not log.ended:
        # A page stops asking when its task ends, so the last answer must hold the end.
        machine = log.machine if log else request.read(lambda view: view.machine_of(request.segment("node")))
        await request.service.logs.catch_up([machine], _SECONDS_TO_CATCH_UP)
        log, is_latest = _find_log(request)
    if log is not None:
        return Stream(log.size(_STREAMS[name]), partial(request.service.logs.read, log, _STREAMS[name]))
    if not is_latest:
        raise NoOutputError("The server has no output of this try.")
    return await _on_node(request, _FILES[name])


def _find_log(request: ApiRequest) -> tuple[Log | None, bool]:
    """Of a `job`: that of try `number` of its `task` or of the member `rank`, or of its `step` on this node.

    Also whether that is the latest try, as a node has the files of no other.
    """
    job = request.read(lambda view: view.job(request.options["job"]))
    if "task" not in request.options:
        steps = request.service.logs.look(partial(log_queries.logs_of_steps, job=job.key))
        return next(reversed(steps.get(f"{request.options.get('step')}.{request.segment('node')}", [])), None), True
    task, _ = request.read(lambda view: view.task(job, request.options["task"]))
    wanted = number(request, "number", task.tries)
    logs = request.service.logs.look(partial(log_queries.logs_of_try, job=job.key, task=task.key, number=wanted))
    log = next((log for log in logs if log.part == request.options.get("rank", "")), None)
    # A task of a release that counted no tries has 0.
    return log, wanted in (task.tries, task.tries or 1)


async def _on_node(request: ApiRequest, name: str) -> Stream:
    """For a start task, and for output that has yet to reach the server or is from before logs were kept there."""
    place, path = request.read(partial(_locate, request, f"{request.options.get('directory', '')}/{name}"))

    async def read(offset: int, length: int) -> Excerpt:
        reply = await _ask(request, ReadFile(place=place, path=path, offset=offset, length=length))
        return Excerpt(offset=offset, data=reply.data)

    (entry,) = (await _ask(request, StatFile(place=place, path=path))).entries
    return Stream(entry.size, read)


def _locate(request: ApiRequest, path: str, view: View) -> tuple[Place, str]:
    try:
        # The pool says whose the node is, so it must be the node's own.
        _, node = addressed_node(request, view)
    except BatchError:
        raise _removed(request.segment("node")) from None
    directory, rest = split_node_path(request, view, path)
    return Place(node_id=node.id, directory=directory), rest


def _removed(node_id: str) -> NoOutputError:
    return NoOutputError(f"Node {node_id} has been removed, and its files with it.")


async def _ask(request: ApiRequest, file_request: StatFile | ReadFile) -> FileReply:
    node_id = file_request.place.node_id
    if (machine := request.read(lambda view: view.machine_of(node_id))) is None:
        raise _removed(node_id)
    try:
        reply = await request.service.ask(machine, file_request)
    except ConnectionError:
        raise NoOutputError(f"Node {node_id} is out of reach.") from None
    if reply.error == "FileNotFound":
        raise NoOutputError("The node has no such output: it is yet to be written, or has been cleaned up.")
    if reply.error is not None:
        raise NoOutputError(BatchError(reply.error, reply.reason).message)
    return reply
