"""For each cause of a wait: whether it is "not yet" or "never", and that the remedy names what really helps."""

import re
import shlex

import pytest

from batchyard.core.explain import explain, remedies
from batchyard.core.jobs import job_operations, job_retry
from batchyard.core.pools import node_operations, pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import NodeIntent
from batchyard.model.replies.explanations import Outlook
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.gangs import Role
from batchyard.model.specs.jobs import DisableOption, JobRetry
from batchyard.model.specs.pools import DrainOption, JobOrder, Resize, StartTask
from batchyard.model.specs.tasks import Dependencies, TaskIdRange
from batchyard.model.times import DAY
from tests.core.told import told
from tests.core.yard import PREPARED, after, gang_of, limited


def arguments_of(name, why):
    return shlex.split(re.search(rf"`batchyard {name} ([^`]*)`", why.remedy)[1])


def resize_as_told(yard, why):
    pool_id, count = arguments_of("resize", why)
    yard.do(pool_operations.resize_pool, pool_id, Resize(target_dedicated_nodes=int(count)), UNCONDITIONAL)
    return int(count)


def test_busy_slots_are_not_yet_and_the_resize_helps(yard):
    yard.add_pool(nodes=2)
    yard.add_job()
    yard.add_tasks("a", "b", "task")
    assert resize_as_told(yard, told(yard, "WaitingForSlots", Outlook.NOT_YET)) == 3
    assert told(yard, "Running", Outlook.UNDER_WAY).remedy == ""


def test_too_many_slots_are_never_and_both_keys_are_named(yard):
    yard.add_pool(slots=4)
    yard.add_job()
    yard.add_tasks("task", required_slots=8)
    remedy = told(yard, "NeverFits", Outlook.NEVER).remedy
    assert "requiredSlots of at most 4" in remedy
    assert "taskSlotsPerNode of at least 8" in remedy


@pytest.mark.parametrize(("nodes_now", "code"), [(0, "PoolEmpty"), (1, "NeverFits")])
def test_the_resize_for_a_small_pool_is_just_enough(yard, nodes_now, code):
    yard.add_pool(nodes=nodes_now, slots=4)
    yard.add_job()
    yard.add_tasks("task", gang=gang_of(3, Role(name="big", num_tasks=3, required_slots=3)))
    assert resize_as_told(yard, told(yard, code, Outlook.NEVER)) == 3
    assert yard.busy == {"task"}


def test_a_pool_that_autoscales_is_not_told_to_resize(yard):
    yard.add_pool(nodes=0, enable_auto_scale=True, auto_scale_formula="$TargetDedicatedNodes = 1")
    yard.add_job()
    yard.add_tasks("first", "task")
    assert told(yard, "WaitingForSlots", Outlook.NOT_YET).remedy == remedies.CHANGE_FORMULA


def test_gpus_in_use_are_not_yet_and_too_many_are_never(yard):
    yard.fit_gpus(3)
    yard.add_job()
    yard.add_tasks("huge", gpus=3)
    yard.fit_gpus(2)
    yard.add_pool(slots=4)
    yard.add_job("holder")
    yard.add_tasks("train", job="holder", gpus=2)
    yard.add_tasks("task", gpus=1)
    assert arguments_of("cancel", told(yard, "WaitingForGpus", Outlook.NOT_YET)) == ["holder"]
    assert "`--gpus 3`" in told(yard, "NeverFits", Outlook.NEVER, "huge").remedy


def test_a_missing_pool_is_never(yard):
    yard.add_job(pool_id="Absent")
    yard.add_tasks("task")
    assert "pool: {id: Absent}" in told(yard, "PoolMissing", Outlook.NEVER).remedy


def test_a_failed_parent_gets_its_verdict_and_the_retry_helps(yard):
    yard.add_pool()
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("root")
    yard.add_tasks("task", depends_on=after("root"))
    assert arguments_of("why", told(yard, "WaitingForParent", Outlook.NOT_YET)) == ["job", "root"]
    yard.finish("root", exit_code=3)
    verdict = told(yard, "FailureExitCode", Outlook.FAILED, "root")
    assert ("code 3" in verdict.message, arguments_of("logs", verdict)) == (True, ["job", "root"])
    job_id, task_id = arguments_of("retry", told(yard, "ParentFailed", Outlook.NEVER))
    yard.do(job_retry.retry_tasks, job_id, JobRetry(task_ids=(task_id,)))
    yard.finish("root")
    assert yard.busy == {"task"}


