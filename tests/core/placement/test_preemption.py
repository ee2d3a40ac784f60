import pytest

from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.jobs import DisableOption, JobPatch
from batchyard.model.specs.pools import FillType, Resize
from batchyard.model.specs.tasks import Affinity, TaskSpec
from tests.core.yard import PREPARED, gang_of, manager
from tests.simulator.parts import output_file


def compete(yard, nodes=1, slots=1, **low):
    """Victims linger, so that a test sees who they are."""
    yard.kills_work = False
    yard.add_pool(nodes=nodes, slots=slots)
    yard.add_job("low", **{"allow_task_preemption": True, **low})
    yard.add_job(priority=5)


def test_the_youngest_task_makes_way_and_is_requeued_without_using_a_retry(yard):
    compete(yard, nodes=3)
    yard.add_tasks("a", "b", "c", job="low")
    yard.add_tasks("urgent")
    yard.restart()
    assert yard.dying == {"c"}
    yard.finish("c")
    assert (yard.busy, yard.task("c").requeue_count, yard.task("c").retry_count) == ({"a", "b", "urgent"}, 1, 0)


@pytest.mark.parametrize("low", [{"allow_task_preemption": False}, {"priority": 5}])
def test_it_takes_both_the_leave_of_the_victim_and_a_higher_priority(yard, low):
    compete(yard, **low)
    yard.add_tasks("a", job="low")
    yard.add_tasks("urgent")
    assert not yard.dying
    yard.do(job_operations.update_job, "low", JobPatch(allow_task_preemption=True, priority=4), UNCONDITIONAL)
    assert yard.dying == {"a"}


def test_the_lowest_priority_goes_first_on_whichever_node(yard):
    compete(yard, nodes=3)
    yard.add_job("lowest", priority=-5, allow_task_preemption=True)
    yard.add_tasks("a", job="low")
    yard.add_tasks("b", job="lowest")
    yard.add_tasks("c", job="low")
    yard.add_tasks("urgent")
    assert yard.dying == {"b"}


def test_a_small_task_is_spared_if_a_big_one_must_go_anyway(yard):
    compete(yard, slots=4)
    yard.add_tasks("big", job="low", required_slots=3)
    yard.add_tasks("small", job="low")
    yard.add_tasks("urgent", required_slots=3)
    assert yard.dying == {"big"}


def test_a_big_task_clears_one_node_and_nothing_slips_in_meanwhile(yard):
    compete(yard, nodes=2, slots=2)
    yard.add_tasks("a", "b", "c", "d", "e", job="low")
    yard.add_tasks("urgent", required_slots=2)
    assert yard.dying == {"b", "d"}
    yard.finish("d")
    assert yard.busy == {"a", "b", "c"}
    assert yard.why("e", job="low").code == "Reserved"
    yard.finish("b")
    assert yard.busy == {"a", "c", "urgent"}


def test_the_room_goes_back_at_once_if_the_claimant_is_deleted(yard):
    compete(yard, slots=2)
    yard.add_tasks("a", "b", job="low")
    yard.add_tasks("urgent", required_slots=2)
    yard.finish("b")
    yard.do(task_operations.delete_task, "job", "urgent", UNCONDITIONAL)
    assert yard.busy == {"a", "b"}


@pytest.mark.parametrize(("kind", "process"), [({}, "a"), ({"gang": gang_of(1)}, "a/0")])
def test_a_victim_does_not_take_back_its_room_while_an_upload_holds_the_rest(yard, kind, process):
    compete(yard, slots=2)
    yard.add_tasks("done", output_files=(output_file(),))
    yard.add_tasks("a", job="low", **kind)
    yard.finish("done")
    yard.add_tasks("urgent", required_slots=2)
    yard.kills_work = True
    yard.finish(process)
    assert not yard.busy
    yard.finish_uploads()
    assert (yard.busy, yard.task("a").requeue_count) == ({"urgent"}, 1)


def test_a_task_that_would_not_fit_anyway_displaces_nothing(yard):
    compete(yard, slots=2)
    yard.add_tasks("fixed")
    yard.add_tasks("a", job="low")
    yard.add_tasks("urgent", required_slots=2)
    assert not yard.dying


