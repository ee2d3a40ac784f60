from itertools import pairwise

import pytest

from tests.sdk15.builders import after, refused, task


@pytest.fixture
def job(scene):
    return scene.job(scene.pool(slots=4), uses_task_dependencies=True)


def test_a_task_waits_for_all_its_parents(job, gate):
    job.add(task("quick"), task("slow", gate.hold), task("child", depends_on=after("quick", "SLOW")))
    job.finished("quick")

    assert job.task("child").state == "active"
    assert not job.why("child")["stuck"]
    gate.open()
    assert job.finished("child").start_time >= job.finished("slow").end_time


def test_a_parent_may_arrive_after_its_child(job):
    job.add(task("child", depends_on=after("parent")))
    assert "parent" in job.why("child")["message"]

    job.add(task("parent"))

    assert job.finished("child").result == "success"


def test_a_range_waits_for_every_number_however_it_is_padded(job):
    job.run(task("1"))
    job.add(task("sum", depends_on=after(ranges=[(1, 3)])))
    job.run(task("003"))
    job.run(task("3"))
    assert job.task("sum").state == "active"

    job.add(task("02"))

    assert job.finished("sum").result == "success"


def test_a_chain_of_twenty_runs_in_order_though_the_sdk_sends_it_backwards(batch, job, journal):
    ids = [str(number) for number in range(20)]
    note = journal.note("$AZ_BATCH_TASK_ID")
    links = [task(child, note, depends_on=after(parent)) for parent, child in pairwise(ids)]

    batch.create_tasks(job.id, [task(ids[0], note), *links])

    assert journal.wait(20) == ids


def test_a_failed_parent_is_named_and_holds_its_child_and_job_until_it_succeeds(batch, job):
    job.add(task("child", depends_on=after("fetch")))
    job.run(task("fetch", "test -e $AZ_BATCH_NODE_SHARED_DIR/fix"))
    job.update(all_tasks_complete_mode="terminatejob")

    assert (job.task("child").state, job.read().state) == ("active", "active")
    assert job.why("child")["stuck"]
    assert "fetch" in job.why("child")["message"]
    assert job.why()["stuck"]
    job.run(task("fix", "touch $AZ_BATCH_NODE_SHARED_DIR/fix"))
    batch.reactivate_task(job.id, "fetch")
    job.wait("completed")
    assert job.finished("child").result == "success"


def test_a_parents_success_is_remembered_after_it_is_deleted(batch, job):
    job.run(task("parent"))
    batch.delete_task(job.id, "parent")

    assert job.run(task("child", depends_on=after("parent"))).result == "success"


def test_a_cycle_waits_and_is_reported_as_stuck(job):
    job.add(task("egg", depends_on=after("hen")), task("hen", depends_on=after("egg")))

    assert job.states() == {"egg": "active", "hen": "active"}
    assert job.why()["stuck"]


def test_dependencies_need_a_job_that_uses_them(scene):
    job = scene.job(scene.pool(nodes=0))

    with refused(400, "TaskDependenciesNotSpecifiedOnJob"):
        job.add(task("child", depends_on=after("parent")))

    assert job.tasks() == []
