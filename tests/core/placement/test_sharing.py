"""Tasks that share a machine's memory and GPUs."""

import pytest

from batchyard.core.account import users
from batchyard.model.errors import BatchError
from batchyard.model.records import OUT_OF_MEMORY
from batchyard.model.replies.explanations import Outlook
from batchyard.model.sizes import GIB
from batchyard.model.specs.gangs import Role
from batchyard.model.specs.users import UserPatch
from batchyard.model.times import SECOND
from tests.core.runs import change_machine
from tests.core.told import told
from tests.core.yard import gang_of, limited


@pytest.fixture
def yard(yard):
    change_machine(yard, memory=8 * GIB, gpus=("0", "1"))
    yard.add_pool(nodes=2, slots=4)
    yard.add_job()
    return yard


def devices(yard):
    launches = {name: yard.process(name).launch for name in yard.running}
    return {name: each.environment["CUDA_VISIBLE_DEVICES"] for name, each in launches.items() if each.arguments}


def limit(yard, name="task"):
    return yard.process(name).launch.resources.memory / GIB


def test_memory_is_counted_across_nodes_pools_and_a_restart(yard):
    yard.add_pool(pool_id="other")
    yard.add_job("far", "other")
    yard.add_tasks("a", "b", memory="3G")
    yard.restart()
    yard.add_tasks("task", job="far", memory="3G")
    yard.add_tasks("free")
    assert yard.busy == {"a", "b", "free"}
    why = told(yard, "WaitingForMemory", Outlook.NOT_YET, job="far")
    assert "needs 3.0 GiB of memory, with 2.0 GiB free. Job job holds 6.0 GiB of memory." in why.message
    assert "batchyard cancel job" in why.remedy
    yard.finish("a")
    assert limit(yard) == 3


def test_only_a_task_that_ends_in_time_uses_the_memory_that_is_kept(yard):
    yard.add_tasks("running", memory="4G", constraints=limited("PT1H"))
    yard.add_tasks("large", memory="8G")
    yard.add_tasks("task", memory="1G")
    yard.add_tasks("brief", memory="1G", constraints=limited("PT1M"))
    assert yard.busy == {"running", "brief"}
    assert "kept for the task large" in told(yard, "Reserved", Outlook.NOT_YET).message


def test_jobs_still_take_turns_while_only_slots_are_short(yard):
    yard.add_tasks(*(f"t{number}" for number in range(12)), memory="100M")
    yard.add_job("later")
    yard.add_tasks("task", job="later", memory="100M")
    yard.finish("t0")
    assert "task" in yard.busy


def test_shares_go_to_the_tightest_gap_so_that_whole_gpus_stay_free(yard):
    yard.add_tasks("a", gpus=0.5)
    yard.add_tasks("b", gpus=0.7)
    yard.restart()
    yard.add_tasks("c", gpus=0.3)
    yard.add_tasks("task", gpus=0.6)
    assert devices(yard) == {"a": "0", "b": "1", "c": "1"}
    why = told(yard, "WaitingForGpus", Outlook.NOT_YET)
    assert "needs 0.6 of a GPU, with 0 whole GPUs free, and at most 0.5 of a shared one" in why.message


def test_the_members_of_a_gang_share_a_gpu_beside_one_that_has_its_own(yard):
    yard.add_tasks("train", gang=gang_of(2, Role(name="learner", num_tasks=1, gpus=1)), gpus=0.5)
    assert devices(yard) == {"train/0": "0", "train/1": "0", "train/2": "1"}


def test_only_the_shares_of_one_gpu_make_way_for_a_whole_one(yard):
    yard.add_job("low", priority=-1, allow_task_preemption=True)
    yard.add_tasks("a", "b", "c", "d", job="low", gpus=0.5)
    yard.add_tasks("task", gpus=1)
    assert devices(yard) == {"a": "0", "b": "0", "task": "1"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory": "9G-64G"}, "The task needs 9.0 GiB of memory, but no machine has more than 8.0 GiB."),
        ({"memory": "8193M"}, "The task needs 8193 MiB of memory, but no machine has more than 8192 MiB."),
        ({"gpus": 3}, "The task needs 3 GPUs, but no machine has more than 2."),
        ({"gang": gang_of(3), "memory": "3G"}, "needs 9.0 GiB of memory at once, but the machine has only 8.0 GiB."),
        ({"gang": gang_of(3), "gpus": 0.6}, "3 members with 0.6 of a GPU each, but the machine has room for only 2."),
    ],
)
def test_what_could_never_fit_is_refused_with_both_numbers(yard, settings, words):
    with pytest.raises(BatchError) as caught:
        yard.add_tasks("task", **settings)
    assert (caught.value.code, yard.view.tasks) == ("NeverFits", {})
    assert words in caught.value.message


def test_nothing_is_refused_before_the_machine_has_said_what_it_has(yard):
    yard.restart_server()
    yard.add_tasks("task", memory="16G")
    yard.reconnect()
    assert "more than 8.0 GiB" in told(yard, "NeverFits", Outlook.NEVER).message
    change_machine(yard, memory=16 * GIB)
    assert limit(yard) == 16


@pytest.mark.parametrize(("memory", "limits"), [("1G-5G", [1, 2, 4, 5]), ("3G-64G", [3, 6, 8]), ("2G", [2])])
def test_a_range_doubles_up_to_its_top_or_the_machine_and_only_then_uses_a_retry(yard, memory, limits):
    yard.add_tasks("task", memory=memory, constraints=limited("PT1H", retries=1))
    for expected in limits:
        assert (limit(yard), yard.task("task").retry_count) == (expected, 0)
        yard.finish("task", out_of_memory=True)
        yard.restart()
    assert (limit(yard), yard.task("task").retry_count) == (limits[-1], 1)
    yard.finish("task", out_of_memory=True)
    assert yard.task("task").failure.code == OUT_OF_MEMORY


def test_memory_is_raised_no_further_than_its_owner_s_cap(yard):
    yard.do(users.update, "admin", UserPatch(max_memory="3G"))
    yard.add_tasks("task", memory="1G-16G")
    for each in (1, 2, 3):
        assert limit(yard) == each
        yard.finish("task", out_of_memory=True)
    assert yard.task("task").failure.code == OUT_OF_MEMORY


def test_a_gang_s_memory_is_raised_within_the_cap_for_all_its_members(yard):
    yard.do(users.update, "admin", UserPatch(max_memory="4G"))
    yard.add_tasks("train", gang=gang_of(2, Role(name="judge", num_tasks=1)), memory="1G-16G")
    yard.finish("train/1", out_of_memory=True)
    yard.wait(2 * SECOND)
    assert [limit(yard, f"train/{rank}") for rank in range(3)] == [1.5, 1.5, 1]


def test_another_failure_raises_nothing(yard):
    yard.add_tasks("task", memory="1G-4G", constraints=limited("PT1H", retries=1))
    yard.finish("task", 137)
    assert limit(yard) == 1


def test_a_gang_runs_again_with_more_for_the_role_that_ran_out_while_it_fits(yard):
    yard.add_tasks("train", gang=gang_of(2, Role(name="judge", num_tasks=1)), memory="1G-16G")
    for each in (1, 2, 3.5):
        assert [limit(yard, f"train/{rank}") for rank in range(3)] == [each, each, 1]
        yard.finish("train/1", out_of_memory=True)
        yard.wait(2 * SECOND)
    failure = yard.task("train").failure
    details = {detail.name: detail.value for detail in failure.details}
    assert (failure.code, details["Rank"], details["Limit"]) == (OUT_OF_MEMORY, "1", str(7 * GIB // 2))
