"""Holds tasks back until their parents are satisfied.

Tasks with equal dependencies share a gate, and a gate watches one parent at a time. So a range is never
expanded, and a finished task costs only the gates that it moves. What is satisfied stays in the store.
"""

import re

from batchyard.core.state import State, queues
from batchyard.core.state.indexes import IntervalSet
from batchyard.core.state.work import Gate, Job
from batchyard.model.records import TaskRecord
from batchyard.model.specs.tasks import Dependencies, TaskIdRange
from batchyard.model.store import Parent

_NUMBER = re.compile(r"-?0*[0-9]{1,10}")


def enqueue(state: State, job: Job, task: TaskRecord, dependencies: Dependencies | None) -> None:
    """Put an active task behind its gate, or among the ready ones."""
    gate = _closed_gate(state, job, dependencies) if dependencies else None
    task.blocked = gate is not None
    if gate is not None:
        gate.tasks[task.key] = task
    elif not task.skipped:
        queues.add_ready(job, task)


def dequeue(state: State, job: Job, task: TaskRecord) -> None:
    if task.skipped:
        task.skipped = False
        job.record.skipped_tasks -= 1
        state.save_and_mark(job)
        return
    if not task.blocked:
        queues.remove_ready(job, task)
        return
    gate = gate_of(state, job, task)
    del gate.tasks[task.key]
    task.blocked = False
    if not gate.tasks and gate.watching is not None:
        del job.gates[gate.dependencies], job.watchers[gate.watching][gate]
        if not job.watchers[gate.watching]:
            del job.watchers[gate.watching]


def gate_of(state: State, job: Job, task: TaskRecord) -> Gate:
    dependencies = state.unit_of_work.task_spec(task.key).depends_on
    assert dependencies is not None
    return job.gates[dependencies]


def satisfy(state: State, job: Job, task: TaskRecord) -> None:
    parents: list[Parent] = [task.id.lower()]
    if _NUMBER.fullmatch(task.id):
        parents.append(int(task.id))
    state.unit_of_work.save_satisfied(job.key, parents)
    for parent in parents:
        for gate in job.watchers.pop(parent, ()):
            if not _watch_next(state, job, gate):
                _open(state, job, gate)


def _closed_gate(state: State, job: Job, dependencies: Dependencies) -> Gate | None:
    if dependencies not in job.gates:
        gate = Gate(dependencies)
        if not _watch_next(state, job, gate):
            return None
        job.gates[dependencies] = gate
    return job.gates[dependencies]


def _watch_next(state: State, job: Job, gate: Gate) -> bool:
    """Move a gate on to the next parent that is missing, if there is one."""
    ids, ranges = gate.dependencies.task_ids, gate.dependencies.task_id_ranges
    just_satisfied, gate.watching = gate.watching, None
    while gate.passed < len(ids) + len(ranges):
        if gate.passed < len(ids):
            name = ids[gate.passed].lower()
            if name != just_satisfied and not state.unit_of_work.flush_if_satisfied().is_satisfied(job.key, name):
                gate.watching = name
        else:
            gate.watching = _first_missing(state, job, gate, ranges[gate.passed - len(ids)])
        if gate.watching is not None:
            job.watchers.setdefault(gate.watching, {})[gate] = None
            return True
        gate.passed += 1
        gate.number = just_satisfied = None
    return False


def _first_missing(state: State, job: Job, gate: Gate, span: TaskIdRange) -> Parent | None:
    store, start = state.unit_of_work.flush_if_satisfied(), span.start if gate.number is None else gate.number
    series = (span.prefix and span.prefix.lower(), span.digits)
    known, number = job.known_satisfied.get(series) or IntervalSet(), start
    missing: Parent | None = None
    while missing is None and (number := known.first_outside(number)) <= span.end:
        parent = number if span.prefix is None else span.name_of(number)
        if not store.is_satisfied(job.key, parent):
            missing = parent
        elif span.prefix is None and not known.has_any_from(number):
            number = store.first_unsatisfied(job.key, number)
        else:
            number += 1
    if number > start:
        known.add(start, number)
        job.known_satisfied[series] = known
    gate.number = number
    return missing


def _open(state: State, job: Job, gate: Gate) -> None:
    del job.gates[gate.dependencies]
    for task in gate.tasks.values():
        task.blocked = False
        state.unit_of_work.save(task)
        queues.add_ready(job, task)
