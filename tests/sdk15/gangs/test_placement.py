"""Where and when a gang starts."""

from collections import Counter

import pytest
from azure.batch import models

from tests.sdk15.builders import after, gang, near, preparation, role, task
from tests.support.waiting import wait_for


def test_a_gang_takes_all_its_slots_or_none(scene, gate, journal):
    pool = scene.pool(nodes=3)
    job = scene.job(pool)
    job.add(task("obstacle", gate.hold))
    gate.reached()
    job.add(gang("train", journal.note("member"), 3))
    assert (job.task("train").state, job.gang("train")["members"]) == ("active", [])
    assert sum(node.running_task_slots_count for node in pool.nodes()) == 1
    gate.open()
    assert job.finished("train").result == "success"
    assert journal.lines == ["member"] * 3
    assert sorted(job.members("train", "nodeId")) == pool.node_ids()


@pytest.mark.parametrize(("fill", "members_on_nodes"), [("pack", [4]), ("spread", [2, 2])])
def test_members_follow_the_fill_type_of_their_pool(scene, fill, members_on_nodes):
    job = scene.job(scene.pool(nodes=2, slots=4, fill=fill))
    job.run(gang("train", "printf $AZ_BATCH_NODE_ID", 4))
    assert list(Counter(job.outputs("train")).values()) == members_on_nodes
    assert job.outputs("train") == job.members("train", "nodeId")


def test_a_gang_shares_its_nodes_with_small_tasks(scene, gate):
    pool = scene.pool(nodes=2, slots=4)
    job = scene.job(pool)
    job.add(gang("train", gate.hold, [role("worker", 2, requiredSlots=3)]))
    job.add(*(task(f"small-{number}", gate.hold) for number in range(3)))
    gate.reached(4)
    assert [node.running_task_slots_count for node in pool.nodes()] == [4, 4]
    assert job.task("small-2").state == "active"
    gate.open()
    job.wait_completed(4)
    assert job.counts().succeeded == 4


def test_no_member_starts_until_every_node_is_prepared(scene, gate, journal):
    pool = scene.pool(nodes=3)
    slow = f"if [ $AZ_BATCH_NODE_ID = {pool.node_ids()[-1]} ]; then {gate.hold}; fi; {journal.note('prepared')}"
    job = scene.job(pool, job_preparation_task=preparation(slow))
    job.add(gang("train", journal.note("member"), 3))
    gate.reached()
    wait_for(lambda: len(job.statuses(filter="jobPreparationTaskExecutionInfo/state eq 'completed'")) == 2)
    assert job.task("train").state == "preparing"
    assert [subtask.state for subtask in job.subtasks("train")] == ["preparing"] * 2
    gate.open()
    assert job.finished("train").result == "success"
    assert journal.lines == ["prepared"] * 3 + ["member"] * 3


def test_a_gang_moves_off_a_node_whose_preparation_fails(scene):
    pool = scene.pool(nodes=3)
    bad, *good = pool.node_ids()
    job = scene.job(pool, job_preparation_task=preparation(f"test $AZ_BATCH_NODE_ID != {bad}"))
    assert job.run(gang("train")).result == "success"
    assert sorted(job.members("train", "nodeId")) == good


def test_two_gangs_of_three_on_four_nodes_run_one_after_the_other(scene, gate, journal):
    pool = scene.pool(nodes=4)
    jobs = [scene.job(pool), scene.job(pool)]
    for job in jobs:
        job.add(gang("train", f"{journal.note(job.id)}; {gate.hold}", 3))
    gate.reached(3)
    assert [job.task("train").state for job in jobs] == ["running", "active"]
    gate.open()
    assert [job.finished("train").result for job in jobs] == ["success"] * 2
    assert journal.lines == [jobs[0].id] * 3 + [jobs[1].id] * 3


def test_a_stream_of_short_tasks_cannot_starve_a_gang_that_needs_the_whole_pool(scene, batch, gate, journal):
    pool = scene.pool(nodes=2, slots=2)
    stream, training = scene.job(pool), scene.job(pool)
    stream.add(*(task(f"early-{number}", gate.hold) for number in range(4)))
    gate.reached(4)
    training.add(gang("train", journal.note("member"), 4))
    batch.create_tasks(stream.id, [task(f"late-{number}", journal.note("short")) for number in range(40)])
    gate.open()
    assert training.finished("train").result == "success"
    stream.wait_completed(44)
    assert journal.lines == ["member"] * 4 + ["short"] * 40


def test_a_held_node_names_its_gang_and_cancelling_the_gang_frees_it(scene, batch, gate):
    pool = scene.pool(nodes=2)
    job = scene.job(pool)
    busy, idle = pool.nodes()
    job.add(task("obstacle", gate.hold, affinity_info=near(busy)))
    gate.reached()
    assert pool.reservation() is None
    job.add(gang("train"), task("small"))

    reservation = pool.reservation()
    assert (reservation["jobId"], reservation["taskId"], reservation["startsBy"]) == (job.id, "train", None)
    assert idle.id in [node["nodeId"] for node in reservation["nodes"]]
    assert (job.why("train")["code"], job.why("small")["code"]) == ("Reserving", "Reserved")
    assert "train" in job.why("small")["message"]

    batch.terminate_task(job.id, "train")
    assert job.finished("small").result == "success"
    assert pool.reservation() is None


def test_a_task_that_must_end_before_the_gang_can_start_fills_in(scene, gate):
    def limit(duration):
        return models.BatchTaskConstraints({"maxWallClockTime": duration})

    job = scene.job(scene.pool(nodes=2))
    job.add(task("obstacle", gate.hold, constraints=limit("PT1H")))
    gate.reached()
    job.add(gang("train"))
    assert job.run(task("brief", constraints=limit("PT1M"))).result == "success"
    job.add(task("long", constraints=limit("PT2H")))
    assert (job.why("long")["code"], job.task("train").state) == ("Reserved", "active")


def test_a_gang_that_can_never_fit_says_so_and_reserves_nothing(scene):
    pool = scene.pool(nodes=2)
    job = scene.job(pool)
    job.add(gang("train", roles=3))
    assert job.run(task("small")).result == "success"
    why = job.why("train")
    assert (why["code"], why["stuck"], pool.reservation()) == ("NeverFits", True, None)
    pool.resize(3)
    assert job.finished("train").result == "success"


def test_tasks_depend_on_a_gang_as_a_whole_and_a_gang_on_tasks(scene, journal):
    job = scene.job(scene.pool(slots=4), uses_task_dependencies=True)
    job.add(
        task("report", journal.note("report"), depends_on=after("train")),
        gang("train", journal.note("member"), depends_on=after("fetch")),
        task("fetch", journal.note("fetch")),
    )
    job.finished("report")
    assert journal.lines == ["fetch", "member", "member", "report"]

    job.add(task("blocked", depends_on=after("broken")))
    job.run(gang("broken", "exit $BATCHYARD_RANK"))
    assert job.why("blocked")["code"] == "ParentFailed"
