"""The one loop: apply a group of operations to the core, commit, and only then send commands and replies.

Operations that arrive during a commit form the next group, so groups grow with the load and need no timer.

After any fault the core's memory may be ahead of the disk, so it is thrown away and rebuilt from the store.
Callers are served again at once. The service's own work (timers, purges, asking agents for a new Hello) would
only meet the same fault again, so it waits for a pause that grows while the faults go on.
Damage to the database is the one fault that is final: from then on every operation is refused.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from batchyard.core import activity, agent_reports
from batchyard.core.account import users
from batchyard.core.pools import mounts
from batchyard.core.scheduler import Core, tick
from batchyard.core.state import State
from batchyard.engines.base import Engine
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import FetchLogs, FileReply, FileRequest
from batchyard.model.protocol.fleet import HostInfo
from batchyard.model.protocol.messages import Command, Hello, Report, Resync, Store, Uploaded, Welcome
from batchyard.model.records import ADMIN, UserRecord
from batchyard.model.replies.events import Change
from batchyard.model.settings import Settings
from batchyard.model.times import Instant
from batchyard.service import server_log
from batchyard.service.audit import AuditLog
from batchyard.service.backoff import Backoff
from batchyard.service.clock import Clock, wall_time
from batchyard.service.committer import Committer
from batchyard.service.health import ServiceStats, StoreHealth, refusal
from batchyard.service.liveness import Liveness
from batchyard.service.logs import LogService
from batchyard.service.operations import QueuedOperation, QueuedReports
from batchyard.service.provisioning import Provisioner
from batchyard.service.purging import Purger
from batchyard.service.quarantine import Quarantine
from batchyard.service.terminals import Terminals
from batchyard.service.users import Users
from batchyard.store.database import Database
from batchyard.store.errors import DamageError, StoreError
from batchyard.store.logs import LogStore
from batchyard.store.reader import Reader

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)

# This bounds how long one turn keeps reads waiting.
_LARGEST_GROUP = 64
# The event loop's timers count in milliseconds, and do not notice the wall clock jump forward.
_SHORTEST_SLEEP = 0.001
_LONGEST_SLEEP = 10.0


def _write_something(state: State) -> None:
    """Only a commit shows that the database is well again, and with no agent to say Hello none might come."""
    state.unit_of_work.save_counters()


class Service:
    def __init__(
        self,
        database: Database,
        reader: Reader,
        logs: LogStore,
        engine: Engine,
        environment: dict[str, str],
        settings: Settings | None = None,
        wall: Callable[[], Instant] = wall_time,
        *,
        keep_first_key: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Raises StoreError if the records cannot be read."""
        self._keep_first_key = keep_first_key
        self.reader = reader
        # The account's time of day. Any thread may call it.
        self.wall = wall
        self._database = database
        self._engine = engine
        self._environment = environment
        self._settings = settings or Settings()
        self._quarantine = Quarantine()
        self._core: Core | None = self._make_core()
        storage = self._settings.agents.storage
        self.users = Users(self._core.state.users, storage.token if storage else "", self._settings.tasks_secret)
        self.terminals = Terminals(self.users, self.ask)
        self.audit = AuditLog(self.users)
        self._clock = Clock(not_before=database.counters().clock, wall=wall)
        self._backoff = Backoff()
        self._queue: deque[QueuedOperation] = deque()
        self._committer = Committer(database)
        self._wake = asyncio.Event()
        self._next_commit = asyncio.Event()
        self._stopping = False
        self.commits = 0
        self.stats = ServiceStats()
        self._change_logger = server_log.ChangeLogger()
        self._watchers: list[Callable[[list[Change]], None]] = [
            self._change_logger.log_changes,
            self.users.note_changes,
        ]
        self._health = StoreHealth()
        reader.on_damage = self._health.note_fault
        # A cluster with no machine yet is sound, but a lone machine needs its agent.
        self._needs_agent = not (settings and settings.is_cluster)
        self._connected: set[str] = set()
        # Until they return or are forgotten, as a failed commit may undo their loss.
        self._lost: set[str] = set()
        # Those whose loss has been committed.
        self.lost_machines: frozenset[str] = frozenset()
        self._engine_listens = False
        self._resync_due = False
        self._purger = Purger(database)
        self.liveness = Liveness(engine.ask)
        self.logs = LogService(logs, reader, self.ask)
        self._provisioner = Provisioner(engine, self.logs, self._given_back)
        self._next_wake: Instant | None = None
        # With the machine from which each came. Whoever takes one owes a call of `stored`.
        self.parcels: asyncio.Queue[tuple[str, Store]] = asyncio.Queue()
        # Set once an agent's Hello is committed; from then on, what the store says of its tasks is true.
        self.ready = asyncio.Event()

    async def apply(
        self,
        operation: Callable[Concatenate[State, _Arguments], _Result],
        /,
        *arguments: _Arguments.args,
        **keywords: _Arguments.kwargs,
    ) -> _Result:
        """Run an operation of the core. Its result, or its BatchError, comes once all that it saw is committed."""
        if self._stopping:
            raise BatchError("ServerBusy", "It is stopping.")
        reply: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        self._enqueue(QueuedOperation(partial(operation, **keywords) if keywords else operation, arguments, reply))
        return await reply

    def rotate_key(self, state: State, name: str, key: str) -> UserRecord:
        """An operation. The first key is kept in a file, which is written here so that rotations keep their order."""
        if users.find(state, name).id == ADMIN:
            try:
                self._keep_first_key(key)
            except OSError as fault:
                raise BatchError("ServerBusy", f"The new key cannot be stored: {fault.strerror}.") from None
            self._settings = replace(self._settings, key=key)
        return users.rotate(state, name, key)

    async def resume(self) -> None:
        """End the pause that the server began with, also for any core that is rebuilt later."""
        self._settings = replace(self._settings, paused=False)
        await self.apply(activity.resume)

    @property
    def is_paused(self) -> bool:
        return self._settings.paused

    async def until(self, condition: Callable[[], bool], seconds: float) -> None:
        """Test a condition now and after each commit. Return when it holds, time is up, or the service stops."""
        deadline = asyncio.get_running_loop().time() + seconds
        while not condition() and not self._stopping:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._next_commit.wait()
            except TimeoutError:
                return

    def now(self) -> Instant:
        return self._clock.now()

    def watch(self, watcher: Callable[[list[Change]], None]) -> None:
        """It is called with the changes of state in each commit, and must be quick and never raise."""
        self._watchers.append(watcher)

    @property
    def is_stopping(self) -> bool:
        return self._stopping

    @property
    def has_mounts_due(self) -> bool:
        """Whether some node waits for the folders of its mounts."""
        return self._core is not None and mounts.are_due(self._core.state)

    @property
    def has_discards(self) -> bool:
        return self._database.has_discards

    @property
    def is_damaged(self) -> bool:
        return self._health.damage is not None

    @property
    def connected_machines(self) -> int:
        return len(self._connected)

    async def check_agent(self) -> None:
        """Bring `problems` up to date. That takes some seconds if the agent has just fallen silent."""
        if self._needs_agent:
            await self.liveness.find_silent(self._connected)

    @property
    def problems(self) -> list[str]:
        """Why work cannot be done, in words that anyone may read."""
        checks = {
            "The agent is not connected.": self._needs_agent and not self._connected,
            "The agent does not answer.": self._needs_agent and bool(self.liveness.silent),
            "The server is stopping.": self._stopping,
        }
        return (
            self._health.problems + self._quarantine.problems + [problem for problem, holds in checks.items() if holds]
        )

    async def ask(self, machine: str, request: FileRequest) -> FileReply:
        """Raises ConnectionError if the machine is out of reach, and its AgentSilentError if it does not answer."""
        # An agent holds this one for as long as it has no output, and no client waits for it.
        if isinstance(request, FetchLogs):
            return await self._engine.ask(machine, request)
        return await self.liveness.ask(machine, request)

    def reported(self, machine: str, reports: list[Report]) -> None:
        if machine not in self._connected:
            server_log.log.info("Machine %s is connected.", machine)
            self._connected.add(machine)
            self.logs.connect(machine)
        if reports and isinstance(reports[0], Hello):
            self._lost.discard(machine)
        self._enqueue(QueuedReports(self._quarantine.receive, (machine, reports)))

    def stored(self, machine: str, answers: list[Uploaded]) -> None:
        self._enqueue(QueuedReports(self._quarantine.receive, (machine, answers)))

    def disconnected(self, machine: str) -> None:
        if machine in self._connected and not self._stopping:
            server_log.log.info("Machine %s is out of reach. Its tasks may still be running.", machine)
        self._drop_connection(machine)
        self._enqueue(QueuedOperation(agent_reports.disconnect, (machine,)))

    def lost(self, machine: str) -> None:
        if machine not in self._lost:
            server_log.log.info("Machine %s is lost. Its tasks go back to the queue.", machine)
        self._drop_connection(machine)
        self._lost.add(machine)
        self._enqueue(QueuedOperation(agent_reports.lose, (machine,)))
        self._provisioner.lost(machine)

    def _given_back(self, machine: str) -> None:
        server_log.log.info("Machine %s is given back.", machine)
        self._drop_connection(machine)
        # A Hello from it may be in the queue.
        self._enqueue(QueuedOperation(agent_reports.disconnect, (machine,)))

    def _drop_connection(self, machine: str) -> None:
        self._connected.discard(machine)
        self.logs.disconnect(machine)

    async def hosts(self) -> list[HostInfo]:
        return await self._engine.hosts()

    def engine_started(self) -> None:
        """From now on the engine is told which machines are wanted."""
        self._engine_listens = True
        self._enqueue(QueuedOperation(tick))

    async def run(self) -> None:
        """Serve until `stop` is called and the queue is empty."""
        with closing(self._committer):
            while self._queue or not self._stopping:
                await self._turn()
                await self._wait_for_work()
        self._change_logger.flush()
        self.audit.flush()
        self._provisioner.close()
        await self.logs.close()

    def stop(self) -> None:
        """Take no more operations. Agents keep what they report from now on, and tell the next server."""
        self._stopping = True
        self._wake.set()
        self._next_commit.set()

    def _enqueue(self, operation: QueuedOperation) -> None:
        if not self._stopping:
            self._queue.append(operation)
            self._wake.set()

    async def _turn(self) -> None:
        group = [self._queue.popleft() for _ in range(min(len(self._queue), _LARGEST_GROUP))]
        culprit = None
        try:
            if self._health.damage is not None:
                raise DamageError(*self._health.damage.args)
            core = self._core = self._core or self._rebuild()
            if not self._backoff.seconds_left:
                group += self._own_work()
            for culprit in group:
                culprit.apply_to(core, self._clock.now())
            culprit = None
            commands = core.flush()
            self._next_wake = core.next_wake
            self._purger.look()
            await self._commit()
        except StoreError as fault:
            self._health.note_fault(fault)
            self.stats.database_faults += 1
            self._discard_core(fault)
            for operation in group:
                operation.refuse(refusal(fault))
            if self.is_damaged:
                # No Hello will ever be committed, but reads and /health should be served.
                self.ready.set()
        except Exception as fault:
            _log.exception("The scheduler failed, and the last changes were undone")
            self._discard_core(fault)
            self._blame(culprit, group)
        else:
            if self.users.update(core.state.users):
                self.terminals.hang_up_revoked()
            self._send(commands)
            self._pass_on_fleet(core)
            for operation in group:
                operation.answer()

    def _own_work(self) -> list[QueuedOperation]:
        if self._resync_due:
            self._resync_due = False
            self._send({machine: [Resync()] for machine in self._connected})
            self._queue.extend(QueuedOperation(agent_reports.lose, (machine,)) for machine in sorted(self._lost))
            if self._health.fault is not None and not self._connected:
                self._queue.append(QueuedOperation(_write_something))
        self._purger.work()
        return [QueuedOperation(tick)] if self._next_wake is not None and self._next_wake <= self._clock.now() else []

    async def _commit(self) -> None:
        if self._database.has_uncommitted_writes:
            changes = await self._committer.commit()
            self.commits += 1
            self._health.note_commit()
            self.stats.note_commit(self._committer.last_took, changes)
            for watcher in self._watchers if changes else ():
                watcher(changes)
            committed, self._next_commit = self._next_commit, asyncio.Event()
            committed.set()

    def _send(self, commands: dict[str, list[Command]]) -> None:
        for machine, batch in commands.items():
            for command in batch:
                if isinstance(command, Store):
                    self.parcels.put_nowait((machine, command))
            if for_agent := [command for command in batch if not isinstance(command, Store)]:
                self._engine.send(machine, for_agent)
            if not self.ready.is_set() and any(isinstance(command, Welcome) for command in batch):
                self.ready.set()

    def _pass_on_fleet(self, core: Core) -> None:
        if self._engine_listens and (fleet := core.take_fleet()) is not None:
            self._lost &= {machine.name for machine in fleet.machines}
            self.lost_machines = frozenset(machine.name for machine in fleet.machines if machine.lost)
            self._provisioner.provide(fleet)

    def _discard_core(self, fault: Exception) -> None:
        self._quarantine.assign_blame(fault)
        self._core = None
        self._backoff.note_fault()
        # Reports may have been lost, and a new core counts every machine as away until its next Hello.
        self._resync_due = True
        # This frees the write lock early; if it fails, the rebuild tries again and reports that.
        with suppress(StoreError):
            self._database.rollback()

    def _make_core(self) -> Core:
        core = Core(self._database, self._environment, self._settings)
        core.state.suspects = self._quarantine.suspects
        return core

    def _rebuild(self) -> Core:
        self._database.rollback()
        return self._make_core()

    def _blame(self, culprit: QueuedOperation | None, group: list[QueuedOperation]) -> None:
        """Fail the operation that met a bug, and give the rest of its group another turn. With no culprit, fail all."""
        if culprit is None or culprit.reply is None:
            self._quarantine.note_fault()
        for operation in reversed(group):
            if culprit is None or operation is culprit:
                operation.refuse(BatchError("InternalError"))
            elif operation.reply is not None:
                self._queue.appendleft(operation)

    async def _wait_for_work(self) -> None:
        seconds = 0 if self._queue or self._stopping else self._seconds_until_own_work()
        if seconds is not None and seconds <= 0:
            await asyncio.sleep(0)
            return
        self._wake.clear()
        if seconds is None:
            await self._wake.wait()
            return
        alarm = asyncio.get_running_loop().call_later(
            min(max(seconds, _SHORTEST_SLEEP), _LONGEST_SLEEP), self._wake.set
        )
        await self._wake.wait()
        alarm.cancel()

    def _seconds_until_own_work(self) -> float | None:
        if self.is_damaged:
            return None
        if self._resync_due:
            return self._backoff.seconds_left
        if self._purger.is_due:
            return max(self._backoff.seconds_left, self._purger.seconds_left)
        return None if self._next_wake is None else self._clock.seconds_until(self._next_wake)
