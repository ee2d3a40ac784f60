import pytest
from azure.batch import models

from tests.sdk15.builders import refused, task, variables


def numbered(count, **settings):
    return [task(f"t{number:03}", **settings) for number in range(count)]


def add_in_one_request(batch, job, tasks):
    return batch.create_task_collection(job.id, models.BatchTaskGroup(task_values=tasks)).result_values


@pytest.fixture
def job(scene):
    return scene.job(scene.pool(nodes=0))


def test_hundreds_of_tasks_each_run_once(batch, scene, journal):
    job = scene.job(scene.pool(nodes=2, slots=2))
    tasks = numbered(250, script=journal.note("$AZ_BATCH_TASK_ID"))
    ids = [each.id for each in tasks]

    results = batch.create_tasks(job.id, tasks, max_concurrency=2).result_values

    assert sorted(result.task_id for result in results if result.status == "success") == ids
    job.wait_completed(250)
    assert sorted(journal.lines) == ids
    assert [each.id for each in batch.list_tasks(job.id, max_results=100, select=["id"])] == ids


def test_an_oversized_body_is_refused_with_the_code_on_which_the_sdk_halves_it(batch, job):
    heavy = numbered(40, environment_settings=variables(PADDING="x" * 60_000))

    with refused(413, "RequestBodyTooLarge"):
        add_in_one_request(batch, job, heavy)
    assert job.counts().active == 0
    batch.create_tasks(job.id, heavy)

    assert job.counts().active == 40


def test_a_resend_answers_task_exists_for_each_task_that_arrived_before(batch, job):
    tasks = numbered(3)
    add_in_one_request(batch, job, tasks[:2])

    results = add_in_one_request(batch, job, tasks)

    assert {result.task_id: (result.status, result.error and result.error.code) for result in results} == {
        "t000": ("clienterror", "TaskExists"),
        "t001": ("clienterror", "TaskExists"),
        "t002": ("success", None),
    }
    batch.create_tasks(job.id, tasks)
    assert job.counts().active == 3


def test_a_bad_task_is_reported_by_field_and_the_others_are_added(batch, job):
    with pytest.raises(models.CreateTasksError) as caught:
        batch.create_tasks(job.id, [task("good"), task("bad", required_slots=0)])

    (failure,) = caught.value.failure_tasks
    assert (failure.task_id, failure.error.code) == ("bad", "InvalidPropertyValue")
    assert "requiredSlots" in failure.error.message.value
    assert list(job.states()) == ["good"]


def test_a_bulk_add_to_a_completed_job_fails_rather_than_being_resent(batch, job):
    job.terminate().result()

    with pytest.raises(models.CreateTasksError) as caught:
        batch.create_tasks(job.id, numbered(2))

    assert [error.error.code for error in caught.value.errors] == ["JobCompleted"]
