"""Each test breaks the core in one way, and expects the check for that fault to notice."""

import re
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from batchyard.core import agent_reports
from batchyard.core.gangs import gang_lifecycle, members, root_cause, stalls
from batchyard.core.jobs import job_lifecycle, job_operations, schedules
from batchyard.core.orders import environments, orders, outcomes
from batchyard.core.orders.outcomes import Outcome
from batchyard.core.placement import backfill, binpack, placer, preemption
from batchyard.core.pools import auto_pools, node_operations
from batchyard.core.state import queues
from batchyard.core.state.compute import Machine, Node
from batchyard.core.state.work import Job
from batchyard.core.tasks import dependencies, preparation, retention, task_lifecycle, tries
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import OrderKind
from batchyard.model.specs.gangs import MultiInstanceSettings
from batchyard.model.specs.jobs import DisableOption
from batchyard.model.specs.pools import DrainOption
from batchyard.model.times import HOUR
from tests.core.yard import Yard, gang_of, limited
from tests.simulator.agent import PEER_LOST
from tests.simulator.simulation import is_rich, simulate

_count, _stop, _end_release = task_lifecycle._count, task_lifecycle.stop, preparation._end_release
_fit, _renew, _blame, _order_on_each_node = (
    binpack.fit,
    gang_lifecycle._renew,
    root_cause.blame,
    members.order_on_each_node,
)
_has_succeeded, _wind_down, _allocate = (
    root_cause._has_succeeded,
    gang_lifecycle._wind_down,
    gang_lifecycle.allocate,
)
_run, _terminate, _note = schedules._run, job_lifecycle.terminate, queues._note


def nothing(*arguments):
    pass


def count_only_up(job, task, sign):
    _count(job, task, max(sign, 0))


def finish_with_success(state, order, report):
    tries.finish(state, order, replace(report, exit_code=0) if report.exit_code == 2 else report)


def launch_unprepared(state, job, node, order):
    task_lifecycle.launch(state, job, order)


def touch_then_refuse(state, job_id, when):
    job = state.job(job_id)
    job.record.modified += 1
    state.save_and_mark(job)
    state.pool("no such pool")


def skip_release(state, job_node, node):
    _end_release(state, job_node)


def release_again(state, job_node):
    if job_node.record.release is not None and job_node.record.release.exit_code is not None:
        return
    _end_release(state, job_node)


def allocate_all_but_the_last(state, job, task, nodes, slots):
    _allocate(state, job, task, nodes, slots)
    if len(nodes) > 1:
        orders.close(state, list(state.gangs[task.key].allocations.values())[-1])


def always_spread(gang, room, preference=None):
    return _fit(gang, room, binpack.spread)


def repeat_the_number(state, task, *, retry, **more):
    task.gang.attempt -= retry
    return _renew(state, task, retry=retry, **more)


def never_sweep(attempt, kind):
    if kind is OrderKind.SWEEP:
        attempt.state.mark_dirty(attempt.gang)
    else:
        _order_on_each_node(attempt, kind)


def give_one_port_to_all(state, order, report):
    members.finish_ports(state, order, replace(report, ports=report.ports[:1] * len(report.ports)))


def succeed_with_the_first(attempt):
    run = attempt.members[0].execution
    return _has_succeeded(attempt) or (attempt.spec.gang is not None and run is not None and run.exit_code == 0)


def succeed_when_all_have_saved(attempt, stop):
    if attempt.is_preempted and all(member.execution and member.execution.exit_code == 0 for member in attempt.members):
        attempt.record.succeeded = True
        attempt.save()
    _wind_down(attempt, stop)


def blame_the_first_rank(attempt, rank, *arguments):
    _blame(attempt, 0, *arguments)


def overstate_silence(state, order, report):
    stalls.finish_probe(state, order, replace(report, end_time=report.end_time + HOUR))


def skip_a_number(state, schedule, due):
    schedule.record.jobs_made += 1
    _run(state, schedule, due)


def let_go_early(state, job, reason):
    auto_pools.release(state, job.record, None)
    _terminate(state, job, reason)


def count_every_job_as_preemptible(state, index, job, *, belongs):
    _note(state, index, job, belongs=belongs or (index is state.preemptible and bool(job.placed)))


def on_finish(kind, handler):
    return agent_reports, "_ON_FINISH", agent_reports._ON_FINISH | {kind: handler}


