from batchyard.core.pools import pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import AllocationState, NodeState
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.pools import DrainOption, Resize
from batchyard.model.times import MINUTE


def shrink_under_a_task(yard, option, **settings):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("task", **settings)
    yard.do(
        pool_operations.resize_pool,
        "pool",
        Resize(target_dedicated_nodes=0, node_deallocation_option=option),
        UNCONDITIONAL,
    )


def status(pool):
    return pool.allocation_state, pool.dedicated_nodes, [error.code for error in pool.resize_errors]


def test_a_pool_without_machines_times_out_and_the_next_resize_clears_the_error(yard):
    yard.break_link(yard.agent)
    yard.add_pool(nodes=2, resize_timeout="PT5M")
    yard.wait(4 * MINUTE)
    assert status(yard.pool) == (AllocationState.RESIZING, 0, [])
    yard.wait(2 * MINUTE)
    assert status(yard.pool) == (AllocationState.STEADY, 0, ["AllocationTimedout"])
    yard.reconnect()
    yard.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=2), UNCONDITIONAL)
    assert status(yard.pool) == (AllocationState.STEADY, 2, [])


def test_a_drain_that_outlasts_the_timeout_is_an_error_until_it_ends(yard):
    shrink_under_a_task(yard, DrainOption.TASK_COMPLETION)
    yard.wait(16 * MINUTE)
    assert status(yard.pool) == (AllocationState.STEADY, 1, ["RemoveNodesFailed"])
    yard.finish("task")
    assert status(yard.pool) == (AllocationState.STEADY, 0, [])


def test_stopping_a_resize_keeps_the_node_and_the_new_target(yard):
    shrink_under_a_task(yard, DrainOption.TASK_COMPLETION)
    yard.do(pool_operations.stop_resize, "pool", UNCONDITIONAL)
    assert status(yard.pool) == (AllocationState.STEADY, 1, ["ResizeStopped"])
    assert yard.pool.spec.target_dedicated_nodes == 0
    yard.finish("task")
    assert yard.view.nodes["node-000001"].state is NodeState.IDLE


def test_retaineddata_keeps_the_node_until_retention_ends(yard):
    shrink_under_a_task(yard, DrainOption.RETAINED_DATA, constraints=TaskConstraints(retention_time="PT10M"))
    yard.finish("task")
    yard.wait(9 * MINUTE)
    assert yard.directories == {"task"}
    assert yard.view.nodes["node-000001"].state is NodeState.LEAVING_POOL
    yard.wait(2 * MINUTE)
    assert status(yard.pool) == (AllocationState.STEADY, 0, [])
    assert not yard.agent.disk


def test_shrinking_takes_idle_nodes_first(yard):
    yard.add_pool(nodes=2)
    yard.add_job()
    yard.add_tasks("a", "b")
    yard.finish("a")
    yard.do(pool_operations.resize_pool, "pool", Resize(target_dedicated_nodes=1), UNCONDITIONAL)
    assert list(yard.view.nodes) == ["node-000002"]
    assert yard.task("b").requeue_count == 0
