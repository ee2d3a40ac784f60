"""Renews an agent's lease for as long as Ray's control store says that its host is alive."""

import asyncio
import logging

from batchyard.engines.ray.hosts import take_census
from batchyard.host.lease import Lease, lease_clock

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 2.0


async def keep_renewing(lease: Lease, host: str, seconds: float) -> None:
    while True:
        # Counted from before the question, the lease ends at most `seconds` after Ray has declared the host dead.
        asked = lease_clock()
        try:
            found = (await take_census()).get(host)
            if found is not None and found.alive:
                lease.extend_to(asked + seconds)
        # Whatever the fault, giving up would cost every task here.
        except Exception as fault:
            log.warning("Cannot renew the lease: %s", fault)
        await asyncio.sleep(asked + min(seconds / 10, _LONGEST_PAUSE_SECONDS) - lease_clock())
