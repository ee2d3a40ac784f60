"""The first step of a stop that does not keep its tasks: see core/gangs/shutdown.py."""

import asyncio
import math
from contextlib import suppress

from batchyard.core.gangs import shutdown
from batchyard.model.errors import BatchError
from batchyard.model.times import SECOND
from batchyard.service.loop import Service
from batchyard.service.server_log import log

# For a database or an agent that does not answer.
_SLACK_SECONDS = 10
_POLL_SECONDS = 0.1


async def stop_gangs(service: Service) -> None:
    """Whatever this leaves running, its agent stops."""
    with suppress(BatchError, TimeoutError):
        async with asyncio.timeout(_SLACK_SECONDS):
            seconds = await service.apply(shutdown.begin) / SECOND
        if not seconds:
            return
        log.warning(
            "Waiting up to %d s for gangs to save their work. Signal again to cut that short.", math.ceil(seconds)
        )
        async with asyncio.timeout(seconds + _SLACK_SECONDS):
            while not await service.apply(shutdown.is_over):
                await asyncio.sleep(_POLL_SECONDS)
