"""The server keeps the two ends of a very long log, and the machine that has its middle may be gone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from batchyard.model.protocol.log_shipping import CAP
from batchyard.model.replies.logs import Excerpt, Obstacle
from batchyard.web.views import outputs
from batchyard.web.views.output_streams import Stream

HEAD, TAIL, TAIL_START = b"x" * (CAP.head - 5) + b"\ntwo\n", b"nine\nten\n", CAP.head + 10_000_000


async def _read(offset, length):
    if offset < len(HEAD):
        return Excerpt(offset=offset, data=HEAD[offset:][:length])
    start = max(offset, TAIL_START)
    return Excerpt(offset=start, data=TAIL[start - TAIL_START :][:length], obstacle=Obstacle.GONE)


def test_a_lost_middle_is_passed_over_either_way_and_named_in_a_download():
    stream = Stream(TAIL_START + len(TAIL), _read)

    async def read():
        whole = b"".join([part async for part in outputs._whole(stream)])
        return await outputs._piece_from(stream, len(HEAD)), await outputs._piece_before(stream, TAIL_START), whole

    with ThreadPoolExecutor() as apart:  # Playwright has a loop running in this thread.
        after, before, whole = apart.submit(asyncio.run, read()).result()
    assert (after, before) == ((TAIL_START, TAIL), (CAP.head - 4, b"two\n"))
    assert whole.startswith(HEAD + b"\n[batchyard: 10000000 bytes are missing here")
    assert whole.endswith(TAIL)
