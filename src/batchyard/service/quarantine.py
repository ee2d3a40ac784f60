"""Keeps a report that meets a bug from halting its machine.

An agent repeats in each Hello what the server has not confirmed, so such a report would undo every Hello. Once the
scheduler has failed, a Hello's backlog is therefore applied one report at a time, which shows the one at fault.
A result at fault is replaced by a server error. If that fails too, or the report is no result, it is set aside.
A result that is set aside stays unconfirmed, so its agent keeps it for the next server.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from batchyard.core import agent_reports
from batchyard.core.scheduler import Core
from batchyard.model.protocol.messages import Hello, Report, Result
from batchyard.model.times import Instant
from batchyard.store.errors import StoreError

_log = logging.getLogger(__name__)

# Long enough for any monitor to see it.
_UNHEALTHY_MINUTES = 10


class Quarantine:
    def __init__(self) -> None:
        self._last_fault: float | None = None
        self._faults: Counter[tuple[type, int]] = Counter()
        self._holds_results = False

    def note_fault(self) -> None:
        """The scheduler has met a bug that no caller was told of."""
        self._last_fault = time.monotonic()

    @property
    def problems(self) -> list[str]:
        is_recent = self._last_fault is not None and time.monotonic() < self._last_fault + 60 * _UNHEALTHY_MINUTES
        checks = {
            f"The scheduler met an unexpected error in the last {_UNHEALTHY_MINUTES} minutes.": is_recent,
            "A result from an agent cannot be recorded, and its work is held up.": self._holds_results,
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
        """Apply its backlog, and return it with only the results that are now closed."""
        if machine not in core.state.machines:
            return hello
        step = partial(_apply_and_write, core, now, machine)
        # A fault in work that was due anyway comes here, and is blamed on no report.
        step(agent_reports.disconnect)
        for report in agent_reports.backlog_of(hello):
            self._hear(step, report)
        held = {result.order for result in hello.finished if self._faults[type(result), result.order] > 1}
        return replace(
            hello,
            finished=[result for result in hello.finished if result.order not in held],
            unfinished=[*hello.unfinished, *held],
            barrier_reports=(),
            error_reports=(),
        )

    def _hear(self, step: Callable[..., None], report: agent_reports.Repeated) -> None:
        key = type(report), report.order
        try:
            if not self._faults[key]:
                step(agent_reports.hear, report)
            elif isinstance(report, Result) and self._faults[key] == 1:
                step(agent_reports.fail, report)
            elif isinstance(report, Result):
                self._holds_results = True
                step(agent_reports.start_successor, report)
        except (StoreError, MemoryError):
            raise
        except Exception:
            self._faults[key] += 1
            fate = (
                "replaced by a server error" if isinstance(report, Result) and self._faults[key] == 1 else "set aside"
            )
            _log.error("The report %s of order %d cannot be handled, and is %s.", key[0].__name__, report.order, fate)
            raise


def _apply_and_write(core: Core, now: Instant, machine: str, operation: Callable[..., None], *more: object) -> None:
    core.apply(now, operation, machine, *more)
    # A record that cannot be stored shows only now.
    core.state.unit_of_work.flush()
