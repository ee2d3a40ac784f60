"""Carries out Clear orders, which wait for the processes that they end."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from batchyard.agent.clock import ended, now
from batchyard.agent.errors import directory_failure
from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.files.trash import Trash
from batchyard.agent.launch.ports import PortLease, Ports
from batchyard.agent.orders.process_table import ProcessTable, TableEntry
from batchyard.model.protocol.messages import Clear, Cleared
from batchyard.model.records import Failure
from batchyard.model.times import Instant


@dataclass
class _Clearing:
    order: int
    start_time: Instant
    waiting: set[TableEntry] = field(default_factory=set)
    leases: list[PortLease] = field(default_factory=list)
    taken: Path | None = None
    failure: Failure | None = None


class Clearings:
    def __init__(
        self,
        nodes: Nodes,
        trash: Trash,
        ports: Ports,
        process_table: ProcessTable,
        on_finished: Callable[[Cleared], None],
    ) -> None:
        self._nodes = nodes
        self._trash = trash
        self._ports = ports
        self._process_table = process_table
        self._on_finished = on_finished
        self._awaiting: defaultdict[TableEntry, list[_Clearing]] = defaultdict(list)

    def begin(self, clear: Clear) -> None:
        clearing = _Clearing(clear.order, now())
        try:
            parts = path_parts(clear.node_id, clear.directory)
            clearing.leases = self._ports.take_under(parts)
            for entry in self._process_table.under(parts):
                clearing.waiting.add(entry)
                self._awaiting[entry].append(clearing)
                entry.stop()
            if clear.remove:
                clearing.taken = self._nodes.take_away(parts)
                self._nodes.prune_schedule(parts)
        except OSError as error:
            clearing.failure = directory_failure(error, "remove", (clear.node_id, clear.directory))
        self._advance(clearing)

    def are_under_way(self, parts: tuple[str, ...]) -> bool:
        """Whether a Clear waits for a process at or below this directory."""
        return bool(self._awaiting) and any(entry in self._awaiting for entry in self._process_table.under(parts))

    def note_gone(self, entry: TableEntry) -> None:
        for clearing in self._awaiting.pop(entry, ()):
            clearing.waiting.remove(entry)
            self._advance(clearing)

    def _advance(self, clearing: _Clearing) -> None:
        if not clearing.waiting:
            # Only now can nothing write to the directory or bind its ports any more.
            if clearing.taken is not None:
                self._trash.delete(clearing.taken)
            never_met = self._ports.meetings.forget({lease.port for lease in clearing.leases})
            self._ports.release(clearing.leases)
            cleared = ended(Cleared, clearing.order, clearing.start_time, clearing.failure)
            self._on_finished(replace(cleared, never_met=never_met))
