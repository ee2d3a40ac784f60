"""Carries out a server's orders, each once, and records how they end."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from batchyard.agent.clock import ended, now
from batchyard.agent.containers.ownership import chooses_user, give_files
from batchyard.agent.containers.runner import ContainerRunner
from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.agent.files.copying import in_thread
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.disk import DiskWatch
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal
from batchyard.agent.launch.launcher import Launcher, Prepared
from batchyard.agent.launch.ports import Ports
from batchyard.agent.launch.run import LaunchCallbacks, RunningLaunch
from batchyard.agent.launch.staging import Staging, needs_staging
from batchyard.agent.launch.terminals import NO_SECOND_TRY, LaunchTerminals, new_terminal
from batchyard.agent.orders.clearing import Clearings
from batchyard.agent.orders.inspection import Inspector
from batchyard.agent.orders.outbox import Outbox
from batchyard.agent.orders.prefetch import PrefetchQueue
from batchyard.agent.orders.process_table import ProcessTable, TableEntry
from batchyard.agent.pressure import RETRY_SECONDS, descriptor_pressure, pressure_behind
from batchyard.agent.process.operations import Operation
from batchyard.model.protocol.coordinator import GangStatus
from batchyard.model.protocol.messages import (
    AnyResult,
    BarriersReported,
    Boot,
    Booted,
    Clear,
    Collect,
    Command,
    Confirm,
    ErrorReported,
    FindPorts,
    Finished,
    Launch,
    Parcel,
    PortsFound,
    Prefetch,
    Probe,
    Probed,
    Recall,
    ResultT,
    Save,
    SendGangStatus,
    Stop,
    Upload,
    Uploaded,
)
from batchyard.model.records import Failure
from batchyard.model.times import Instant

# With fewer prefetched launches than this, a node needs more soon, so its results are not held back.
_AMPLE_PREFETCH = 8


@dataclass
class _Deferred:
    """A launch that waits out a shortage, or its directory's last user, whose last acts would hit the new files."""

    launch: Launch
    parts: tuple[str, ...]
    gang_status: GangStatus | None = None
    shortage: Failure | None = None


