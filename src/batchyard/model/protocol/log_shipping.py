"""How standard output and error travel from an agent to the server.

The server asks for what is new, stores it, and sends receipts with its next question. The agent always reads on from
the last receipt and the server stores each offset once, so a question or an answer may be lost or repeated.
"""

from typing import NamedTuple

import msgspec

from batchyard.model.protocol.messages import LogName
from batchyard.model.protocol.readings import Interval

# Standard output and standard error are numbered as their descriptors are.
STREAMS = (1, 2)


class Cap(NamedTuple):
    """How many bytes the server keeps at each end of one stream. A longer stream stays whole on its machine."""

    head: int
    tail: int


CAP = Cap(head=16 * 1024 * 1024, tail=16 * 1024 * 1024)


class Chunk(msgspec.Struct, array_like=True, frozen=True, gc=False):
    stream: int
    offset: int
    data: bytes
    # The task emptied its file here, so this does not continue the line before.
    afresh: bool = False


class LogUpdate(msgspec.Struct, array_like=True, frozen=True, gc=False):
    # The key of the launch's order, within which offsets count.
    order: int
    name: LogName
    node_id: str
    chunks: tuple[Chunk, ...]
    # The command has ended, and with these chunks the server has all that it is to get.
    ended: bool
    # All that the launch has used so far, which replaces what is stored. It comes now and then, and with `ended`.
    history: tuple[Interval, ...] = ()


class LogBatch(msgspec.Struct, array_like=True, frozen=True, gc=False):
    updates: tuple[LogUpdate, ...] = ()
    has_more: bool = False
    # A running launch writes faster than this is fetched, so that some of its output was passed over.
    is_outrun: bool = False


class Receipt(msgspec.Struct, array_like=True, frozen=True, gc=False):
    order: int
    # How far each stream is stored. None if the log is no longer wanted.
    sizes: tuple[int, int] | None
    ended: bool = False
