"""Terminals in a container. The runtime's client runs on ours, and relays it to the command's."""

import asyncio
import os
import signal
import termios
import tty
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from batchyard.agent.containers.runtimes import COMMAND_SECONDS, Runtime
from batchyard.agent.errors import RefusalError
from batchyard.agent.process.subprocesses import Subprocess
from batchyard.agent.process.terminal import TASK_ENDED, Terminal, hang_up_on
from batchyard.host import linux
from batchyard.model.errors import BatchError
from batchyard.model.specs.terminals import TerminalSettings

# Docker cannot do without keys that detach, and its own begin with Ctrl-P, which shells use.
_DETACH_KEYS = "--detach-keys=ctrl-^,ctrl-^,ctrl-^,ctrl-],ctrl-^"
# Neither runtime can signal a command that it has started in a container, so we find it by this variable.
_MARK = "BATCHYARD_EXEC"


def terminal_options(settings: TerminalSettings) -> list[str]:
    """For `create` and `exec`."""
    return ["--interactive", "--tty"] if settings.window else ["--interactive"]


def attach(runtime: Runtime, container: str, terminal: Terminal, cwd: str) -> Subprocess:
    """Start a container on the terminal. Raises OSError."""
    return _relay(runtime, ["start", "--attach", "--interactive", _DETACH_KEYS, container], terminal, cwd)


class RunningContainer:
    def __init__(self, runtime: Runtime, container: str) -> None:
        self._runtime = runtime
        self._container = container
        self._relays: set[asyncio.Task[None]] = set()

    async def execute(self, arguments: Sequence[str], terminal: Terminal) -> None:
        """Raises BatchError or RefusalError."""
        if not await self._is_running():
            raise BatchError("TaskHasNoProcess")
        mark = f"{_MARK}={os.urandom(8).hex()}"
        options = [*terminal_options(terminal.settings), _DETACH_KEYS, f"--env={mark}"]
        options += [f"--env={name}={value}" for name, value in terminal.settings.variables.items()]
        try:
            client = _relay(self._runtime, ["exec", *options, self._container, *arguments], terminal)
        except (OSError, ValueError) as error:
            raise RefusalError("CommandLaunchFailed", f"{self._runtime.name} cannot be run: {error}.") from error
        terminal.on_hangup = partial(hang_up_on, partial(_first_marked, mark))
        self._relays.add(relay := asyncio.create_task(self._follow(client, terminal)))
        relay.add_done_callback(self._relays.discard)

    async def _follow(self, client: Subprocess, terminal: Terminal) -> None:
        status = (await client.outcome()).status
        has_ended = status != 0 and not await self._is_running()
        terminal.finish(status if status >= 0 else 128 - status, TASK_ENDED if has_ended else "")

    async def _is_running(self) -> bool:
        question = ("container", "inspect", "--format={{.State.Running}}", self._container)
        return (await self._runtime.call(*question, seconds=COMMAND_SECONDS)).stdout.strip() == "true"


def _relay(runtime: Runtime, arguments: list[str], terminal: Terminal, cwd: str = "/") -> Subprocess:
    stdin, stdout, stderr = terminal.streams
    if terminal.settings.window is not None:
        # The container's terminal does the echoing and editing, also of keys that come before the client is ready.
        tty.setraw(stdin, termios.TCSANOW)
    client = Subprocess(runtime.supervisor, [runtime.name, *arguments], output=(stdout, stderr), cwd=cwd, stdin=stdin)
    terminal.on_resize = partial(client.signal, signal.SIGWINCH)
    return client


def _first_marked(mark: str) -> int | None:
    """The others are its descendants."""
    marked = []
    for pid in linux.all_pids():
        with suppress(OSError):
            if mark.encode() in linux.read(f"/proc/{pid}/environ").split(b"\0") and (status := linux.status(pid)):
                marked.append((status.started, pid != status.session, pid))
    return min(marked)[-1] if marked else None
