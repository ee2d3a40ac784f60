"""Starts each process where the next agent can find it, and ends what the last agent left."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

from batchyard.agent.journal import AgentStarted, Journal, SessionEnded, SessionStarted
from batchyard.agent.process.groups import ProcessGroup, Session
from batchyard.agent.process.shims import Shims
from batchyard.agent.process.tree import ProcessTree
from batchyard.agent.process.watching import Watcher
from batchyard.agent.shim import cgroups
from batchyard.host import linux

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, nodes: Path, journal: Journal) -> None:
        # By this variable the next agent knows a session that was never recorded.
        self.mark = {"AZ_BATCH_NODE_ROOT_DIR": f"{nodes}/"}
        self.shims = Shims(nodes.parent)
        self.watcher = Watcher()
        self.memory_enforcement = "polling"
        self._nodes = nodes
        self._journal = journal
        # The agent's tree of cgroups, and where it was before it moved there.
        self._tree: str | None = None
        self._first_cgroup = linux.own_cgroup()

    async def take_over(self, *, use_cgroups: bool) -> None:
        """End every process of earlier agents, and then record where ours will be."""
        identity = self._nodes.parent.stat()
        name = f"batchyard-{identity.st_dev}-{identity.st_ino}"
        origin = f"{linux.kernel_boot()}/{name}"
        parent = cgroups.parent_for_tree() if use_cgroups else None
        path = parent and f"{parent}/{name}"

        # Shims end their launches when their agent dies. The rest is for its own children, and for shims killed too.
        await self.shims.lock()
        earlier = self._journal.agent
        if earlier is not None and earlier.origin == origin:
            if earlier.cgroup is None:
                await _end(_OrphanedSessions(self._nodes, self._journal.sessions))
            else:
                await _end(_OrphanedCgroup(earlier.cgroup))
        if path is not None:
            # An agent on a full disk could not record its cgroup, but will have given it this name.
            await _end(_OrphanedCgroup(path))
            try:
                if cgroups.make_tree(path):
                    self.memory_enforcement = "cgroup"
                self._tree = path
            except OSError as error:
                log.info("No cgroup is writable: %s", error)
        log.info("Tasks are ended by %s.", "cgroup and subreaper" if self._tree else "subreaper")
        log.info("Memory limits are enforced by %s.", self.memory_enforcement)
        self._journal.record(AgentStarted(origin=origin, cgroup=self._tree))
        self._journal.flush()
        self.shims.open(self._tree)

    def start(self, spawn: Callable[[], Popen[bytes]]) -> tuple[Popen[bytes], ProcessGroup]:
        """For the agent's own children. `spawn` must make its child the leader of a new session."""
        child = spawn()
        return child, self.session(child.pid)

    def session(self, leader: int) -> ProcessGroup:
        """Until this is released, the next agent can find it."""
        return Session(leader, linux.uptime()) if self._tree else _RecordedSession(leader, self._journal)

    async def close(self) -> None:
        self.watcher.close()
        await self.shims.close()
        if self._tree is not None and self._first_cgroup is not None:
            with suppress(OSError):
                cgroups.join(self._first_cgroup)
            cgroups.remove(self._tree)
            if os.path.exists(self._tree):
                log.warning("The cgroup %s is still in use, and stays.", self._tree)


class _RecordedSession(Session):
    def __init__(self, leader: int, journal: Journal) -> None:
        super().__init__(leader, linux.uptime())
        self._journal = journal
        journal.record(SessionStarted(leader=leader, existed_at=self.existed_at))
        journal.flush()

    def release(self) -> None:
        self._journal.record(SessionEnded(leader=self.leader))


class _OrphanedCgroup:
    def __init__(self, path: str) -> None:
        self._path = path

    def members(self) -> list[int]:
        return cgroups.members(self._path)

    def kill(self) -> None:
        cgroups.kill(self._path)

    def release(self) -> None:
        cgroups.remove(self._path)


class _OrphanedSessions:
    """The sessions of a dead agent. Their ids may since have gone to strangers, so each needs evidence."""

    def __init__(self, nodes: Path, recorded: dict[int, SessionStarted]) -> None:
        self._mark = b"\0AZ_BATCH_NODE_ROOT_DIR=" + os.fsencode(nodes) + b"/"
        self._recorded = recorded
        ours = {status.session for pid in linux.all_pids() if (status := linux.status(pid)) and self._owns(pid, status)}
        self._sessions = [Session(leader, linux.uptime()) for leader in ours - {os.getsid(0)}]

    def members(self) -> list[int]:
        return [pid for session in self._sessions for pid in session.members()]

    def kill(self) -> None:
        linux.signal_all(self.members(), signal.SIGKILL)

    def release(self) -> None:
        """The kernel frees a session with its last process."""

    def _owns(self, pid: int, status: linux.Status) -> bool:
        record = self._recorded.get(status.session)
        leads = pid == status.session
        if record is not None:
            return status.started <= record.existed_at if leads else self._is_marked(pid)
        # The agent may have died between a spawn and its record, and the leader may have exited since.
        if status.has_terminal or not self._is_marked(pid):
            return False
        # Session 0 has its leader in another pid namespace, and is no launch's.
        leader = linux.status(status.session)
        return leads or (status.session != 0 and (leader is None or not leader.alive))

    def _is_marked(self, pid: int) -> bool:
        try:
            return self._mark in b"\0" + linux.read(f"/proc/{pid}/environ")
        except OSError:
            return False


async def _end(orphans: ProcessGroup) -> None:
    if members := orphans.members():
        log.warning("Ending %d processes that an earlier agent left.", len(members))
    gone = asyncio.Event()
    tree = ProcessTree(asyncio.get_running_loop(), orphans, gone.set)
    tree.end()
    tree.follow()
    await gone.wait()