_FAULTS = {
    "released twice": (preparation, "_end_release", release_again),
    "a slot is oversold": (Node, "free_slots", property(lambda node: 9 - node.record.used_slots)),
    "counts differ": (task_lifecycle, "_count", count_only_up),
    "before its node's preparation": (preparation, "launch_when_prepared", launch_unprepared),
    "runs before its parents|mistaken about its parents": (dependencies, "_closed_gate", nothing),
    "true exit code": on_finish(OrderKind.TASK, finish_with_success),
    "exceeds maxParallelTasks": (queues, "is_at_parallel_limit", nothing),
    "a slot idles": (placer, "fill", nothing),
    "on the wrong node": (queues, "packs", nothing),
    "a refused operation changed something": (job_operations, "enable_job", touch_then_refuse),
    "never released": (preparation, "_release", skip_release),
    "directories leak": (retention, "retain", nothing),
    "left in transit": (job_lifecycle, "_wind_up", nothing),
    "placed in part": (gang_lifecycle, "allocate", allocate_all_but_the_last),
    "ALLOCATION.* on the wrong node": (binpack, "fit", always_spread),
    "a member starts before preparation": (gang_lifecycle, "_await_preparation", gang_lifecycle._begin),
    "number does not grow": (gang_lifecycle, "_renew", repeat_the_number),
    "leaves something behind": (members, "order_on_each_node", never_sweep),
    "exceeds its retries": (gang_lifecycle, "outcomes", SimpleNamespace(has_retry_left=lambda used, limit: used < 3)),
    "a port is shared": on_finish(OrderKind.PORTS, give_one_port_to_all),
    "a GPU is oversold": (Machine, "free_gpus", property(lambda machine: list(machine.record.gpus))),
    "sees the wrong GPUs": (environments, "_show_gpus", nothing),
    "succeeds though a member has not": (root_cause, "_has_succeeded", succeed_with_the_first),
    "names a member that did not fail": (root_cause, "blame", blame_the_first_rank),
    "names a secondary failure too soon": (root_cause, "CAUSE_WAIT", 0),
    "a stall is made up": on_finish(OrderKind.PROBE, overstate_silence),
    "no room is kept": (backfill, "_choose", nothing),
    "no right to the room": (backfill, "_binds", nothing),
}
# Only the seeds with a rich client can show these.
_RICH_FAULTS = {
    "too many unfinished jobs": (schedules, "_current_job", nothing),
    "misnumbered": (schedules, "_run", skip_a_number),
    "an auto pool outlives its owner": (auto_pools, "release", nothing),
    "an auto pool ends before": (job_lifecycle, "terminate", let_go_early),
    "goes before its job manager": (Job, "waiting_manager", None),
    "exclusive manager is not alone": (queues, "resources_on", lambda pool, job, task: task.resources),
    "is not preempted": (preemption, "reconcile", nothing),
    "without its job's leave": (queues, "_note", count_every_job_as_preemptible),
    "succeeds without its outputs|true exit code": (Outcome, "after_upload", lambda outcome, *result: outcome),
    "disk is misjudged": (agent_reports, "_note_disk", nothing),
    "usage is miscounted": (task_lifecycle, "count_usage", nothing),
}


def failures(seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except AssertionError as failure:
            yield failure


@pytest.mark.slow
@pytest.mark.parametrize("message", _FAULTS | _RICH_FAULTS)
def test_a_broken_core_is_caught(monkeypatch, message):
    monkeypatch.setattr(*(_FAULTS | _RICH_FAULTS)[message])
    seeds = [seed for seed in range(1, 171) if is_rich(seed) == (message in _RICH_FAULTS)]
    # One fault can break several rules, so in some seeds another check objects first.
    failure = next((failure for failure in failures(seeds) if re.search(message, str(failure))), None)
    assert failure is not None
    assert "python -m tests.simulator" in failure.__notes__[0]


def test_a_requeue_that_does_not_wait_for_the_process_is_caught(monkeypatch):
    def stop_without_waiting(state, order, reason):
        _stop(state, order, reason)
        agent_reports._finish(state, order, outcomes.cut_short(order, state.now))

    monkeypatch.setattr(task_lifecycle, "stop", stop_without_waiting)
    yard = Yard()
    yard.add_pool(nodes=2)
    yard.add_job()
    yard.add_tasks("task")
    with closing(yard.store), pytest.raises(AssertionError, match="two runs of a task overlap"):
        yard.do(node_operations.disable_scheduling, "pool", "node-000001", DrainOption.REQUEUE)


def test_a_success_after_a_preemption_notice_is_caught(monkeypatch):
    monkeypatch.setattr(gang_lifecycle, "_wind_down", succeed_when_all_have_saved)
    yard = Yard()
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("train", gang=gang_of(1))
    with closing(yard.store), pytest.raises(AssertionError, match="after a preemption notice"):
        obey_the_notice_before_the_signal(yard)


def obey_the_notice_before_the_signal(yard):
    yard.apply(job_operations.disable_job, "job", DisableOption.REQUEUE, UNCONDITIONAL)
    yard.finish("train/0")


def test_a_retry_beside_what_the_last_attempt_left_running_is_caught(monkeypatch):
    monkeypatch.setattr(members, "order_on_each_node", never_sweep)
    yard = Yard()
    yard.add_pool()
    yard.add_job()
    settings = MultiInstanceSettings(coordination_command_line="serve")
    yard.add_tasks("mpi", multi_instance_settings=settings, constraints=limited("PT1H", retries=1))
    yard.finish("mpi/0", linger=True)
    with closing(yard.store), pytest.raises(AssertionError, match="two attempts overlap"):
        yard.finish("mpi/0", 1)


def test_a_verdict_that_names_a_secondary_failure_though_the_cause_is_known_is_caught(monkeypatch):
    monkeypatch.setattr(root_cause, "_peer_loss", lambda attempt, rank: root_cause.PeerLoss.SURE)
    yard = Yard()
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("train", gang=gang_of(2))
    yard.finish("train/0", 1, stderr=PEER_LOST)
    with closing(yard.store), pytest.raises(AssertionError, match="names a secondary failure:"):
        yard.finish("train/1", 1, stderr="ValueError: the loss is NaN")
