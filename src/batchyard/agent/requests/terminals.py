"""Answers the server's questions about terminals, and starts the commands of `batchyard exec`."""

import asyncio
from collections.abc import Sequence
from functools import partial

from batchyard.agent.containers.runner import ContainerRunner
from batchyard.agent.errors import RefusalError
from batchyard.agent.launch.launcher import Launcher
from batchyard.agent.launch.run import RunningLaunch
from batchyard.agent.launch.terminals import new_terminal
from batchyard.agent.orders.executor import Executor
from batchyard.agent.orders.process_table import TableEntry
from batchyard.agent.process.terminal import TASK_ENDED, Terminal, hang_up_on
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import FileReply
from batchyard.model.protocol.terminals import CloseTerminal, OpenTerminal, ReadTerminal, TerminalRequest, WriteTerminal
from batchyard.model.specs.terminals import TerminalSettings

# Each holds descriptors and buffers of the agent, which the task's own limits do not cover.
MOST_PER_TASK = 100


class TerminalRequests:
    def __init__(self, executor: Executor, launcher: Launcher, containers: ContainerRunner) -> None:
        self._executor = executor
        self._launcher = launcher
        self._containers = containers
        self._open: dict[str, Terminal] = {}
        # A repeated request waits for the first, and does not start the command again.
        self._opening: dict[str, asyncio.Task[None]] = {}
        # The task's order, for each terminal that is open or opening.
        self._orders: dict[str, int] = {}

    async def answer(self, request: TerminalRequest) -> FileReply:
        try:
            if not isinstance(request, OpenTerminal):
                return await self._use(request)
            if request.terminal not in self._open:
                if request.terminal not in self._opening:
                    self._opening[request.terminal] = asyncio.create_task(self._open_terminal(request))
                await self._opening[request.terminal]
        except BatchError as error:
            return FileReply(error=error.code, reason=error.reason)
        except RefusalError as refusal:
            is_missing = refusal.failure.code == "CommandProgramNotFound"
            return FileReply(error=refusal.failure.code if is_missing else "CommandLaunchFailed", reason=str(refusal))
        return FileReply()

    async def _use(self, request: ReadTerminal | WriteTerminal | CloseTerminal) -> FileReply:
        if (terminal := self._open.get(request.terminal)) is None:
            raise BatchError("TerminalNotFound", "Its lease has run out, or its machine's agent has restarted.")
        terminal.renew()
        if isinstance(request, ReadTerminal):
            return FileReply(output=await terminal.read((request.stdout, request.stderr)))
        if isinstance(request, WriteTerminal):
            if request.window is not None:
                terminal.resize(request.window)
            return FileReply(taken=await terminal.write(request.offset, request.data, is_last=request.is_last))
        if terminal.has_ended:
            self._open.pop(request.terminal).release()
        else:
            terminal.hang_up("The terminal was closed.")
        return FileReply()

    async def _open_terminal(self, request: OpenTerminal) -> None:
        try:
            entry = self._find(request)
            self._admit(request.terminal, entry)
            if request.arguments:
                terminal = await self._execute(entry, request.arguments, request.settings)
            else:
                terminal = self._take(entry)
            terminal.on_expiry = partial(self._open.pop, request.terminal)
            terminal.renew()
            self._open[request.terminal] = terminal
        finally:
            del self._opening[request.terminal]

    def _admit(self, terminal: str, entry: TableEntry) -> None:
        self._orders = {
            name: order for name, order in self._orders.items() if name in self._open or name in self._opening
        }
        if sum(order == entry.order for name, order in self._orders.items() if name != terminal) >= MOST_PER_TASK:
            raise BatchError("OperationInvalidForCurrentState", f"A task may have {MOST_PER_TASK} terminals at once.")
        self._orders[terminal] = entry.order

    def _find(self, request: OpenTerminal) -> TableEntry:
        parts = (request.node_id, *request.directory.split("/"))
        for entry in self._executor.process_table.under(parts):
            runs = not entry.finished if isinstance(entry, RunningLaunch) else entry.order in self._containers.running
            if runs and entry.parts == parts:
                return entry
        raise BatchError("TaskHasNoProcess")

    def _take(self, entry: TableEntry) -> Terminal:
        if (terminal := self._executor.terminals.get(entry.order)) is None:
            raise BatchError("OperationInvalidForCurrentState", "The task has no terminal of its own; give a command.")
        if terminal in self._open.values():
            raise BatchError("OperationInvalidForCurrentState", "Another client has the task's terminal.")
        return terminal

    async def _execute(self, entry: TableEntry, arguments: Sequence[str], settings: TerminalSettings) -> Terminal:
        # A container's runtime runs as the agent's user.
        user = self._launcher.user_of(entry.launch) if isinstance(entry, RunningLaunch) else None
        terminal = new_terminal(settings, user)
        try:
            if isinstance(entry, RunningLaunch):
                await _execute_on_host(entry, arguments, terminal)
            else:
                await self._containers.running[entry.order].execute(arguments, terminal)
        except BaseException:
            terminal.finish(None)
            terminal.release()
            raise
        return terminal


async def _execute_on_host(run: RunningLaunch, arguments: Sequence[str], terminal: Terminal) -> None:
    command = await run.execute(list(arguments), terminal.settings.variables, terminal.streams)
    terminal.on_hangup = partial(hang_up_on, lambda: None if command.exited.done() else command.pid)
    command.exited.add_done_callback(
        lambda exited: terminal.finish(exited.result(), TASK_ENDED if run.is_ending else "")
    )
