"""When a task's private directories are saved, waited for, and done without."""

import pytest

from batchyard.core.elasticity import IDLE_TIME
from batchyard.core.explain import occupancy
from batchyard.core.jobs import job_retry, task_operations
from batchyard.core.pools import node_operations
from batchyard.core.tasks import directories
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.protocol.messages import Collect, Save
from batchyard.model.records import TaskState
from batchyard.model.specs.jobs import JobRetry
from batchyard.model.specs.pools import DrainOption
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from batchyard.model.times import HOUR, SECOND
from tests.core.cluster import Cluster
from tests.core.runs import cancel, retry
from tests.core.yard import gang_of, limited


def start(hosts=2, *, elastic=False, outputs=(), **task):
    """The agents come in order: that of the task's first process, then the others."""
    cluster = Cluster(hosts, elastic=elastic)
    cluster.add_job("job", DEFAULT_POOL, run=RunSettings(outputs=outputs))
    cluster.add_tasks("task", **task)
    cluster.wait(SECOND)
    return cluster, *sorted(cluster.agents, key=lambda agent: not agent.workers)


def drain(cluster, agent):
    (node,) = (node for node in cluster.view.nodes.values() if node.machine == agent.name)
    cluster.do(node_operations.disable_scheduling, DEFAULT_POOL, node.id, DrainOption.REQUEUE)


def orders(agent, kind=Save):
    return [each for each in agent.uploads.values() if isinstance(each, kind)]


def end_uploads(cluster, agent, **how):
    for order in list(agent.uploads):
        cluster.end_upload(agent, order, **how)
    cluster.settle()


def end(cluster, agent, exit_code):
    cluster.end(agent, agent.workers[0], exit_code)
    cluster.settle()


def private_on(agent):
    return agent.workers[0].launch.private


@pytest.mark.parametrize("restarts", [False, True])
def test_a_requeued_task_starts_elsewhere_once_its_directory_is_saved(restarts):
    cluster, first, second = start()
    drain(cluster, first)
    if restarts:
        cluster.restart()
    assert (cluster.task("task").state, cluster.load, len(orders(first))) == (TaskState.PREPARING, [0, 0], 1)
    assert (cluster.why("task").code, first.name in cluster.why("task").message) == ("MovingDirectory", True)
    end_uploads(cluster, first)
    assert (private_on(second).moved, private_on(second).generation) == (2, 0)


def test_a_cut_shorter_than_the_lease_does_not_start_a_save_again():
    cluster, first, second = start()
    drain(cluster, first)
    before = orders(first)
    cluster.break_link(first)
    cluster.wait(1)
    assert not second.workers
    cluster.connect(first)
    cluster.settle()
    assert orders(first) == before != []


def test_nothing_is_copied_for_a_try_on_the_same_machine():
    cluster, first, _ = start(constraints=limited("PT1H", retries=1))
    end(cluster, first, 1)
    assert (orders(first), private_on(first).moved) == ([], 0)
    end(cluster, first, 1)
    end_uploads(cluster, first)
    retry(cluster, "job")
    assert (orders(first), private_on(first).moved) == ([], 0)


def test_a_drained_machine_saves_at_once_though_the_task_has_nowhere_to_go():
    cluster, first = start(1)
    drain(cluster, first)
    end_uploads(cluster, first)
    cluster.lose_host(0)
    second = cluster.add_host()
    assert (private_on(second).moved, cluster.task("task").private.missed) == (2, ())


def test_a_retry_elsewhere_fetches_what_was_no_output():
    cluster, first, second = start()
    end(cluster, first, 1)
    end_uploads(cluster, first)
    drain(cluster, first)
    retry(cluster, "job")
    assert (len(orders(first)), second.workers) == (1, [])
    end_uploads(cluster, first)
    assert private_on(second).moved == 2


def test_a_fresh_retry_waits_for_nothing():
    cluster, first, second = start()
    end(cluster, first, 1)
    end_uploads(cluster, first)
    drain(cluster, first)
    cluster.do(job_retry.retry_all, "job", JobRetry(fresh=True), "")
    assert (orders(first), private_on(second).moved, private_on(second).is_stored) == ([], 0, False)


