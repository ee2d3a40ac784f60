"""Has an agent process shut down, and waits for as long as its launches have grace."""

import asyncio
import logging
import math
import signal
from typing import Any

from batchyard.engines.local.connection import AgentConnection
from batchyard.host import linux
from batchyard.host.channel import Commands, ForceStop
from batchyard.host.exits import ExitWatch
from batchyard.model.protocol.messages import GRACE_SECONDS, Shutdown

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30.0
_MOST_NAMED = 4


async def shut_down(connection: AgentConnection, pid: int, forced: asyncio.Event) -> None:
    """An agent that does not exit in time is killed."""
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[None] = loop.create_future()
    connection.send(Commands(batch=[Shutdown()]))
    try:
        watch = ExitWatch(loop, pid, lambda: exited.set_result(None))
    except ProcessLookupError:
        return
    force = asyncio.create_task(forced.wait())
    try:
        await _wait_for_any(_TIMEOUT_SECONDS, exited, connection.leaving)
        if connection.leaving.done():
            if not forced.is_set():
                grace = _announce(connection.leaving.result().graces)
                await _wait_for_any(grace, exited, force)
            if forced.is_set():
                connection.send(ForceStop())
            await _wait_for_any(_TIMEOUT_SECONDS, exited)
        if not exited.done():
            linux.signal_all([pid], signal.SIGKILL)
    finally:
        force.cancel()
        watch.cancel()


async def _wait_for_any(seconds: float, *futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


def _announce(graces: dict[str, float]) -> float:
    """Say what takes longer than usual, and return the longest grace."""
    longest = max(graces.values(), default=0)
    # The margin is for the rounding of the agent's clock.
    if slow := sorted(directory for directory, seconds in graces.items() if seconds > GRACE_SECONDS + 0.01):
        others = f" and {len(slow) - _MOST_NAMED} more" if len(slow) > _MOST_NAMED else ""
        log.warning(
            "Waiting up to %d s for gang members to save their work: %s%s. Signal again to cut that short.",
            math.ceil(round(longest, 1)),
            ", ".join(slow[:_MOST_NAMED]),
            others,
        )
    return longest
