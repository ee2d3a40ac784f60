"""A machine's right to run tasks, which ends unless something that can vouch for the machine keeps renewing it.

The lease is the modification time of a file, read as a time since boot. So it changes atomically, needs no room on
the disk, and holds for whichever agent runs, whatever became of the one that renewed it.
"""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path

# An agent's processes are gone this long after its lease has run out. Nearly all of that is for container runtimes.
MARGIN_SECONDS = 5.0
_LOOK_SECONDS = 0.1


def lease_clock() -> float:
    """Unlike the event loop's clock, this one goes on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass(frozen=True)
class Lease:
    path: Path

    def extend_to(self, deadline: float) -> None:
        if not self.path.exists():
            # A new file's own time would be a lease of decades.
            draft = self.path.with_suffix(".new")
            draft.touch(0o600)
            os.utime(draft, (0, 0))
            draft.replace(self.path)
        os.utime(self.path, (deadline, deadline))

    def revoke(self) -> None:
        self.path.unlink(missing_ok=True)

    def holds(self) -> bool:
        try:
            return lease_clock() < self.path.stat().st_mtime
        except OSError:
            return False

    async def granted(self) -> None:
        while not self.holds():
            await asyncio.sleep(_LOOK_SECONDS)

    async def ended(self) -> None:
        while self.holds():
            await asyncio.sleep(_LOOK_SECONDS)
