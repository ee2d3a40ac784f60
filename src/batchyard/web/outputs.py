"""What the dashboard reads from nodes: standard output and error, and a gang's barriers. It reads no other file."""

import msgspec
from starlette.responses import Response

from batchyard.api.call import Call
from batchyard.api.replies import json_reply
from batchyard.api.tasks import addressed_task
from batchyard.model import layout
from batchyard.model.briefings import Notice
from batchyard.model.errors import BatchError
from batchyard.model.files import LARGEST_READ, FileReply, Place, ReadFile, StatFile
from batchyard.web.values import number

_STREAMS = {"stdout": layout.STDOUT, "stderr": layout.STDERR}
_LONGEST_TAIL = 256 * 1024


class _NoFileError(Exception):
    """No fault of the request: files come and go while a page is open."""


async def get_output(call: Call) -> Response:
    """The bytes after `from`, in base64. If those are too many, or the file has shrunk, its end."""
    if (name := _STREAMS.get(call.options.get("stream", "stdout"))) is None:
        raise call.bad_option("stream", "expected stdout or stderr")
    place = Place(node_id=call.segment("node"), directory=layout.ROOT)
    path, seen = f"{call.options.get('directory', '')}/{name}", number(call, "from")
    try:
        (entry,) = (await _ask(call, StatFile(place=place, path=path))).entries
        start = max(seen if seen <= entry.size else 0, entry.size - _LONGEST_TAIL)
        request = ReadFile(place=place, path=path, offset=start, length=entry.size - start)
        return json_reply({"start": start, "data": (await _ask(call, request)).data if request.length else b""})
    except _NoFileError as absence:
        return json_reply({"problem": str(absence)})


async def list_barriers(call: Call) -> Response:
    job, task, _ = call.read(lambda view: addressed_task(call, view))
    if task.gang is None or not task.gang.members:
        return json_reply({"value": []})
    place = Place(node_id=task.gang.members[0].node_id, directory=layout.coordinator_directory(job.spec.id, task.id))
    try:
        reply = await _ask(call, ReadFile(place=place, path=layout.BARRIERS, offset=0, length=LARGEST_READ))
        notice = msgspec.json.decode(reply.data, type=Notice)
    except (_NoFileError, msgspec.DecodeError):
        return json_reply({"value": []})
    return json_reply({"value": notice.barriers if notice.attempt == task.gang.attempt else []})


async def _ask(call: Call, request: StatFile | ReadFile) -> FileReply:
    node_id = request.place.node_id
    if (machine := call.read(lambda view: view.machine_of(node_id))) is None:
        raise _NoFileError(f"Node {node_id} has been removed, and its files with it.")
    try:
        reply = await call.service.ask(machine, request)
    except ConnectionError:
        raise _NoFileError(f"Node {node_id} is out of reach.") from None
    if reply.error == "FileNotFound":
        raise _NoFileError("The node has no such output: it is yet to be written, or has been cleaned up.")
    if reply.error is not None:
        raise _NoFileError(BatchError(reply.error, reply.reason).message)
    return reply
