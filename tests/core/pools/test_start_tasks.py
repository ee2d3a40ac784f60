"""Start tasks that were written for a machine of their own, on nodes that share one."""

from batchyard.core.pools import node_operations
from batchyard.core.pools.start_tasks import LONGEST_TURN, LONGEST_WAIT
from batchyard.model.records import NodeIntent
from batchyard.model.specs.pools import DrainOption, StartTask

START = StartTask(command_line="start")


def starting(yard):
    return {int(process.launch.node_id.removeprefix("node-")): process for process in yard.agent.running}


def end(yard, node, exit_code=0):
    yard.end(yard.agent, starting(yard)[node], exit_code)
    yard.settle()


def states(yard):
    return [node.state for node in yard.view.nodes.values()]


def test_start_tasks_on_one_machine_take_turns_also_across_a_restart(yard):
    yard.add_pool(nodes=5, start_task=START)
    for node in range(1, 6):
        assert list(starting(yard)) == [node]
        yard.restart()
        end(yard, node)
    assert states(yard) == ["idle"] * 5


def test_one_that_never_ends_or_waits_for_its_peers_holds_them_up_only_briefly(yard):
    yard.add_pool(nodes=5, start_task=START)
    yard.wait(LONGEST_WAIT + 100)
    assert sorted(starting(yard)) == [1, 2, 3, 4, 5]


def test_those_that_fail_beside_another_run_again_alone_and_only_that_failure_counts(yard):
    yard.add_pool(nodes=3, start_task=START)
    yard.wait(LONGEST_WAIT + 100)
    end(yard, 2, 100)
    end(yard, 3, 100)
    assert (list(starting(yard)), states(yard)) == ([1], ["waitingforstarttask"] * 3)
    end(yard, 1)
    assert list(starting(yard)) == [2]
    end(yard, 2, 100)
    end(yard, 3)
    assert states(yard) == ["idle", "starttaskfailed", "idle"]
    assert [node.start_task_info.retry_count for node in yard.view.nodes.values()] == [0, 0, 0]


def test_a_run_alone_does_not_wait_for_ever(yard):
    yard.add_pool(nodes=2, start_task=START)
    yard.wait(LONGEST_WAIT + 100)
    end(yard, 2, 1)
    yard.wait(LONGEST_TURN)
    end(yard, 2, 1)
    assert states(yard) == ["waitingforstarttask", "starttaskfailed"]


def test_start_tasks_that_are_not_waited_for_all_begin_at_once(yard):
    yard.add_pool(nodes=3, start_task=StartTask(command_line="serve", wait_for_success=False))
    assert len(starting(yard)) == 3


def test_a_node_that_is_deallocated_gives_up_its_turn(yard):
    yard.add_pool(nodes=3, start_task=START)
    yard.do(node_operations.restart_node, "pool", "node-000002", NodeIntent.DEALLOCATE, DrainOption.REQUEUE)
    end(yard, 1)
    assert list(starting(yard)) == [3]
