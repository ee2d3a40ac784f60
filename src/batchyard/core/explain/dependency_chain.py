"""Says what a blocked task waits for, by following its parents to the one that is the cause."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from batchyard.core.explain import remedies
from batchyard.core.explain.reasons import Reason
from batchyard.core.state import State
from batchyard.core.state.work import Gate, Job
from batchyard.core.tasks import dependencies
from batchyard.model.records import TaskRecord, TaskState
from batchyard.model.specs.tasks import Dependencies, TaskIdRange
from batchyard.model.store import Parent

_NAMED_IN_CYCLE = 8
_NUMBER = re.compile(r"-?0*[0-9]{1,10}")


class DependencyChain:
    def __init__(
        self, state: State, job: Job, failed: list[TaskRecord], why_unblocked: Callable[[TaskRecord], Reason]
    ) -> None:
        """`failed` is a sample of the job's failed tasks."""
        self._state = state
        self._job = job
        self._failed = [parent for task in failed for parent in names_of(task) if self._has_failed_for_good(parent)]
        self._why_unblocked = why_unblocked

    def why_blocked(self, task: TaskRecord, longest: int, job_is_stuck: Callable[[], bool]) -> Reason:
        chain: dict[str, None] = {}
        while task.blocked and len(chain) < longest:
            awaited = self._awaited(dependencies.gate_of(self._state, self._job, task))
            parent = self._find(awaited)
            if parent is None:
                return _missing(chain | {str(awaited): None}, awaited, task)
            if parent.id in chain:
                return _cycle(list(chain), parent.id)
            chain[parent.id] = None
            task = parent
        opening = _waits_for(chain)
        ask = f"{remedies.command('why', self._job.spec.id, task.id)} says what {task.id} is doing."
        if task.failure is not None:
            message = f"{opening}, which failed. {task.failure.message}"
            remedy = remedies.mend_failure(self._state, self._job, task)
            return Reason("ParentFailed", message, True, task.stderr_tail, remedy)
        if task.state is TaskState.COMPLETED:
            remedy = f"Submit {task.id} again with dependencyAction: satisfy in its exitConditions."
            return Reason("ParentBlocks", f"{opening}, whose exit conditions block it.", True, remedy=remedy)
        if task.blocked and job_is_stuck():
            return Reason("ParentStuck", f"{opening}, which cannot run.", True, remedy=ask)
        if not task.blocked and (cause := self._why_unblocked(task)).stuck:
            return replace(cause, code="ParentStuck", message=f"{opening}, which cannot run. {cause.message}")
        return Reason("WaitingForParent", f"{opening}, which has not finished.", remedy=ask)

    def _awaited(self, gate: Gate) -> Parent:
        """A gate watches only its first missing parent, but a later one that has failed decides the matter."""
        for parent in self._failed:
            if _includes(gate.dependencies, parent):
                return parent
        assert gate.watching is not None
        return gate.watching

    def _has_failed_for_good(self, parent: Parent) -> bool:
        if self._state.unit_of_work.flush_if_satisfied().is_satisfied(self._job.key, parent):
            return False
        best = self._find(parent)
        return best is not None and best.failure is not None

    def _find(self, parent: Parent) -> TaskRecord | None:
        ids = [parent] if isinstance(parent, str) else self._spellings(parent)
        found = (task for task_id in ids if (task := self._state.find_task(self._job, task_id)))
        # Any spelling of a number may satisfy it, so the one with the best prospects is the one that is waited for.
        return min(found, key=lambda task: (task.state is TaskState.COMPLETED, task.blocked), default=None)

    def _spellings(self, number: int) -> list[str]:
        """Those that the job has, shortest first."""
        padded = [f"{number:0{width}d}" for width in range(len(str(number)), 65)]
        return sorted(self._state.unit_of_work.flush().taken_ids(self._job.key, padded), key=len)


def names_of(task: TaskRecord) -> list[Parent]:
    """The ways in which a dependency can mean this task."""
    return [task.id.lower(), int(task.id)] if _NUMBER.fullmatch(task.id) else [task.id.lower()]


def _includes(wanted: Dependencies, parent: Parent) -> bool:
    is_named = isinstance(parent, str) and any(task_id.lower() == parent for task_id in wanted.task_ids)
    return is_named or any(_spans(span, parent) for span in wanted.task_id_ranges)


def _spans(span: TaskIdRange, parent: Parent) -> bool:
    if isinstance(parent, int) or span.prefix is None:
        return isinstance(parent, int) and span.prefix is None and span.start <= parent <= span.end
    digits = parent[len(span.prefix) :]
    if not _NUMBER.fullmatch(digits):
        return False
    return span.start <= int(digits) <= span.end and span.name_of(int(digits)) == parent


def _missing(chain: dict[str, None], awaited: Parent, child: TaskRecord) -> Reason:
    remedy = (
        f"Add a task with the id {awaited} (Batch's Add Task), or correct dependsOn of {child.id} and submit it again."
    )
    return Reason("ParentMissing", f"{_waits_for(chain)}, which has not been added to the job.", True, remedy=remedy)


def _cycle(chain: list[str], start: str) -> Reason:
    ring = chain[chain.index(start) :]
    shown = ring if len(ring) <= _NAMED_IN_CYCLE else [*ring[: _NAMED_IN_CYCLE - 1], "...", ring[-1]]
    message = f"The task waits for {start}, which waits for itself: {' -> '.join([*shown, start])}."
    remedy = f"Break the cycle: take {start} out of dependsOn of {ring[-1]}, and submit it again."
    return Reason("DependencyCycle", message, True, remedy=remedy)


def _waits_for(chain: dict[str, None]) -> str:
    first, *others = chain
    return f"The task waits for {first}" + (f", and through it for {others[-1]}" if others else "")