class Executor:
    def __init__(
        self,
        nodes: Nodes,
        trash: Trash,
        launcher: Launcher,
        staging: Staging,
        containers: ContainerRunner,
        ports: Ports,
        journal: Journal,
        outbox: Outbox,
        spool: Spool,
        terminals: LaunchTerminals,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.process_table = ProcessTable()
        self.inspector = Inspector(nodes, self.process_table)
        self.prefetched = PrefetchQueue(self._loop, outbox.add)
        self.unfinished: dict[int, TableEntry | Clear | _Deferred] = {}
        self.disk = DiskWatch(nodes.path.parent, lambda: bool(self.process_table.under(())), outbox.add)
        self.terminals = terminals
        self._nodes = nodes
        self._staging = staging
        self._containers = containers
        self._launcher = launcher
        self._ports = ports
        self._journal = journal
        self._outbox = outbox
        self._spool = spool
        self._deferred: dict[int, _Deferred] = {}
        self._clearings = Clearings(nodes, trash, ports, self.process_table, self._finish)
        self._callbacks = LaunchCallbacks(
            outbox.add, spool.hold, spool.link, self._refused_by_shim, self._hand_on, self._forget
        )
        self._shutting_down = False
        self._retry: asyncio.TimerHandle | None = None

    def obey(self, command: Command) -> None:
        match command:
            case Confirm():
                self._journal.record(command)
            case Prefetch():
                self.prefetched.add(command)
            case Recall():
                self.prefetched.give_back(lambda waiting: waiting.launch.node_id == command.node_id)
            case Stop():
                self._stop(command)
            case SendGangStatus():
                self._send_gang_status(command.order, command.gang_status)
            case Launch() | Upload() | Collect() | Save() | Clear() | Boot() | FindPorts() | Probe():
                if command.order not in self.unfinished and command.order not in self._journal.results:
                    self._begin(command)

    def error_reports(self) -> tuple[ErrorReported, ...]:
        return tuple(
            ErrorReported(order=order, error_report=run.pipe.error_report)
            for order, run in self.unfinished.items()
            if isinstance(run, RunningLaunch) and run.pipe is not None and run.pipe.error_report is not None
        )

    def barrier_reports(self) -> tuple[BarriersReported, ...]:
        return tuple(
            BarriersReported(order=order, barriers=run.pipe.barriers)
            for order, run in self.unfinished.items()
            if isinstance(run, RunningLaunch) and run.pipe is not None and run.pipe.barriers
        )

    @property
    def leaves_uploads(self) -> bool:
        """After a shutdown: whether the next agent may be told to upload what a task has finished."""
        launches = (each for each in self._journal.results.values() if isinstance(each, Finished))
        return any(isinstance(each, Operation) for each in self.unfinished.values()) or any(
            not (each.stopped or each.left_nothing) for each in launches
        )

    def shut_down(self) -> None:
        """Start nothing more, and begin to end what runs."""
        self.prefetched.drop_all()
        self._deferred.clear()
        self._shutting_down = True
        self.process_table.preempt_all()

    def _begin(self, order: Launch | Upload | Collect | Save | Clear | Boot | FindPorts | Probe) -> None:
        match order:
            case Launch():
                self._launch(order)
            case Upload():
                parts = _parts(order.launch.node_id, order.launch.directory)
                self._start_repeatable(Uploaded, order.order, parts, lambda _: self._staging.upload(order))
            case Collect():
                parts = _parts(order.launch.node_id, order.launch.directory)
                self._start_repeatable(Uploaded, order.order, parts, partial(self._staging.private.collect, order))
            case Save():
                self._start_repeatable(Uploaded, order.order, (), lambda _: self._staging.private.save(order))
            case Clear():
                self._clear(order)
            case Boot():
                self._boot(order)
            case FindPorts():
                self._find_ports(order)
            case Probe():
                self._probe(order)

    def _stop(self, stop: Stop) -> None:
        if isinstance(run := self.unfinished.get(stop.order), RunningLaunch | Operation):
            run.stop(graceful=stop.graceful)
        else:
            self._cancel_deferred(stop.order)
            self.prefetched.give_back(lambda waiting: waiting.launch.order == stop.order)

    def _send_gang_status(self, order: int, gang_status: GangStatus) -> None:
        match service := self.unfinished.get(order):
            case RunningLaunch() if service.pipe is not None:
                service.pipe.send(gang_status)
            case _Deferred():
                service.gang_status = gang_status

    def _boot(self, boot: Boot) -> None:
        start_time, failure = now(), None
        try:
            self._nodes.boot(boot.node_id, boot.mounts)
            self._launcher.guard_node(boot.node_id)
        except OSError as error:
            failure = directory_failure(error, "create", (boot.node_id,))
        if failure is None and (boot.packages or boot.images):
            self._start_repeatable(Booted, boot.order, (boot.node_id,), lambda _: self._equip(boot))
        else:
            self._finish(ended(Booted, boot.order, start_time, failure))

    async def _equip(self, boot: Boot) -> None:
        await self._staging.unpack(boot.node_id, boot.packages)
        if boot.images:
            await self._containers.pull(boot.images, boot.registries)

    def _find_ports(self, find: FindPorts) -> None:
        start_time = now()
        found = self._ports.find(_parts(find.node_id, find.directory), find.count)
        if isinstance(found, Failure):
            self._finish(ended(PortsFound, find.order, start_time, found))
        else:
            if find.meeting is not None:
                self._ports.meetings.watch(found[find.meeting])
            self._finish(replace(ended(PortsFound, find.order, start_time), ports=found))

    def _probe(self, probe: Probe) -> None:
        probed = self.inspector.outputs(probe.order, probe.node_id, probe.directories)

        async def with_stacks(_: Instant) -> Probed:
            return replace(probed, stacks=await self.inspector.stacks(probe.node_id, probe.directories))

        if probe.stacks_after is None or probed.silence < probe.stacks_after:
            self._finish(probed)
        else:
            self._start_repeatable(Probed, probe.order, (probe.node_id,), with_stacks)

    def _launch(self, launch: Launch, *, is_brief: bool = False) -> None:
        """`is_brief` says that those before it were over within moments."""
        parts = _parts(launch.node_id, launch.directory)
        if launch.hides_shared:
            with suppress(OSError):  # It then fails as it did before, and tells why.
                self._nodes.hide_shared(launch.node_id)
        if launch.terminal is not None and launch.try_number > 1:
            self._finish(ended(Finished, launch.order, now(), NO_SECOND_TRY))
        elif self._clearings.are_under_way(parts):
            self.unfinished[launch.order] = self._deferred[launch.order] = _Deferred(launch, parts)
        elif pressure := descriptor_pressure(len(self.unfinished)):
            self._await_room(launch, pressure)
        elif needs_staging(launch) or launch.container:
            work, done = partial(self._stage, launch), partial(self._staged, launch)
            self._admit(Operation(Finished, launch.order, parts, work, done, launch.grace, launch.devices))
        else:
            start_time = now()
            try:
                prepared = self._launcher.prepare(launch, is_brief=is_brief)
                # Before a process starts, the next agent must be able to tell that it did, and to find its output.
                self._journal.flush()
                self._run(launch, prepared, start_time)
            except RefusalError as refusal:
                self._refuse(launch, start_time, refusal)

    def _refuse(self, launch: Launch, start_time: Instant, refusal: RefusalError) -> None:
        self._restore_shared(launch)
        result = self.terminals.conclude(ended(Finished, launch.order, start_time, refusal.failure))
        if not self._shutting_down and (shortage := self._shortage_behind(refusal)):
            self._await_room(launch, shortage)
        else:
            self._finish(result)

    def _refused_by_shim(self, run: RunningLaunch, refusal: RefusalError) -> None:
        """It has freed nothing, so the launches that wait for room are not tried again for it."""
        self.process_table.remove(run)
        self._refuse(run.launch, run.start_time, refusal)
        if run.pipe is not None:
            self._send_gang_status(run.order, run.pipe.gang_status)

    def _shortage_behind(self, refusal: RefusalError) -> Failure | None:
        self.disk.look()
        return self.disk.lack_of_space if refusal.failure.code == "DiskFull" else pressure_behind(refusal.__cause__)

    def _await_room(self, launch: Launch, shortage: Failure) -> None:
        deferred = _Deferred(launch, _parts(launch.node_id, launch.directory), shortage=shortage)
        self.unfinished[launch.order] = self._deferred[launch.order] = deferred
        self.disk.note_pressure(shortage)
        self._retry = self._retry or self._loop.call_later(RETRY_SECONDS, self._retry_deferred)

    def _retry_deferred(self) -> None:
        self._retry = None
        if not any(each.shortage for each in self._deferred.values()):
            self.disk.note_pressure(None)
            return
        # A shim may yet refuse them, so only the next look can tell that the shortage is over.
        self._retry = self._loop.call_later(RETRY_SECONDS, self._retry_deferred)
        self._launch_deferred()

    async def _stage(self, launch: Launch, operation: Operation[Finished]) -> Finished | None:
        prepared = await self._staging.stage(launch)
        if launch.container is not None:
            with closing(prepared):
                result = await self._containers.run(operation, launch, prepared)
            if prepared.user is not None and chooses_user(launch):
                await in_thread(partial(give_files, self._nodes, self._launcher.workspace, launch, prepared.user))
            return result
        self._run(launch, prepared, operation.start_time)
        return None

    def _staged(self, launch: Launch, operation: Operation[Finished], result: Finished | None) -> None:
        if result is not None:
            self._hand_on(launch, result)
        self._forget(operation)

    def _run(self, launch: Launch, prepared: Prepared, start_time: Instant) -> None:
        terminal = None
        if launch.terminal is not None:
            with ExitStack() as undo:
                undo.callback(prepared.close)
                terminal = new_terminal(launch.terminal, prepared.user, (prepared.stdout, prepared.stderr))
                undo.pop_all()
            self.terminals.add(launch.order, terminal, partial(self._stop, Stop(order=launch.order)))
        started = self._launcher.spawn(launch, prepared, terminal.streams if terminal else None)
        self._admit(RunningLaunch(self._loop, self._launcher.supervisor, launch, started, start_time, self._callbacks))

    def _start_repeatable(
        self,
        kind: type[ResultT],
        order: int,
        parts: tuple[str, ...],
        work: Callable[[Instant], Awaitable[ResultT | None]],
    ) -> None:
        """If a shutdown cuts this short, there is no result, so the next agent gets the order again."""

        async def do(operation: Operation[ResultT]) -> ResultT:
            return await work(operation.start_time) or ended(kind, order, operation.start_time)

        def done(operation: Operation[ResultT], result: ResultT | None) -> None:
            if result is not None and not (result.stopped and self._shutting_down):
                self._finish(result)
            self._forget(operation)

        self._admit(Operation(kind, order, parts, do, done))

    def _admit(self, entry: TableEntry) -> None:
        self.unfinished[entry.order] = entry
        self.process_table.add(entry)

    def _launch_deferred(self) -> None:
        for deferred in [each for each in self._deferred.values() if not self._clearings.are_under_way(each.parts)]:
            del self._deferred[deferred.launch.order]
            self._launch(deferred.launch)
            if deferred.gang_status is not None:
                self._send_gang_status(deferred.launch.order, deferred.gang_status)

    def _cancel_deferred(self, order: int) -> None:
        if self._deferred.pop(order, None):
            self._finish(ended(Finished, order, now(), stopped=True))

    def _clear(self, clear: Clear) -> None:
        self.unfinished[clear.order] = clear
        parts = _parts(clear.node_id, clear.directory)
        for order in [order for order, each in self._deferred.items() if each.parts[: len(parts)] == parts]:
            self._cancel_deferred(order)
        self._clearings.begin(clear)

    def _forget(self, entry: TableEntry) -> None:
        self.process_table.remove(entry)
        self._clearings.note_gone(entry)
        if entry.order not in self.unfinished:
            self._launcher.interception.release(entry.order)
        if self._deferred:
            self._launch_deferred()

    def _restore_shared(self, launch: Launch) -> None:
        if launch.hides_shared:
            with suppress(OSError):  # The node's next boot tries again.
                self._nodes.restore_shared(launch.node_id)

    def _hand_on(self, launch: Launch, result: Finished) -> None:
        self._restore_shared(launch)
        result = self.terminals.conclude(result)
        # The server hears of a shortage before it hears of the free slot.
        self.disk.look()
        if self._staging.private.remove_if_unused(launch):
            self._free_slot(launch, replace(result, left_nothing=True))
        elif launch.outputs is None or not result.has_succeeded or self._shutting_down:
            self._free_slot(launch, result)
        elif needs_staging(launch):
            self._pack(launch, result)
        else:
            self._free_slot(launch, _with_parcel(result, self._staging.private.pack_now(launch)))

    def _pack(self, launch: Launch, result: Finished) -> None:
        """The launch has succeeded, whatever cuts this short. So the next agent must know that too."""
        self._journal.record(result)
        self._journal.flush()

        async def pack(_: Operation[Finished]) -> Finished:
            return _with_parcel(result, await self._staging.private.pack(launch))

        def done(operation: Operation[Finished], packed: Finished | None) -> None:
            self._free_slot(launch, packed if packed and packed.parcel else result)
            self._forget(operation)

        self._admit(Operation(Finished, launch.order, _parts(launch.node_id, launch.directory), pack, done))

    def _free_slot(self, launch: Launch, result: Finished) -> None:
        # Files that are yet to be collected keep the slot.
        is_free = launch.private is None or result.left_nothing or result.parcel is not None
        successor = self.prefetched.take_successor(launch, result) if is_free and not self.disk.shortage else None
        if successor is None:
            self._finish(result)
            return
        self._finish(
            replace(result, successor=successor.order), urgent=self.prefetched.count(launch.node_id) < _AMPLE_PREFETCH
        )
        self._launch(successor, is_brief=True)
        self._journal.flush()

    def _finish(self, result: AnyResult, *, urgent: bool = True) -> None:
        self.unfinished.pop(result.order, None)
        if not (isinstance(result, Finished) and result.lingers):
            self._launcher.interception.release(result.order)
        self._spool.finish(result.order)
        has_parcel = isinstance(result, Finished) and result.parcel is not None
        self._journal.record(replace(result, parcel=None) if has_parcel else result)
        self._outbox.add(result, urgent=urgent)


def _with_parcel(result: Finished, parcel: Parcel | None) -> Finished:
    """The packing counts as part of the try, by whose length the server judges how many tasks to send ahead."""
    return replace(result, parcel=parcel, end_time=max(now(), result.end_time))


def _parts(node_id: str, directory: str) -> tuple[str, ...]:
    """Unchecked, so only for use as a key."""
    return (node_id, *filter(None, directory.split("/")))