def test_a_task_whose_directory_cannot_be_saved_fails_rather_than_start_afresh():
    cluster, first, second = start()
    drain(cluster, first)
    end_uploads(cluster, first, fails=True)
    task = cluster.task("task")
    assert (task.failure.code, first.name in task.failure.message, task.tries) == ("DirectoryNotMoved", True, 1)
    retry(cluster, "job")
    end_uploads(cluster, first)
    assert private_on(second).moved == 2


def test_a_task_can_be_ended_while_it_waits_for_its_directory():
    cluster, first, _ = start()
    drain(cluster, first)
    cluster.do(task_operations.terminate_task, "job", "task", UNCONDITIONAL)
    end_uploads(cluster, first)
    assert (cluster.task("task").state, cluster.load) == (TaskState.COMPLETED, [0, 0])


@pytest.mark.parametrize("is_saving", [False, True])
def test_a_lost_machines_copy_is_named_and_kept_apart(is_saving):
    cluster, first, second = start()
    if is_saving:
        drain(cluster, first)
    cluster.lose_host(cluster.agents.index(first))
    assert (private_on(second).generation, private_on(second).moved) == (1, 2)
    assert [(each.machine, each.number) for each in cluster.task("task").private.missed] == [(first.name, 1)]
    cluster.return_host(first)
    cluster.discard()
    assert ([generation for _, _, generation in first.private], orders(first)) == ([0], [])


def test_a_lost_machine_that_returns_in_time_costs_nothing():
    cluster, first = start(1)
    cluster.return_host(cluster.lose_host(0))
    assert (private_on(first).generation, private_on(first).moved, orders(first)) == (0, 0, [])


def test_a_gang_on_two_machines_saves_on_both_before_its_next_try():
    cluster, *agents = start(gang=gang_of(4, shared_directory=True), constraints=limited("PT1H", retries=1))
    end(cluster, agents[0], 1)
    cluster.wait(HOUR // 60)
    assert ([len(orders(agent)) for agent in agents], cluster.load) == ([1, 1], [0, 0])
    end_uploads(cluster, agents[0])
    assert cluster.load == [0, 0]
    end_uploads(cluster, agents[1])
    assert [(private_on(agent).moved, len(private_on(agent).local_ranks)) for agent in agents] == [(2, 1), (2, 1)]


def test_a_gang_whose_directory_cannot_be_saved_fails():
    cluster, first, _ = start(gang=gang_of(4), constraints=limited("PT1H", retries=5))
    end(cluster, first, 1)
    cluster.wait(HOUR // 60)
    end_uploads(cluster, first, fails=True)
    task = cluster.task("task")
    assert (task.failure.code, task.tries, task.private.tally.is_behind) == ("DirectoryNotMoved", 1, True)


def test_a_machine_is_given_back_only_once_its_files_are_in_storage():
    cluster, agent = start(1, elastic=True)
    cancel(cluster, "job")
    assert len(orders(agent, Collect)) == 1
    end_uploads(cluster, agent)
    end_uploads(cluster, agent, fails=True)
    cluster.restart()
    for fails in (True, True, False):
        for _ in range(2):
            cluster.wait(HOUR)
        assert (cluster.given_back, len(orders(agent))) == (0, 1)
        end_uploads(cluster, agent, fails=fails)
        assert any(each.save_failure for each in cluster.do(occupancy.inventory)) == fails
    cluster.wait(IDLE_TIME)
    assert cluster.given_back == 1


def test_a_machine_whose_task_left_only_outputs_is_given_back_without_a_save():
    cluster, agent = start(1, elastic=True, outputs=("*",))
    end(cluster, agent, 0)
    end_uploads(cluster, agent)
    for _ in range(2):
        cluster.wait(IDLE_TIME)
    assert cluster.given_back == 1


def test_the_simulator_notices_a_try_that_starts_without_its_files(monkeypatch):
    cluster, first, _ = start()
    monkeypatch.setattr(directories, "gather", lambda *_: True)
    monkeypatch.setattr(directories, "_stays", lambda *_: True)
    with pytest.raises(AssertionError, match="a try starts without the files"):
        drain(cluster, first)


def test_the_simulator_notices_a_directory_that_is_not_restored(monkeypatch):
    cluster, first, _ = start()
    drain(cluster, first)
    monkeypatch.setattr(directories, "_stays", lambda *_: True)
    with pytest.raises(AssertionError, match="a try starts from an outdated directory"):
        end_uploads(cluster, first)