def test_a_task_that_ran_out_of_time_is_told_that_a_retry_gets_no_more(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("task", constraints=TaskConstraints(max_wall_clock_time="PT1M"))
    yard.wait(DAY)
    why = told(yard, "TaskEnded", Outlook.FAILED)
    assert ("time limit" in why.message, "same limit" in why.remedy, "--timeout" in why.remedy) == (True, True, True)


def test_output_is_offered_after_its_node_has_gone_but_not_after_its_retention(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("task")
    yard.finish("task", exit_code=3)
    assert "batchyard logs" in told(yard, "FailureExitCode", Outlook.FAILED).remedy
    yard.do(pool_operations.delete_pool, "pool", UNCONDITIONAL)
    assert "batchyard logs" in told(yard, "FailureExitCode", Outlook.FAILED).remedy
    yard.wait(8 * DAY)
    assert "batchyard logs" not in told(yard, "FailureExitCode", Outlook.FAILED).remedy


@pytest.mark.parametrize(
    ("parents", "depends_on"),
    [
        (("a", "B"), after("a", "b")),
        (("1", "02"), after((1, 2))),
        (("fit-01", "fit-02"), Dependencies(task_id_ranges=(TaskIdRange(prefix="fit-", start=1, end=2, digits=2),))),
    ],
)
def test_a_failed_parent_is_never_even_while_an_earlier_one_still_runs(yard, parents, depends_on):
    yard.add_pool(slots=4)
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks(*parents, "3", "fit-2")
    yard.add_tasks("task", depends_on=depends_on)
    yard.finish("3", exit_code=1)
    yard.finish("fit-2", exit_code=1)
    told(yard, "WaitingForParent", Outlook.NOT_YET)
    yard.finish(parents[1], exit_code=1)
    assert arguments_of("retry", told(yard, "ParentFailed", Outlook.NEVER)) == ["job", parents[1]]


def test_an_unknown_parent_and_the_task_that_names_it_are_given(yard):
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("middle", depends_on=after("typo"))
    yard.add_tasks("task", depends_on=after("middle"))
    remedy = told(yard, "ParentMissing", Outlook.NEVER).remedy
    assert "id typo" in remedy
    assert "dependsOn of middle" in remedy


def test_a_cycle_is_spelled_out(yard):
    yard.add_job(uses_task_dependencies=True)
    for child, parent in (("task", "a"), ("a", "b"), ("b", "c"), ("c", "a")):
        yard.add_tasks(child, depends_on=after(parent))
    why = told(yard, "DependencyCycle", Outlook.NEVER)
    assert "a -> b -> c -> a" in why.message
    assert "take a out of dependsOn of c" in why.remedy


def test_failed_preparation_is_never_and_the_reimage_helps(yard):
    yard.add_pool()
    yard.add_job(**PREPARED)
    yard.add_tasks("task")
    yard.finish("jobpreparation", exit_code=1)
    assert "Reimage Node on node-000001" in told(yard, "PreparationFailed", Outlook.NEVER).remedy
    yard.do(node_operations.restart_node, "pool", "node-000001", NodeIntent.REIMAGE, DrainOption.REQUEUE)
    assert yard.busy == {"jobpreparation"}


def test_a_start_task_is_not_yet_while_it_runs_and_never_once_it_fails(yard):
    yard.add_pool(start_task=StartTask(command_line="start"))
    yard.add_job()
    yard.add_tasks("task")
    why = told(yard, "WaitingForSlots", Outlook.NOT_YET)
    assert ("start task is running" in why.message, arguments_of("nodes", why)) == (True, ["pool"])
    yard.finish("startup", exit_code=1)
    assert "Reboot Node on node-000001" in told(yard, "StartTaskFailed", Outlook.NEVER).remedy


def test_a_reservation_is_not_yet_and_both_ways_past_it_are_given(yard):
    yard.add_pool(nodes=2)
    yard.add_job("training")
    yard.add_tasks("blocker", job="training", constraints=limited("PT10M"))
    yard.add_tasks("train", job="training", gang=gang_of(2))
    yard.add_job()
    yard.add_tasks("task")
    why = told(yard, "Reserved", Outlook.NOT_YET)
    assert ("maxWallClockTime" in why.remedy, arguments_of("cancel", why)) == (True, ["training"])
    resize_as_told(yard, told(yard, "Reserving", Outlook.NOT_YET, "train", "training"))
    assert "train" in yard.busy


@pytest.mark.parametrize(
    ("policy", "rival", "slots", "words"),
    [
        (
            {},
            {"priority": 5},
            1,
            "Job rival is ahead in pool pool, and gets the room that comes free: its priority is 5",
        ),
        ({"job_default_order": JobOrder.CREATION_TIME}, {}, 1, "it is older"),
        ({}, {}, 1, None),
        ({}, {"priority": -1}, 1, None),
        ({}, {"priority": 5}, 2, None),
    ],
)
def test_a_job_is_named_as_ahead_only_if_it_is_sure_to_be_served_first(yard, policy, rival, slots, words):
    yard.add_pool(policy=policy)
    yard.add_job("rival", **rival)
    yard.add_tasks("first", job="rival")
    yard.add_tasks("second", job="rival", required_slots=slots)
    yard.add_job()
    yard.add_tasks("task")
    why = told(yard, "BehindOtherJob" if words else "WaitingForSlots", Outlook.NOT_YET)
    if words:
        assert words in why.message
        assert f"priority of job job to {rival.get('priority', 0) + 1}" in why.remedy


def test_a_drained_node_is_never_and_the_command_that_undoes_it_is_given(yard):
    yard.add_pool()
    yard.do(node_operations.disable_scheduling, "pool", "node-000001", DrainOption.REQUEUE)
    yard.add_job()
    yard.add_tasks("task")
    assert arguments_of("drain", told(yard, "SchedulingDisabled", Outlook.NEVER)) == ["pool", "node-000001", "--undo"]


def test_a_disabled_job_is_never_also_for_its_blocked_tasks(yard):
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("task")
    yard.add_tasks("child", depends_on=after("task"))
    yard.do(job_operations.disable_job, "job", DisableOption.REQUEUE, UNCONDITIONAL)
    assert "Enable Job" in told(yard, "JobDisabled", Outlook.NEVER).remedy
    assert "Enable Job" in told(yard, "ParentStuck", Outlook.NEVER, "child").remedy


def test_an_id_that_looks_like_an_option_stays_an_argument():
    assert remedies.command("retry", "nightly:job-1", "-f") == "`batchyard retry -- nightly:job-1 -f`"


def test_tasks_that_share_a_reason_are_counted(yard):
    yard.add_pool()
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("a", "b", "c", "d")
    yard.add_tasks("e", "f", depends_on=after("a"))
    waiting = yard.do(explain.explain_job, "job").waiting
    assert [(why.task_id, why.count) for why in waiting] == [("b", 3), ("e", 2)]


def test_explaining_a_job_reads_no_more_for_a_longer_chain_and_still_finds_the_cause(yard, monkeypatch):
    yard.add_pool()
    state, reads = yard.core.state, []
    find = state.find_task
    for job, length in (("short", 50), ("long", 150)):
        yard.add_job(job, uses_task_dependencies=True)
        for number in range(length, 0, -1):
            yard.add_tasks(f"t{number}", job=job, depends_on=after(f"t{number - 1}"))
        yard.add_tasks("t0", job=job)
        yard.finish("t0", exit_code=1)
    monkeypatch.setattr(state, "find_task", lambda job, task_id: reads.append(job.spec.id) or find(job, task_id))
    for job in ("short", "long"):
        waiting = yard.do(explain.explain_job, job).waiting
        assert (waiting[0].code, {why.outlook for why in waiting}) == ("ParentFailed", {Outlook.NEVER})
    assert reads.count("short") == reads.count("long") > 0


def test_explaining_a_task_reads_no_more_for_a_longer_chain_of_ranges(yard, monkeypatch):
    monkeypatch.setattr(explain, "_LONGEST_CHAIN", 10)
    yard.add_pool()
    yard.add_job(uses_task_dependencies=True)
    yard.add_tasks("000")
    for number in range(1, 41):
        yard.add_tasks(f"{number:03d}", depends_on=after((number - 1, number - 1)))
    store, queries = yard.core.state.unit_of_work.flush(), []
    query = store._query
    monkeypatch.setattr(store, "_query", lambda *arguments: queries.append(arguments) or query(*arguments))
    counts = []
    for last in (20, 40):
        queries.clear()
        why = explain.explain_task(yard.core.state, "job", f"{last:03d}")
        assert f"through it for {last - 10:03d}, which has not finished" in why.message
        assert arguments_of("why", why) == ["job", f"{last - 10:03d}"]
        counts.append(len(queries))
    assert 10 <= counts[0] == counts[1] <= 3 * 10 + 2
