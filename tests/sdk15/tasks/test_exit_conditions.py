import pytest
from azure.batch import models
from azure.batch.models import (
    BatchTaskCreateOptions,
    ExitCodeMapping,
    ExitCodeRangeMapping,
    ExitConditions,
    ExitOptions,
)

from tests.sdk15.builders import after, refused, retries, shell, task

SATISFY = ExitOptions(dependency_action="satisfy")
BLOCK = ExitOptions(dependency_action="block")
MISSING_PROGRAM = "/no/such/program"


def on_code(code, options, **others):
    return ExitConditions(exit_codes=[ExitCodeMapping(code=code, exit_options=options)], **others)


def on_range(start, end, options):
    return ExitConditions(exit_code_ranges=[ExitCodeRangeMapping(start=start, end=end, exit_options=options)])


@pytest.fixture
def strict_job(scene):
    return scene.job(scene.pool(slots=2), task_failure_mode="performexitoptionsjobaction")


@pytest.mark.parametrize(
    ("command", "conditions", "frees_child"),
    [
        pytest.param(shell("exit 3"), on_code(3, SATISFY), True, id="listed code"),
        pytest.param(shell("exit 4"), on_code(3, SATISFY), False, id="unlisted code"),
        pytest.param(shell("exit 3"), on_code(3, BLOCK, default=SATISFY), False, id="code before default"),
        pytest.param(shell("exit 5"), on_range(2, 5, SATISFY), True, id="end of a range"),
        pytest.param(shell("exit 6"), ExitConditions(default=SATISFY), True, id="default"),
        pytest.param("true", ExitConditions(default=BLOCK), True, id="default spares zero"),
        pytest.param("true", on_code(0, BLOCK), False, id="listed zero"),
        pytest.param(
            MISSING_PROGRAM, ExitConditions(pre_processing_error=SATISFY, default=BLOCK), True, id="no launch"
        ),
        pytest.param(MISSING_PROGRAM, ExitConditions(default=SATISFY), True, id="no launch, default"),
    ],
)
def test_exit_options_decide_whether_a_child_may_run(scene, command, conditions, frees_child):
    job = scene.job(uses_task_dependencies=True)
    job.add(task("child", depends_on=after("parent")))

    parent = job.run(BatchTaskCreateOptions(id="parent", command_line=command, exit_conditions=conditions))

    assert (job.task("child").state != "active") is frees_child
    assert parent.result == ("success" if command == "true" else "failure")


def test_a_terminated_task_takes_its_default_options(batch, scene, gate):
    job = scene.job(uses_task_dependencies=True)
    job.add(task("parent", gate.hold, exit_conditions=ExitConditions(default=SATISFY)))
    job.add(task("child", depends_on=after("parent")))

    batch.terminate_task(job.id, "parent")

    assert job.finished("child").result == "success"


def test_a_failure_leaves_an_ordinary_job_alone(scene):
    job = scene.job()

    job.run(task("bad", "exit 1"))

    assert job.read().state == "active"


def test_a_failure_ends_a_job_that_acts_on_it_once_retries_are_spent(strict_job, gate):
    strict_job.add(task("held", gate.hold))

    assert strict_job.run(task("bad", "exit 1", constraints=retries(2))).retry_count == 2

    assert strict_job.wait("completed").execution_info.termination_reason == "TaskFailed"
    assert strict_job.finished("held").failure_info.code == "TaskEnded"


def test_the_job_action_none_spares_the_job(strict_job):
    strict_job.run(task("bad", "exit 3", exit_conditions=on_code(3, ExitOptions(job_action="none"))))

    assert strict_job.read().state == "active"


def test_the_job_action_disable_requeues_the_other_tasks(strict_job, gate):
    strict_job.add(task("held", gate.hold))
    gate.reached()

    strict_job.add(task("bad", "exit 3", exit_conditions=on_code(3, ExitOptions(job_action="disable"))))

    strict_job.wait("disabled")
    assert (strict_job.task("held").state, strict_job.task("held").execution_info.requeue_count) == ("active", 1)


def test_success_can_end_the_job_when_zero_is_listed(strict_job):
    strict_job.add(task("found", exit_conditions=on_code(0, ExitOptions(job_action="terminate"))))

    strict_job.wait("completed")
    assert strict_job.finished("found").result == "success"


@pytest.mark.parametrize(
    ("options", "field"), [(SATISFY, "dependencyAction"), (ExitOptions(job_action="none"), "jobAction")]
)
def test_an_action_needs_the_matching_setting_on_the_job(scene, options, field):
    job = scene.job(scene.pool(nodes=0))

    with refused(400, "InvalidPropertyValue") as caught:
        job.add(task("any", exit_conditions=ExitConditions(default=options)))

    assert field in caught.value.message


def test_a_job_that_is_already_disabling_still_becomes_disabled(scene, gate):
    job = scene.job(task_failure_mode="performexitoptionsjobaction")
    conditions = models.ExitConditions(default=models.ExitOptions(job_action="disable"))
    job.add(task("t", f"{gate.hold}; exit 1", exit_conditions=conditions))
    gate.reached()
    job.disable("wait")
    gate.open()
    assert job.wait("disabled").previous_state == "active"


def test_terminating_a_waiting_task_leaves_the_job_active_and_the_task_can_be_reactivated(batch, scene):
    pool = scene.pool(nodes=0)
    job = scene.job(pool, task_failure_mode="performexitoptionsjobaction")
    job.add(task("t"))
    batch.terminate_task(job.id, "t")
    assert (job.finished("t").failure_info.code, job.read().state) == ("TaskEnded", "active")
    batch.reactivate_task(job.id, "t")
    pool.resize(1).result()
    assert job.finished("t").result == "success"


def test_a_retention_time_without_an_amount_is_refused(scene):
    job = scene.job(scene.pool(nodes=0))
    with refused(400, "InvalidPropertyValue"):
        job.add(task("t", constraints={"retentionTime": "P"}))
    assert job.tasks() == []
    # The way to say zero with this SDK.
    job.add(task("t", constraints={"retentionTime": "PT0S"}))
    assert job.task("t").constraints["retentionTime"] == "PT0S"
