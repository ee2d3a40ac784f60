"""How the agent knows which processes descend from one that has no shim above it."""

import signal
from typing import Protocol

from batchyard.host import linux

_MOST_SCANS = 20


class ProcessGroup(Protocol):
    def members(self) -> list[int]:
        """The living processes inside."""

    def kill(self) -> None: ...

    def release(self) -> None:
        """Give up a process group that is empty."""


class Session:
    """A POSIX session. It needs no privilege, but a process can leave it by calling setsid."""

    def __init__(self, leader: int, existed_at: float) -> None:
        self.leader = leader
        self.existed_at = existed_at

    def members(self) -> list[int]:
        if not linux.id_in_use(self.leader):
            return []
        leader = linux.status(self.leader)
        if leader is not None and leader.started > self.existed_at:
            return []  # The session ended, and its id went to a stranger.
        # A member can fork and exit in the middle of a scan, so finding nothing calls for a look at the newcomers.
        seen: set[int] = set()
        for _ in range(_MOST_SCANS):
            fresh = set(linux.all_pids()) - seen
            inside = (pid for pid in fresh if linux.session_of(pid) == self.leader)
            living = [pid for pid in inside if (status := linux.status(pid)) and status.alive]
            if living or not fresh:
                break
            seen |= fresh
        return living

    def kill(self) -> None:
        linux.signal_all(self.members(), signal.SIGKILL)

    def release(self) -> None:
        """The kernel frees a session with its last process."""
