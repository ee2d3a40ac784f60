import pytest

from tests.sdk15.builders import gang, task
from tests.support.processes import is_alive


def test_a_higher_priority_requeues_a_task_that_allows_it_at_no_cost_in_retries(scene, gate):
    pool = scene.pool()
    low = scene.job(pool, allow_task_preemption=True)
    low.add(task("victim", gate.hold))
    (pid,) = gate.reached()

    assert scene.job(pool, priority=1).run(task("urgent")).result == "success"

    assert not is_alive(pid)
    gate.open()
    info = low.finished("victim")
    assert (info.result, info.requeue_count, info.retry_count) == ("success", 1, 0)


@pytest.mark.parametrize(
    ("allowed", "priority", "slots"), [(False, 1, 1), (True, 0, 1), (True, 1, 2)], ids=["unasked", "equal", "too wide"]
)
def test_nothing_is_displaced_without_consent_a_higher_priority_and_a_use(scene, gate, allowed, priority, slots):
    pool = scene.pool()
    low = scene.job(pool, allow_task_preemption=allowed)
    low.add(task("held", gate.hold))
    gate.reached()

    scene.job(pool, priority=priority, allow_task_preemption=True).add(task("waiting", required_slots=slots))

    gate.open()
    assert low.finished("held").requeue_count == 0


def test_only_as_many_tasks_yield_as_are_needed_and_the_lowest_priority_goes_first(scene, gate):
    pool = scene.pool(slots=2)
    jobs = [scene.job(pool, priority=priority, allow_task_preemption=True) for priority in (-2, -1)]
    for job in jobs:
        job.add(task("held", gate.hold))
    gate.reached(2)

    scene.job(pool).run(task("urgent"))

    gate.open()
    assert [job.finished("held").requeue_count for job in jobs] == [1, 0]


def test_consent_can_be_given_while_the_task_runs(scene, gate):
    pool = scene.pool()
    low, high = scene.job(pool), scene.job(pool, priority=1)
    low.add(task("held", gate.hold))
    high.add(task("urgent"))

    low.update(allow_task_preemption=True)

    assert high.finished("urgent").result == "success"
    assert (low.read().allow_task_preemption, low.task("held").execution_info.requeue_count) == (True, 1)


def test_a_gang_displaces_tasks_on_several_nodes(scene, gate):
    pool = scene.pool(nodes=2)
    low = scene.job(pool, allow_task_preemption=True)
    low.add(task("a", gate.hold), task("b", gate.hold))
    gate.reached(2)

    assert scene.job(pool, priority=1).run(gang("urgent")).result == "success"

    assert [each.execution_info.requeue_count for each in low.tasks()] == [1, 1]
