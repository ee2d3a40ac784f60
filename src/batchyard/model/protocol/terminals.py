"""Questions to an agent about terminals. Each is safe to repeat, as all bytes are named by their offsets.

Every question renews its terminal's lease. One that has to wait is answered after `LONGEST_WAIT` all the same.
"""

from typing import TypeAlias

from batchyard.model.protocol.messages import Message
from batchyard.model.specs.terminals import TerminalSettings, Window

# In seconds. A server that stops lets requests of this length finish.
LONGEST_WAIT = 2


class OpenTerminal(Message, frozen=True, kw_only=True):
    """Start a command beside the launch in this directory. With no arguments, take that launch's own terminal."""

    terminal: str
    node_id: str
    directory: str
    arguments: tuple[str, ...] = ()
    settings: TerminalSettings = TerminalSettings()


class ReadTerminal(Message, frozen=True, kw_only=True):
    """Drop the output before these offsets, and wait for what follows."""

    terminal: str
    stdout: int
    stderr: int


class WriteTerminal(Message, frozen=True, kw_only=True):
    """Wait for room for this input. The reply says how much has been taken in all."""

    terminal: str
    offset: int
    data: bytes = b""
    is_last: bool = False
    window: Window | None = None


class CloseTerminal(Message, frozen=True, kw_only=True):
    """Hang up on a command that runs, and forget one that has ended."""

    terminal: str


TerminalRequest: TypeAlias = OpenTerminal | ReadTerminal | WriteTerminal | CloseTerminal
