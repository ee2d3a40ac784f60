"""The agent's side of the protocol in model/protocol/messages.py. It knows nothing of how the messages travel."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from batchyard.agent.containers.runner import ContainerRunner
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import FilesSynced, Journal
from batchyard.agent.launch.launcher import Launcher
from batchyard.agent.launch.ports import Ports
from batchyard.agent.launch.staging import Staging
from batchyard.agent.launch.terminals import LaunchTerminals
from batchyard.agent.orders.executor import Executor
from batchyard.agent.orders.leaving import Leaving
from batchyard.agent.orders.outbox import Outbox
from batchyard.agent.pressure import suppress_exhaustion
from batchyard.agent.private.handing_on import Movers
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.process.metering import machine_memory, read_host_metrics
from batchyard.agent.process.supervisor import Supervisor
from batchyard.agent.process.transfers import TransferRunner
from batchyard.agent.requests.accounts import check_account
from batchyard.agent.requests.browse import FileBrowser
from batchyard.agent.requests.folders import FolderRequests
from batchyard.agent.requests.history import UsageRecorder
from batchyard.agent.requests.log_shipper import LogShipper
from batchyard.agent.requests.log_upload import LogUploader
from batchyard.agent.requests.terminals import TerminalRequests
from batchyard.agent.requests.usage import UsageReader
from batchyard.host import linux
from batchyard.host.home import Home
from batchyard.host.identity import host_id
from batchyard.model.protocol.file_requests import (
    FetchLogs,
    FileReply,
    FileRequest,
    Ping,
    ReadHistory,
    ReadLog,
    ReadStacks,
    ReadUsage,
    UploadLogs,
)
from batchyard.model.protocol.folders import CheckAccount, FolderRequest
from batchyard.model.protocol.messages import (
    PROTOCOL_VERSION,
    Command,
    Hello,
    Measure,
    Measured,
    Report,
    Resync,
    Shutdown,
    Vacating,
    Welcome,
)
from batchyard.model.protocol.terminals import TerminalRequest

_FILE_THREADS = 4


class Agent:
    """Hosts the nodes under one directory. It belongs to the event loop that makes it."""

    def __init__(self, directory: Path, *, address: str, idle_seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._directory = directory
        self._address = address
        self._idle_seconds = idle_seconds
        self._boot = os.urandom(8).hex()
        self._journal = Journal(directory / "journal")
        self._trash = Trash(directory / "trash")
        self._nodes = Nodes(directory / "nodes", self._trash)
        self._supervisor = Supervisor(self._nodes.path, self._journal)
        workspace = Workspace(directory / "work", self._trash)
        spool = self._spool = Spool(directory / "spool", self._trash, self._nodes, self._journal)
        self._launcher = Launcher(self._nodes, workspace, self._supervisor, spool, directory / "tools", address)
        self._files = FileBrowser(self._nodes, workspace, self._trash, self._launcher.rights_of_readers)
        self._file_threads = ThreadPoolExecutor(_FILE_THREADS, "files")
        self._outbox = Outbox(self._loop, self._flush)
        self._transfers = TransferRunner(self._supervisor)
        self._movers = Movers(self._supervisor)
        terminals = LaunchTerminals()
        self._containers = ContainerRunner(
            directory / "containers", self._supervisor, self._launcher.environments, terminals
        )
        staging = Staging(self._nodes, self._launcher, self._transfers, self._movers)
        self._executor = Executor(
            self._nodes,
            self._trash,
            self._launcher,
            staging,
            self._containers,
            Ports(address),
            self._journal,
            self._outbox,
            spool,
            terminals,
        )
        self._logs = LogUploader(Home(directory), self._transfers, self._executor.process_table)
        self._terminals = TerminalRequests(self._executor, self._launcher, self._containers)
        self._shipper = LogShipper(spool, self._executor.process_table, self._file_threads)
        self._folders = FolderRequests()
        self._usage = UsageReader(self._executor.process_table)
        recorder = UsageRecorder(self._executor.process_table, spool.keep_history)
        self._supervisor.watcher.on_sampled = recorder.note_samples

        self._send: Callable[[list[Report]], None] | None = None
        self._session = ""
        self._welcomed = False
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closing = asyncio.Event()
        self._leaving: Leaving | None = None

    async def start(self, *, use_cgroups: bool) -> None:
        await self._supervisor.take_over(use_cgroups=use_cgroups)
        self._spool.hold_stashed()
        await self._containers.sweep()
        self._consider_idling()

    def connect(self, send: Callable[[list[Report]], None]) -> None:
        """A server has arrived, in place of any other. `send` must not block."""
        self._send = send
        self._say_hello()
        self._flush()

    def disconnect(self) -> None:
        self._send = None
        self._welcomed = False
        self._executor.prefetched.drop_all()
        self._shipper.hang_up()
        self._consider_idling()

    def handle(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if self._closing.is_set():
                break
            match command:
                case Welcome() if command.session == self._session:
                    self._welcome(command)
                case Resync():
                    self._say_hello()
                case Shutdown():
                    self.shut_down()
                case Vacating() if self._leaving is not None:
                    self._leaving.hear(command)
                case Measure() if self._welcomed:
                    with suppress_exhaustion():
                        self._outbox.add(Measured(host_metrics=read_host_metrics(self._directory)))
                case _ if self._welcomed:
                    self._executor.obey(command)
        self._executor.disk.look()
        self._journal.flush()
        if self._outbox.is_urgent:
            self._flush()

    def answer(self, request: FileRequest) -> asyncio.Future[FileReply]:
        if isinstance(request, Ping):
            pong: asyncio.Future[FileReply] = self._loop.create_future()
            pong.set_result(FileReply())
            return pong
        if isinstance(request, ReadUsage):
            return self._usage.read(request)
        if isinstance(request, ReadStacks):
            return self._loop.create_task(self._executor.inspector.answer(request))
        if isinstance(request, FetchLogs):
            return self._shipper.fetch(request)
        if isinstance(request, ReadLog):
            return self._shipper.read(request)
        if isinstance(request, ReadHistory):
            return self._shipper.read_history(request)
        if isinstance(request, TerminalRequest):
            return self._loop.create_task(self._terminals.answer(request))
        if isinstance(request, CheckAccount):
            return self._loop.create_task(check_account(request, self._launcher, self._directory))
        if isinstance(request, FolderRequest):
            return self._folders.answer(request)
        if isinstance(request, UploadLogs):
            return self._logs.upload(request)
        return self._loop.run_in_executor(self._file_threads, self._files.answer, request)

    def leave(self) -> None:
        """Take no more work, and have the server move off what is here."""
        if self._leaving is None:
            is_idle = not self._executor.unfinished
            self._leaving = Leaving(Home(self._directory).leaving_mark, self.shut_down, is_idle=is_idle)
            self._executor.disk.note_leaving()

    def shut_down(self) -> None:
        """Begin to end every process. The results wait in the journal for the next agent's Hello."""
        if not self._closing.is_set():
            self._closing.set()
            self._executor.shut_down()

    def force_stop(self) -> None:
        """Shut down, and give no launch more than the usual grace."""
        self.shut_down()
        for run in self._executor.process_table.under(()):
            run.stop()

    def fence(self) -> None:
        """Shut down with no grace at all, because the launches may be about to start elsewhere."""
        self.shut_down()
        for run in self._executor.process_table.under(()):
            run.kill()

    def graces(self) -> dict[str, float]:
        """The seconds left to each launch that is being stopped, by its path from the directory of all nodes."""
        return {
            "/".join(run.parts): left for run in self._executor.process_table.under(()) if (left := run.seconds_left())
        }

    async def closing(self) -> None:
        await self._closing.wait()

    async def close(self) -> None:
        """Return when every process is gone and every result is on disk."""
        self.shut_down()
        await self._executor.process_table.until_empty()
        if self._executor.leaves_uploads:
            # Or else a restart of the machine would count as a power cut, and their tasks would run again.
            with suppress(OSError):
                linux.sync_file_system(self._directory)
                self._journal.record(FilesSynced(boot=self._boot))
        self._journal.compact()
        self._journal.close()
        await self._transfers.close()
        await self._movers.close()
        await self._supervisor.close()
        self._folders.close()
        self._file_threads.shutdown(wait=False, cancel_futures=True)

    def _welcome(self, welcome: Welcome) -> None:
        self._welcomed = True
        self._launcher.configure(welcome)
        self._transfers.use(welcome.settings.storage)
        self._executor.disk.set_limit(welcome.settings.least_free_bytes)

    def _say_hello(self) -> None:
        self._executor.disk.look()
        self._session = os.urandom(8).hex()
        self._welcomed = False
        self._executor.prefetched.drop_all()
        # Hello tells all that the reports still waiting would have told.
        self._outbox.take()
        self._outbox.add(
            Hello(
                version=PROTOCOL_VERSION,
                boot=self._boot,
                session=self._session,
                address=self._address,
                nodes=self._nodes.ids(),
                unfinished=list(self._executor.unfinished),
                finished=[
                    each for each in self._journal.results.values() if each.order not in self._executor.unfinished
                ],
                error_reports=self._executor.error_reports(),
                barrier_reports=self._executor.barrier_reports(),
                shortage=self._executor.disk.shortage,
                cores=len(os.sched_getaffinity(0)),
                memory=machine_memory(),
                memory_enforcement=self._supervisor.memory_enforcement,
                hostname=socket.gethostname(),
                # Hosts made from one image may have one name too.
                host_id=f"{host_id()}@{self._address}",
                uid=os.geteuid(),
                kernel=linux.kernel_boot(),
                synced_by=self._journal.synced_by,
            )
        )

    def _flush(self) -> None:
        self._journal.flush()
        reports = self._outbox.take()
        if reports and self._send is not None and not self._closing.is_set():
            self._send(reports)
        self._consider_idling()

    def _consider_idling(self) -> None:
        idle = self._send is None and not self._executor.unfinished
        if idle and self._idle_timer is None:
            self._idle_timer = self._loop.call_later(self._idle_seconds, self._idled)
        elif not idle and self._idle_timer is not None:
            self._idle_timer.cancel()
            self._idle_timer = None

    def _idled(self) -> None:
        self._idle_timer = None
        # On a full disk the results exist only here, so the agent stays, unless no server could find it again.
        if not self._journal.results or self._journal.compact() or not self._directory.exists():
            self.shut_down()
        else:
            self._consider_idling()
