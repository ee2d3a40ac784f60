"""Stays with a terminal in a task until its command ends, and leaves the user's own as it was."""

import secrets
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from batchyard.backoff import delays
from batchyard.cli.interactive import tty
from batchyard.cli.interactive.sender import Sender
from batchyard.cli.output.terminal import STDERR, STDOUT, Terminal
from batchyard.cli.signals import TimeLimitExceeded, time_limit
from batchyard.client.errors import ClientError, ignoring
from batchyard.client.http import Client
from batchyard.client.reconnecting import ReconnectingClient
from batchyard.client.terminals import RemoteTerminal
from batchyard.model.replies.terminals import TerminalOutput
from batchyard.model.specs.terminals import LEASE_SECONDS, TerminalOpening, TerminalSettings

_SECONDS_BEFORE_EXPLAINING = 3
_SECONDS_TO_CLOSE = 3


class Relay:
    def __init__(self, client: Client, terminal: Terminal, settings: TerminalSettings) -> None:
        # How many bytes of each output have been passed on.
        self.shown = {STDOUT: 0, STDERR: 0}
        self._client = client
        self._terminal = terminal
        self._settings = settings
        self._is_tty = settings.window is not None
        self._raw_mode = tty.RawMode()

    def run(self, job_id: str, task_id: str, command: Sequence[str] = (), member: str | None = None) -> TerminalOutput:
        """Without a command, it is the task's own. Returns the last reply, in which the command has ended.

        Raises BrokenPipeError if the output cannot be written. However it ends, the command is hung up on.
        """
        opening = TerminalOpening(
            id=secrets.token_hex(16), command=tuple(command), settings=self._settings, member=member
        )
        remote = self._open(job_id, task_id, opening)
        with ExitStack() as stack:
            client = stack.enter_context(ReconnectingClient(self._client.credentials, LEASE_SECONDS, self._on_outage))
            stack.callback(_close, remote, client)
            stack.callback(self._raw_mode.leave)
            sender = Sender(remote, lambda: client.credentials, is_tty=self._is_tty)
            stack.enter_context(_handling(signal.SIGWINCH, sender.wake))
            # By default it would end the program with no clean-up.
            stack.enter_context(_handling(signal.SIGQUIT, lambda: signal.raise_signal(signal.SIGTERM)))
            self._take_keys()
            stack.enter_context(sender)
            last = None
            try:
                last = self._copy_output(remote, client)
                return last
            finally:
                # A program that was killed or cut off has had no chance to undo what it did to the screen.
                if self._is_tty and (last is None or last.hangup or (last.exit_code or 0) > 128):
                    self._terminal.control(tty.RESET)

    def _open(self, job_id: str, task_id: str, opening: TerminalOpening) -> RemoteTerminal:
        """A task counts as running while its files are fetched and its container is made."""
        explain_at: float | None = time.monotonic() + _SECONDS_BEFORE_EXPLAINING
        pauses = delays(0.02, 0.5)
        while True:
            with ignoring("TaskHasNoProcess"):
                return RemoteTerminal.open(self._client, job_id, task_id, opening)
            if explain_at is not None and time.monotonic() > explain_at:
                self._terminal.say("Waiting for the task's command to start.", "dim")
                explain_at = None
            time.sleep(next(pauses))

    def _copy_output(self, remote: RemoteTerminal, client: Client) -> TerminalOutput:
        while True:
            output = remote.read(client, self.shown[STDOUT], self.shown[STDERR])
            self._take_keys()
            for stream, data in ((STDOUT, output.stdout), (STDERR, output.stderr)):
                self._terminal.relay(stream, data)
                self.shown[stream] += len(data)
            if not self._terminal.is_open(STDOUT):
                raise BrokenPipeError
            if output.has_ended:
                return output

    def _take_keys(self) -> None:
        if self._is_tty:
            self._raw_mode.enter()

    def _on_outage(self, cause: str) -> None:
        """Out of raw mode, Ctrl-C is a way out again."""
        self._raw_mode.leave()
        self._terminal.say(f"Waiting for the terminal (Ctrl-C gives up): {cause}", "yellow")


def _close(remote: RemoteTerminal, client: Client) -> None:
    """One try is enough, as the lease does the same."""
    with suppress(ClientError, TimeLimitExceeded), time_limit(_SECONDS_TO_CLOSE), Client(client.credentials) as once:
        remote.close(once)


@contextmanager
def _handling(number: int, handler: Callable[[], None]) -> Iterator[None]:
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous)