def test_no_more_go_than_max_parallel_tasks_lets_in(yard):
    compete(yard, slots=3)
    yard.add_job("capped", priority=5, max_parallel_tasks=2)
    yard.add_tasks("a", "b", "c", job="low")
    yard.add_tasks("x", "y", "z", job="capped")
    assert yard.dying == {"b", "c"}


def test_a_manager_goes_last(yard):
    compete(yard, nodes=2, job_manager_task=manager())
    yard.add_tasks("a", job="low")
    yard.add_tasks("urgent")
    assert yard.dying == {"a"}


def test_a_task_that_still_waits_for_preparation_makes_way_at_once(yard):
    compete(yard, **PREPARED)
    yard.add_tasks("a", job="low")
    yard.add_tasks("urgent")
    assert (yard.busy, yard.task("a").requeue_count) == ({"jobpreparation", "urgent"}, 0)


def test_one_gang_goes_whole_and_with_grace_and_its_room_serves_two_claimants(yard):
    compete(yard, nodes=2, slots=2)
    yard.add_tasks("old", "young", job="low", gang=gang_of(2))
    yard.do(task_operations.add_tasks, "job", [TaskSpec(id=name, command_line="work") for name in "xy"])
    assert yard.dying == {"young"}
    assert [process.has_grace for process in yard.agent.dying] == [True, True]
    yard.kills_work = True
    yard.settle()
    assert yard.busy == {"old", "x", "y"}


def test_a_gang_displaces_only_what_it_needs_and_starts_whole(yard):
    compete(yard, nodes=3)
    yard.add_tasks("a", "b", "c", job="low")
    yard.add_tasks("train", gang=gang_of(2))
    assert yard.dying == {"b", "c"}
    yard.finish("b")
    assert yard.busy == {"a", "c"}
    yard.finish("c")
    assert yard.busy == {"a", "train"}


def test_nothing_is_stopped_for_room_that_is_kept_for_a_higher_gang(yard):
    compete(yard, nodes=2)
    yard.add_job("top", priority=9)
    yard.add_tasks("fixed", job="top")
    yard.add_tasks("a", job="low")
    yard.add_tasks("train", job="top", gang=gang_of(2))
    yard.add_tasks("urgent")
    assert not yard.dying


def test_only_the_holders_of_gpus_go_for_gpus_and_do_not_take_them_back(yard):
    yard.fit_gpus(2)
    compete(yard, nodes=2, slots=3)
    yard.add_tasks("a", "b", job="low", gpus=1)
    yard.add_tasks("plain", job="low")
    yard.add_tasks("urgent", gpus=2)
    assert yard.dying == {"a", "b"}
    yard.finish("a")
    assert yard.busy == {"b", "plain"}
    yard.finish("b")
    assert yard.busy == {"plain", "urgent"}


def test_a_node_that_the_claimant_did_not_take_after_all_is_open_to_the_next_job(yard):
    compete(yard, nodes=0, slots=2)
    yard.add_tasks("a", job="low")
    yard.add_tasks("urgent", affinity_info=Affinity(affinity_id="node-000002"))
    yard.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=2), UNCONDITIONAL)
    assert yard.running == {"urgent": 2, "a": 1}


def test_a_victim_that_has_not_begun_leaves_only_once_the_free_room_is_taken(yard):
    yard.add_pool(nodes=2, slots=3, policy={"node_fill_type": FillType.PACK})
    yard.add_job("low", allow_task_preemption=True, **PREPARED)
    yard.add_tasks("x", "y", "z", job="low")
    yard.add_job(priority=5, job_manager_task=manager(run_exclusive=False))
    yard.do(job_operations.disable_job, "job", DisableOption.REQUEUE, UNCONDITIONAL)
    yard.add_tasks("a", "b", "c")
    yard.do(job_operations.enable_job, "job", UNCONDITIONAL)
    assert yard.running == {"jobpreparation": 1, "manager": 2, "a": 2, "b": 2, "c": 1}
