"""Standard output and error for the dashboard: a piece at a time, searched, or whole."""

import asyncio
from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import BatchError
from batchyard.model.protocol.log_shipping import CAP
from batchyard.model.terminal_text import as_shown, without_escapes
from batchyard.web.views.output_streams import NoOutputError, Stream, open_stream
from batchyard.web.views.values import number

_PIECE_BYTES = 256 * 1024
_PIECE_LINES = 1000
_SEARCHED_AT_ONCE = 4 * 1024 * 1024
_MOST_MATCHES = 1000
_LONGEST_SEARCH = 200


async def get_output(request: ApiRequest) -> Response:
    """A piece in base64: the one that starts at `from`, or that ends at `before`, or else the last."""
    try:
        stream = await open_stream(request)
        if "from" in request.options:
            start, data = await _piece_from(stream, min(number(request, "from"), stream.size))
        else:
            start, data = await _piece_before(stream, min(number(request, "before", stream.size), stream.size))
    except NoOutputError as absence:
        return json_reply({"problem": str(absence)})
    return json_reply({"start": start, "data": data, "size": stream.size})


async def get_matches(request: ApiRequest) -> Response:
    """The offsets of the lines after `from` that show `text`, in either case.

    The search goes on from `next`: at once if it `hasMore`, and otherwise when the log has grown.
    """
    if not (text := request.options.get("text")):
        raise BatchError("MissingRequiredQueryParameter", "Add text.", {"QueryParameterName": "text"})
    if len(text) > _LONGEST_SEARCH:
        raise request.bad_option("text", f"expected at most {_LONGEST_SEARCH} characters")
    offset, matches = number(request, "from"), list[int]()
    try:
        stream = await open_stream(request)
        last, is_whole, resume = min(offset + _SEARCHED_AT_ONCE, stream.size), True, offset
        while offset < last and len(matches) < _MOST_MATCHES:
            start, data = await _run_from(stream, offset)
            is_whole = is_whole and start == offset
            if len(data) < _PIECE_BYTES:
                offset = start + len(data)
            elif cut := data.rfind(b"\n") + 1:
                offset, data = start + cut, data[:cut]
            else:
                # The pieces of one long line overlap, so that no cut hides a match.
                offset = start + len(data) - len(text.encode()) + 1
            # The log's last line may not be finished.
            resume = offset if offset < stream.size else start + data.rfind(b"\n") + 1
            matches += await asyncio.to_thread(_matches, data, start, text.lower())
    except NoOutputError as absence:
        return json_reply({"problem": str(absence)})
    progress = {"next": resume, "hasMore": offset < stream.size, "isWhole": is_whole}
    return json_reply({"matches": matches[:_MOST_MATCHES], **progress})


async def download(request: ApiRequest) -> Response:
    try:
        stream = await open_stream(request)
    except NoOutputError as absence:
        raise BatchError("FileNotFound", str(absence)) from None
    headers = {"Content-Disposition": "attachment"}
    return StreamingResponse(_whole(stream), media_type="application/octet-stream", headers=headers)


async def _whole(stream: Stream) -> AsyncIterator[bytes]:
    def gap(size: int) -> bytes:
        return b"\n[batchyard: %d bytes are missing here, as their machine did not give them]\n" % size

    reached = 0
    async for start, data in stream.parts(0, stream.size):
        yield data if start == reached else gap(start - reached) + data
        reached = start + len(data)
    if reached < stream.size:
        yield gap(stream.size - reached)


async def _run_from(stream: Stream, offset: int) -> tuple[int, bytes]:
    """Bytes without a gap, from the first that can be had."""
    first = await stream.read(offset, min(_PIECE_BYTES, stream.size - offset)) if offset < stream.size else None
    if first is None or not first.data:
        return stream.size, b""
    data = first.data
    async for start, more in stream.parts(first.offset + len(data), min(first.offset + _PIECE_BYTES, stream.size)):
        if start != first.offset + len(data):
            break
        data += more
    return first.offset, data


async def _piece_from(stream: Stream, offset: int) -> tuple[int, bytes]:
    start, data = await _run_from(stream, offset)
    lines = data.split(b"\n", _PIECE_LINES)
    return start, data[: len(data) - len(lines[-1])] if len(lines) > _PIECE_LINES else data


async def _piece_before(stream: Stream, end: int) -> tuple[int, bytes]:
    """It starts with a line if it can, or else with a drawing of a progress bar."""
    start, data = end, b""
    async for offset, more in stream.parts(max(end - _PIECE_BYTES, 0), end):
        start, data = (start, data + more) if offset == start + len(data) else (offset, more)
    if not data:
        # What is lost is the middle, and the head that the server keeps comes before it.
        return await _piece_before(stream, CAP.head) if end > CAP.head else (0, b"")
    lines = data.rsplit(b"\n", _PIECE_LINES + 1)
    if len(lines) > _PIECE_LINES + 1:
        cut = len(lines[0]) + 1
    else:
        cut = (data.find(b"\n", 0, -1) + 1 or max(data.find(b"\r"), 0)) if start else 0
    return start + cut, data[cut:]


def _matches(data: bytes, start: int, text: str) -> list[int]:
    def may_show(part: bytes) -> bool:
        return b"\b" in part or text in without_escapes(part.decode(errors="replace")).lower()

    found = []
    for line in data.split(b"\n") if may_show(data) else ():
        if may_show(line) and text in as_shown(line.decode(errors="replace")).lower():
            found.append(start)
            if len(found) == _MOST_MATCHES:
                break
        start += len(line) + 1
    return found
