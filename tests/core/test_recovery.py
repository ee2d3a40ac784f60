"""Exact orders of events that the simulator has shown to be dangerous."""

from batchyard.core.jobs import task_operations
from batchyard.model.specs.jobs import PreparationTask
from batchyard.model.specs.pools import StartTask
from batchyard.model.specs.runs import RunSettings
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import HOUR
from tests.core.yard import PREPARED, limited


def test_a_lost_node_is_replaced_and_its_processes_are_ended(yard):
    yard.add_pool(start_task=StartTask(command_line="start"))
    yard.finish("startup", linger=True)
    yard.lose_node(yard.agent, "node-000001")
    yard.break_link(yard.agent)
    yard.reconnect()
    assert list(yard.view.nodes) == ["node-000002"]
    assert [process.launch.node_id for process in yard.agent.processes.values()] == ["node-000002"]


def test_a_task_that_runs_on_a_lost_node_moves_to_its_replacement(yard):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("task")
    yard.lose_node(yard.agent, "node-000001")
    yard.break_link(yard.agent)
    yard.reconnect()
    assert (yard.running, yard.task("task").requeue_count) == ({"task": 2}, 1)


def test_lost_launches_are_sent_again_with_preparation_first(yard):
    yard.add_pool()
    yard.add_job(job_preparation_task=PreparationTask(command_line="prepare", wait_for_success=False))
    yard.apply(task_operations.add_task, "job", TaskSpec(id="task", command_line="work"))
    yard.break_link(yard.agent)
    yard.reconnect()
    assert list(yard.running) == ["jobpreparation", "task"]


def test_a_try_that_ran_out_of_time_as_its_agent_died_is_retried_only_after_preparation(yard):
    yard.add_pool()
    yard.add_job(run=RunSettings(), **PREPARED)
    yard.add_tasks("task", constraints=limited("PT1M", retries=1))
    yard.finish("jobpreparation")
    yard.restart_agent(yard.agent, cleanly=False)
    yard.wait(HOUR)
    yard.reconnect()
    assert yard.busy == {"jobpreparation"}
    yard.finish("jobpreparation")
    assert (yard.busy, yard.task("task").retry_count) == ({"task"}, 1)
