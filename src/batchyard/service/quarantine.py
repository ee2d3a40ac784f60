"""Keeps a report that meets a bug from halting its machine.

An agent repeats in each Hello what the server has not confirmed, so such a report would undo every Hello. Each fault
is therefore put down to an order, and the core treats those as `core/state/suspects.py` says. A fault may also show
only in reconciling or writing, so after the first, a Hello's backlog is applied one report at a time.
A report at fault that is no result is set aside.
"""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from batchyard.core import agent_reports
from batchyard.core.scheduler import Core
from batchyard.core.state.suspects import Suspects
from batchyard.model.protocol.messages import Finished, Hello, Report, Result
from batchyard.model.times import Instant
from batchyard.store.errors import StoreError

_log = logging.getLogger(__name__)

# Long enough for any monitor to see it.
_UNHEALTHY_MINUTES = 10


class Quarantine:
    def __init__(self) -> None:
        self._last_fault: float | None = None
        self.suspects = Suspects()
        self._hearing: agent_reports.Repeated | None = None
        self._set_aside: set[tuple[type, int]] = set()

    def assign_blame(self, fault: Exception) -> None:
        """Call after every fault that undoes the core's changes."""
        report, order = self._hearing, self.suspects.at_work
        self._hearing = self.suspects.at_work = None
        if isinstance(fault, StoreError | MemoryError):
            return
        if order is None and isinstance(report, Result):
            # All that is left of a result that is held up is the start of its successor.
            successor = report.successor if isinstance(report, Finished) else None
            order = successor if successor and self.suspects.is_held(report.order) else report.order
        if order is not None:
            self.suspects.blame(order)
            if self.suspects.must_fail(order):
                fate = "held up" if self.suspects.is_held(order) else "ended with a server error"
                _log.error("The end of order %d cannot be handled, and it is %s.", order, fate)
        elif report is not None:
            self._set_aside.add((type(report), report.order))
            _log.error("A %s of order %d cannot be handled, and is set aside.", type(report).__name__, report.order)

    def note_fault(self) -> None:
        """The scheduler has met a bug that no caller was told of."""
        self._last_fault = time.monotonic()

    @property
    def problems(self) -> list[str]:
        is_recent = self._last_fault is not None and time.monotonic() < self._last_fault + 60 * _UNHEALTHY_MINUTES
        checks = {
            f"The scheduler met an unexpected error in the last {_UNHEALTHY_MINUTES} minutes.": is_recent,
            "A result from an agent cannot be recorded, and its work is held up.": self.suspects.has_held,
        }
        return [problem for problem, holds in checks.items() if holds]

    def receive(self, core: Core, now: Instant, machine: str, reports: list[Report]) -> None:
        if self._last_fault is None or not any(isinstance(report, Hello) for report in reports):
            core.apply(now, agent_reports.receive, machine, reports)
            return
        for report in reports:
            screened = self._screen(core, now, machine, report) if isinstance(report, Hello) else report
            core.apply(now, agent_reports.receive, machine, [screened])

    def _screen(self, core: Core, now: Instant, machine: str, hello: Hello) -> Hello:
        """Apply its backlog, and return it with only the results, which may be heard twice."""
        if machine not in core.state.machines:
            return hello
        # A fault in work that was due anyway comes here, and is blamed on no report.
        _apply_and_write(core, now, machine, agent_reports.disconnect)
        for report in agent_reports.backlog_of(hello):
            if (type(report), report.order) not in self._set_aside:
                self._hearing = report
                _apply_and_write(core, now, machine, agent_reports.hear, report)
                self._hearing = None
        return replace(hello, barrier_reports=(), error_reports=())


def _apply_and_write(core: Core, now: Instant, machine: str, operation: Callable[..., None], *more: object) -> None:
    core.apply(now, operation, machine, *more)
    # A record that cannot be stored shows only now.
    core.state.unit_of_work.flush()
