"""The pool that jobs of `run` share. The yard's machine has two cores unless a test says otherwise."""

import pytest

from batchyard.core.pools import default_pool, pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.replies.explanations import Outlook
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.specs.pools import Resize
from batchyard.model.specs.runs import DEFAULT_POOL
from tests.core.runs import change_machine, delete, retry, submit
from tests.core.told import told
from tests.core.yard import gang_of, limited, manager

WIDE = {"required_slots": 2}


def ids(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def finish_one(yard, prefix):
    yard.finish(min(name for name in yard.running if name.startswith(prefix)))


def test_it_is_made_at_first_use_with_a_slot_for_each_core(yard):
    change_machine(yard, cores=3)
    assert (yard.view.pools, yard.do(default_pool.slots)) == ({}, 3)
    submit(yard, "job", *ids("t", 4))
    assert (yard.pool.spec.id, len(yard.view.nodes), yard.busy) == (DEFAULT_POOL, 1, {"t0", "t1", "t2"})


def test_a_job_of_the_batch_api_does_not_make_it(yard):
    yard.add_job(pool_id=DEFAULT_POOL)
    yard.add_tasks("task")
    told(yard, "PoolMissing", Outlook.NEVER)


def test_a_clients_pool_of_that_name_is_used_as_it_is(yard):
    yard.add_pool(slots=5, pool_id=DEFAULT_POOL)
    submit(yard, "job", *ids("t", 6))
    assert (len(yard.busy), yard.do(default_pool.slots)) == (5, 5)


def test_it_follows_the_machines_cores(yard):
    submit(yard, "job", *ids("t", 6))
    for cores in (4, 1):
        change_machine(yard, cores=cores)
        assert len(yard.busy) == cores


def test_a_retry_makes_it_again_after_it_was_deleted(yard):
    submit(yard, "job")
    yard.finish("job", exit_code=1)
    yard.do(pool_operations.delete_pool, DEFAULT_POOL, UNCONDITIONAL)
    retry(yard, "job")
    assert yard.busy == {"job"}


def test_three_runs_that_each_take_all_cores_queue_in_order(yard):
    for name in "abc":
        submit(yard, name, task=WIDE)
    told(yard, "Reserving", Outlook.NOT_YET, "b", "b")
    assert "batchyard cancel a" in told(yard, "WaitingForSlots", Outlook.NOT_YET, "c", "c").remedy
    for name in "abc":
        assert yard.busy == {name}
        yard.finish(name)


def test_a_later_run_gets_the_next_core_and_then_keeps_its_share(yard):
    submit(yard, "a", *ids("a", 9))
    submit(yard, "b", *ids("b", 9))
    for prefix in "aabbab":
        finish_one(yard, prefix)
        assert sorted(name[0] for name in yard.busy) == ["a", "b"]


def test_runs_take_turns_on_one_core(yard):
    change_machine(yard, cores=1)
    for name in "abc":
        submit(yard, name, *ids(name, 2))
    turns = []
    while yard.busy:
        turns += yard.busy
        yard.finish(turns[-1])
    assert turns == ["a0", "b0", "c0", "a1", "b1", "c1"]


def test_a_higher_priority_goes_before_the_turns(yard):
    submit(yard, "a", *ids("a", 4))
    submit(yard, "b", *ids("b", 2), priority=1)
    yard.finish("a0")
    yard.finish("a1")
    assert yard.busy == {"b0", "b1"}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("size", [WIDE, {"gang": gang_of(2)}], ids=["task", "gang"])
def test_a_sweep_does_not_starve_what_needs_every_core(yard, size, restarts):
    submit(yard, "sweep", *ids("s", 9))
    submit(yard, "wide", task=size)
    yard.finish("s0")
    if restarts:
        yard.restart()
    assert yard.busy == {"s1"}
    told(yard, "Reserved", Outlook.NOT_YET, "s2", "sweep")
    yard.finish("s1")
    assert yard.busy == {"wide"}


def test_wide_tasks_do_not_starve_a_narrow_one(yard):
    submit(yard, "wide", *ids("w", 5), task=WIDE)
    submit(yard, "narrow")
    yard.finish("w0")
    assert yard.busy == {"narrow"}


def test_a_core_that_the_wide_task_cannot_use_is_not_kept_idle(yard):
    change_machine(yard, cores=4)
    submit(yard, "a", task={"required_slots": 3})
    submit(yard, "b", task={"required_slots": 3})
    submit(yard, "narrow")
    assert yard.busy == {"a", "narrow"}
    yard.finish("a")
    assert yard.busy == {"b", "narrow"}


def test_a_gang_that_names_no_cores_takes_the_whole_pool_and_shares_it(yard):
    submit(yard, "before")
    submit(yard, "train", task={"gang": gang_of(5, oversubscribe=True)})
    submit(yard, "later")
    assert yard.busy == {"before"}
    yard.finish("before")
    assert yard.running.keys() == {f"train/{member}" for member in (*range(5), "coordinator")}
    for rank in range(5):
        yard.finish(f"train/{rank}")
    assert yard.busy == {"later"}


def test_such_a_gang_takes_only_its_cores_where_there_are_enough(yard):
    change_machine(yard, cores=3)
    submit(yard, "train", task={"gang": gang_of(2, oversubscribe=True)})
    submit(yard, "other", "a", "b")
    assert yard.busy == {"train", "a"}


def test_a_gang_that_names_its_cores_is_not_squeezed(yard):
    submit(yard, "job", "task", task={"gang": gang_of(5)})
    told(yard, "NeverFits", Outlook.NEVER)


def test_two_runs_get_different_gpus_and_a_third_waits(yard):
    change_machine(yard, cores=4, gpus=tuple("0123"))
    for name in "abc":
        submit(yard, name, task={"gpus": 2})
    assert sorted(order.gpus for order in yard.view.allocations) == [("0", "1"), ("2", "3")]
    assert yard.why("c", "c").outlook is Outlook.NOT_YET
    delete(yard, "a")
    assert yard.busy == {"b", "c"}


def test_a_machine_that_runs_tasks_as_another_user_is_passed_over_until_it_stops(yard):
    submit(yard, "job", "task", task={"constraints": limited("PT1H", retries=1)})
    change_machine(yard, uid=0)
    assert "user with id 0" in told(yard, "NotSubmittersMachine", Outlook.NEVER).message
    yard.add_job("api", DEFAULT_POOL)
    yard.add_tasks("other", job="api")
    assert yard.busy == {"other"}
    change_machine(yard, uid=1000)
    assert yard.busy == {"other", "task"}


def test_a_wide_task_and_a_gang_of_another_pool_do_not_keep_gpus_from_each_other(yard):
    change_machine(yard, gpus=tuple("0123"))
    yard.add_pool(slots=4)
    submit(yard, "sweep", *ids("s", 4), task={"gpus": 2})
    yard.add_job()
    yard.add_tasks("train", gang=GangSpec(roles=(Role(name="worker", num_tasks=4, gpus=1),)))
    # The sweep is older, so it gets one more turn.
    for _ in range(3):
        finish_one(yard, "s")
    assert yard.busy == {"train"}


def test_no_room_is_kept_for_a_manager_on_a_node_that_it_refuses(yard):
    submit(yard, "first")
    yard.finish("first")
    resize = Resize(target_dedicated_nodes=0, target_low_priority_nodes=1)
    yard.do(pool_operations.resize_pool, DEFAULT_POOL, resize, UNCONDITIONAL)
    yard.add_job("managed", DEFAULT_POOL, job_manager_task=manager(allow_low_priority_node=False))
    submit(yard, "second")
    assert yard.busy == {"second"}
