import pytest

from tests.sdk15.builders import near, task


def placements(pool, job):
    """Each placed task's node, by the node's position in the pool."""
    nodes = sorted(pool.node_ids())
    return [nodes.index(each.node_info.node_id) for each in job.tasks() if each.state == "running"]


@pytest.mark.parametrize(("fill", "expected"), [("pack", [0, 0, 0, 1, 1]), ("spread", [0, 1, 2, 0, 1])])
def test_pack_and_spread_are_exact_and_break_ties_by_node_id(scene, gate, fill, expected):
    pool = scene.pool(nodes=3, slots=3, fill=fill)
    job = scene.job(pool)

    job.add(*(task(f"t{number}", gate.hold) for number in range(5)))

    assert placements(pool, job) == expected


@pytest.mark.parametrize(("fill", "expected"), [("pack", [0, 1, 1, 0]), ("spread", [0, 1, 0, 0])])
def test_pack_and_spread_weigh_slots_rather_than_tasks(scene, gate, fill, expected):
    pool = scene.pool(nodes=2, slots=4, fill=fill)
    job = scene.job(pool)

    job.add(*(task(f"t{number}", gate.hold, required_slots=slots) for number, slots in enumerate([2, 3, 1, 1])))

    assert placements(pool, job) == expected


def test_a_small_task_overtakes_one_that_does_not_fit_yet(scene, gate):
    job = scene.job(scene.pool(slots=4))
    job.add(task("holder", gate.hold, required_slots=2), task("wide", required_slots=3))

    assert job.run(task("small")).result == "success"
    assert job.task("wide").state == "active"
    assert not job.why("wide")["stuck"]
    gate.open()
    assert job.finished("wide").result == "success"


def test_a_task_that_can_never_fit_says_so_at_once_and_holds_up_no_other(scene):
    job = scene.job(scene.pool(slots=4))

    job.add(task("huge", required_slots=8))

    why = job.why("huge")
    assert why["stuck"]
    assert {"8", "4"} <= set(why["message"].replace(".", " ").split())
    assert job.run(task("small")).result == "success"
    assert job.task("huge").state == "active"


def run_queued(scene, journal, jobs, order=None):
    """Queue two tasks for each job, by name and settings, then bring the first node. Return the order of running."""
    pool = scene.pool(nodes=0, order=order)
    made = {name: scene.job(pool, **settings) for name, settings in jobs.items()}
    for name, job in reversed(made.items()):
        job.add(task("a", journal.note(name)), task("b", journal.note(name)))
    pool.resize(1).result()
    return journal.wait(2 * len(jobs))


def test_jobs_run_in_order_of_priority(scene, journal):
    jobs = {"low": {"priority": -1000}, "high": {"priority": 1000}, "usual": {}}

    assert run_queued(scene, journal, jobs) == ["high", "high", "usual", "usual", "low", "low"]


def test_creation_time_order_serves_the_oldest_job_first(scene, journal):
    assert run_queued(scene, journal, {"old": {}, "new": {}}, order="creationtime") == ["old", "old", "new", "new"]


def test_jobs_of_equal_priority_share_the_slots_evenly_by_default(scene, gate):
    pool = scene.pool(nodes=0, slots=4)
    jobs = [scene.job(pool), scene.job(pool)]
    for job in jobs:
        job.add(*(task(f"t{number}", gate.hold) for number in range(4)))

    pool.resize(1).result()

    gate.reached(4)
    assert [job.counts().running for job in jobs] == [2, 2]


def test_a_raised_priority_reorders_the_queue_but_displaces_no_running_task(scene, gate, journal):
    pool = scene.pool()
    first, second = scene.job(pool, priority=5), scene.job(pool)
    first.add(task("held", gate.hold), task("queued", journal.note("first")))
    second.add(task("queued", journal.note("second")))

    second.update(priority=10)

    gate.open()
    assert journal.wait(2) == ["second", "first"]
    assert first.finished("held").requeue_count == 0


def test_max_parallel_tasks_caps_a_job_and_can_change_without_killing(scene, gate):
    job = scene.job(scene.pool(slots=4), max_parallel_tasks=2)
    job.add(*(task(f"t{number}", gate.hold) for number in range(4)))
    assert job.counts().running == 2

    job.update(max_parallel_tasks=3)
    assert job.counts().running == 3
    job.update(max_parallel_tasks=1)

    gate.open()
    job.wait_completed(4)
    assert [(each.execution_info.result, each.execution_info.requeue_count) for each in job.tasks()] == [
        ("success", 0)
    ] * 4


def test_affinity_picks_a_node_and_yields_when_it_is_busy(scene, gate):
    pool = scene.pool(nodes=3)
    wanted = near(pool.nodes()[2])
    job = scene.job(pool)

    job.add(task("a", gate.hold, affinity_info=wanted), task("b", gate.hold, affinity_info=wanted))

    assert placements(pool, job) == [2, 0]
