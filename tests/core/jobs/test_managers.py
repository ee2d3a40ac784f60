import pytest

from batchyard.core.pools import node_operations, pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import JobState, NodeIntent
from batchyard.model.specs.jobs import JobConstraints
from batchyard.model.specs.pools import DrainOption, FillType, Resize
from tests.core.yard import gang_of, manager


@pytest.mark.parametrize(("exclusive", "busy"), [(True, {"manager"}), (False, {"manager", "task"})])
def test_only_an_exclusive_manager_keeps_its_node_to_itself(yard, exclusive, busy):
    yard.add_pool(slots=2)
    yard.add_job(job_manager_task=manager(run_exclusive=exclusive))
    yard.add_tasks("task")
    assert yard.busy == busy


def test_the_other_tasks_wait_until_the_manager_has_a_place_and_say_so(yard):
    yard.add_pool(slots=2)
    yard.add_job("other")
    yard.add_tasks("blocker", job="other")
    yard.add_job(job_manager_task=manager())
    yard.add_tasks("task")
    assert (yard.busy, yard.why("task").code, yard.why("task").stuck) == ({"blocker"}, "WaitingForManager", False)
    yard.finish("blocker")
    assert yard.busy == {"manager"}


@pytest.mark.parametrize("exit_code", [0, 1])
def test_its_end_ends_the_job_once_its_retries_are_spent(yard, exit_code):
    yard.add_pool(nodes=2)
    yard.add_job(job_manager_task=manager(), constraints=JobConstraints(max_task_retry_count=1))
    yard.add_tasks("task")
    yard.finish("manager", 1)
    assert yard.busy == {"manager", "task"}
    yard.finish("manager", exit_code)
    assert (yard.job.state, yard.job.terminate_reason, yard.busy) == (JobState.COMPLETED, "JMComplete", set())


def test_a_job_may_outlive_its_manager(yard):
    yard.add_pool()
    yard.add_job(job_manager_task=manager(kill_job_on_completion=False))
    yard.add_tasks("task")
    yard.finish("manager")
    assert (yard.job.state, yard.busy) == (JobState.ACTIVE, {"task"})


def test_a_requeued_manager_takes_the_next_free_node(yard):
    yard.add_pool(nodes=2)
    yard.add_job(job_manager_task=manager())
    yard.add_tasks("first", "second")
    yard.do(node_operations.restart_node, "pool", "node-000001", NodeIntent.DEALLOCATE, DrainOption.REQUEUE)
    yard.finish("first")
    assert (yard.running, yard.job.state) == ({"manager": 2}, JobState.ACTIVE)


def test_a_manager_may_refuse_low_priority_nodes(yard):
    yard.add_pool(nodes=0, target_low_priority_nodes=1)
    yard.add_job(job_manager_task=manager(allow_low_priority_node=False))
    assert (yard.why("manager").code, yard.why("manager").stuck) == ("NoDedicatedNode", True)
    yard.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL)
    assert yard.running == {"manager": 2}


def test_a_shrinking_pool_keeps_the_node_of_a_manager(yard):
    yard.add_pool(nodes=2, slots=2, policy={"node_fill_type": FillType.PACK})
    yard.add_job("other")
    yard.add_tasks("a", "b", job="other")
    yard.add_job(job_manager_task=manager(run_exclusive=False))
    yard.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL)
    assert (yard.running["manager"], yard.task("manager").requeue_count) == (2, 0)


def test_only_the_manager_gets_a_token_unasked(yard):
    yard.add_pool(nodes=2)
    yard.add_job(job_manager_task=manager())
    yard.add_tasks("task")
    has_token = {name for name in yard.busy if "AZ_BATCH_AUTHENTICATION_TOKEN" in yard.process(name).launch.environment}
    assert has_token == {"manager"}


def test_a_gang_that_waited_for_its_manager_is_not_passed_by_younger_tasks(yard):
    yard.add_pool(slots=3)
    yard.add_job("other")
    yard.add_tasks("long", job="other")
    yard.add_tasks("blocker", job="other", required_slots=2)
    yard.add_job(job_manager_task=manager(run_exclusive=False))
    yard.add_tasks("train", gang=gang_of(2))
    yard.add_tasks("young")
    yard.finish("blocker")
    assert "young" not in yard.busy
