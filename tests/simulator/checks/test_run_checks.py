"""Each test breaks jobs of `run` or log shipping in one way, and expects the check for that fault to notice."""

import re
from contextlib import closing

import pytest
from msgspec.structs import replace

from batchyard.agent.files.spool import Spool
from batchyard.agent.files.spool_file import SpoolFile
from batchyard.core import activity
from batchyard.core.jobs import job_dependencies, job_lifecycle, notices
from batchyard.core.orders import commands
from batchyard.core.placement import backfill, placer, sizing
from batchyard.core.pools import machines
from batchyard.core.state.work import Job
from batchyard.core.tasks import eligibility, retention, task_lifecycle
from batchyard.model import status
from batchyard.model.protocol.messages import LogName
from batchyard.model.records import Need, Predecessor
from batchyard.model.specs.runs import After
from batchyard.model.times import after
from batchyard.store.logs import LogStore
from tests.core.runs import cancel, submit
from tests.core.yard import Yard
from tests.simulator.checks.test_checks import failures, nothing
from tests.simulator.simulation import has_runs

_end_try, _return_to_queue, _launch, _fill = (
    task_lifecycle.end_try,
    task_lifecycle.return_to_queue,
    commands._launch,
    placer.fill,
)
_discard_task, _discard_job, _turns = retention.discard_task, retention.discard_job, backfill._turns
_reconcile_unfinished, _strike, _request_of = (
    job_lifecycle._reconcile_unfinished,
    job_dependencies._strike_satisfied,
    sizing.request_of,
)
_add, _acknowledge = LogStore._add, SpoolFile.acknowledge


def always(*arguments):
    return True


def record_another_exit_code(state, task, outcome):
    _end_try(state, task, outcome)
    records = state.unit_of_work._changes.tries
    records[-1] = replace(records[-1], exit_code=99)


def number_every_log_one(job, task, number, part=""):
    return LogName(job, task, 1 if task else number, part)


def requeue_into_a_new_directory(state, job, task, *, counted):
    task.change_private(generation=task.private.generation + 1)
    _return_to_queue(state, job, task, counted=counted)


def count_the_time_of_a_held_job(state, job):
    if job.is_held and state.now >= after(job.record.created, job.spec.constraints.max_wall_clock_time):
        job_lifecycle.terminate(state, job, "MaxWallClockTimeExpiry")
    else:
        _reconcile_unfinished(state, job)


def wait_for_one_more(state, job):
    awaited = job.record.awaits
    _strike(state, job)
    if awaited != job.record.awaits:
        job.record.awaits += (Predecessor(key=0, job_id="nobody", condition=After.SUCCESS),)


def fill_during_a_pause(state, pool_name):
    paused, state.paused = state.paused, False
    _fill(state, pool_name)
    state.paused = paused


def oversubscribe_one_slot(state, pool, job, task):
    request = _request_of(state, pool, job, task)
    if request is task.gang or task.gang is None:
        return request
    return replace(request, needs=tuple(Need(need.count, 1, need.gpus) for need in request.needs))


def discard_the_job_with_a_task(state, task, *, logs):
    _discard_job(state, state.jobs_by_key[task.job])


def discard_the_next_directory_too(state, task, *, logs):
    generation = task.private.generation
    _discard_task(state, task, logs=logs)
    task.change_private(generation=generation)


def discard_only_logs(state, job):
    _discard_job(state, job)
    discards = state.unit_of_work._changes.discards
    discards[max(discards)] = replace(discards[max(discards)], has_directories=False)


def append_what_is_sent_again(store, job, log, chunk, base, size):
    return _add(store, job, log, replace(chunk, offset=size - base), base, size)


def keep_nothing(spool, log):
    if log.is_stored:
        spool._remove(log)


_FAULTS = {
    "tries have a gap": (task_lifecycle, "end_try", nothing),
    "a try's log is another's": (task_lifecycle, "end_try", record_another_exit_code),
    "two tries share a log": (commands, "LogName", number_every_log_one),
    "runs in the wrong place": (commands, "_launch", lambda *arguments: replace(_launch(*arguments), cwd="")),
    "runs as another user": (eligibility, "is_foreign", nothing),
    "loses its private directory": (task_lifecycle, "return_to_queue", requeue_into_a_new_directory),
    "true exit code|without its outputs": (task_lifecycle, "needs_collecting", nothing),
    "a job starts too early": (Job, "is_held", False),
    "a held job runs out of time": (job_lifecycle, "_reconcile_unfinished", count_the_time_of_a_held_job),
    "a held job has nodes": (job_dependencies, "_size_own_pool", nothing),
    "a job waits in vain": (job_dependencies, "tell_successors", nothing),
    "a job waits again": (job_dependencies, "_strike_satisfied", wait_for_one_more),
    "a job is let go before": (status, "did_everything", lambda job: not job.task_counts.failed),
    "a notice is missing": (notices, "reconcile", nothing),
    "a notice is never posted": (notices, "note_try", nothing),
    "would exit though a notice is owed": (activity, "is_idle", always),
    "would never exit": (activity, "is_idle", nothing),
    "launched during a pause": (placer, "fill", fill_during_a_pause),
    "does not follow the cores": (machines, "follow_cores", nothing),
    "no room is kept for the job whose turn": (backfill, "_choose_by_turn", nothing),
    "room is kept out of turn": (backfill, "_turns", lambda *arguments: reversed(list(_turns(*arguments)))),
    "oversubscribes part of a node": (sizing, "request_of", oversubscribe_one_slot),
    "discarded while it exists": (retention, "discard_task", discard_the_job_with_a_task),
    "discarded while it is in use": (retention, "discard_task", discard_the_next_directory_too),
    "discarded before its job": (retention, "discard_task", lambda *both, logs: _discard_task(*both, logs=True)),
    "logs leak:": (retention, "discard_job", nothing),
    "private directories leak": (retention, "discard_job", discard_only_logs),
    "a log line is doubled": (LogStore, "_add", append_what_is_sent_again),
    "a log line is lost": (SpoolFile, "acknowledge", lambda file, size: _acknowledge(file, size + 1)),
    "a log never arrives": (Spool, "_load", nothing),
    "shipping never comes to rest": (Spool, "acknowledge", nothing),
    "whole nowhere": (Spool, "_settle", keep_nothing),
    "logs leak in a spool": (Spool, "offer_kept", nothing),
    "discarded logs stay": (LogStore, "discard_some", always),
}


@pytest.mark.slow
@pytest.mark.parametrize("message", _FAULTS)
def test_a_fault_is_caught(monkeypatch, message):
    monkeypatch.setattr(*_FAULTS[message])
    assert any(re.search(message, str(failure)) for failure in failures(filter(has_runs, range(1, 300))))


def test_room_that_is_kept_for_a_cancelled_job_is_caught(monkeypatch):
    monkeypatch.setattr(backfill, "_still_waits", always)
    yard = Yard()
    submit(yard, "narrow")
    submit(yard, "wide", task={"required_slots": 2})
    # Its owner must still wait for something, or the reservation goes without being asked about.
    submit(yard, "later", task={"required_slots": 2})
    with closing(yard.store), pytest.raises(AssertionError, match="room is kept in vain"):
        cancel(yard, "wide")
