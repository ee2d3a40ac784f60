"""Warns of a gang that succeeded though its members never met. It does not fail, as they may have met elsewhere."""

from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.model.records import OrderRecord, StopReason
from batchyard.training.meeting import never_met

_MOST_WARNINGS = 3


def note_never_met(state: State, sweep: OrderRecord) -> None:
    gang = state.gangs.get(sweep.task)
    if gang is None or gang.stop is StopReason.ABANDONED:
        return
    attempt = Attempt.of(state, sweep.task)
    job = attempt.job
    if attempt.record.succeeded and attempt.spec.gang is not None:
        warnings = dict.fromkeys((*job.record.warnings, never_met(attempt.task.id, attempt.spec.gang.framework)))
        job.record.warnings = tuple(warnings)[:_MOST_WARNINGS]
        state.save_and_mark(job)
