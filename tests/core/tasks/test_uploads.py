import pytest

from batchyard.core.jobs import job_operations, task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import JobState, TaskState
from batchyard.model.specs.files import UploadCondition
from batchyard.model.specs.gangs import MultiInstanceSettings
from batchyard.model.specs.tasks import DependencyAction, ExitCodeMapping, ExitConditions, ExitOptions
from batchyard.model.times import HOUR, MINUTE
from tests.core.yard import after, gang_of, limited
from tests.simulator.parts import output_file

OUTPUTS = {"output_files": (output_file(),)}
SATISFY, BLOCK = (
    ExitOptions(dependency_action=action) for action in (DependencyAction.SATISFY, DependencyAction.BLOCK)
)
KINDS = pytest.mark.parametrize(("kind", "process"), [({}, "task"), ({"gang": gang_of(1)}, "task/0")])


@pytest.fixture
def yard(yard):
    yard.add_pool(nodes=2)
    yard.add_job(uses_task_dependencies=True)
    return yard


def lose_the_node(yard):
    yard.lose_node(yard.agent, "node-000001")
    yard.break_link(yard.agent)


@KINDS
def test_a_task_runs_on_until_the_files_of_its_last_try_are_up(yard, kind, process):
    files = tuple(map(output_file, UploadCondition))
    yard.add_tasks("task", output_files=files, constraints=limited("PT1M", retries=1), **kind)
    yard.finish(process, 1)
    assert not yard.agent.uploads
    yard.finish(process, 1)
    assert [upload.files for upload in yard.agent.uploads.values()] == [files[1:]]
    yard.do(task_operations.update_task, "job", "task", limited("PT1M", retries=5), UNCONDITIONAL)
    yard.wait(HOUR)
    yard.restart()
    assert (yard.task("task").state, yard.why("task").code) == (TaskState.RUNNING, "Uploading")
    yard.finish_uploads()
    assert (yard.task("task").exit_code, yard.task("task").retry_count) == (1, 1)


def test_files_go_up_after_a_time_limit_too(yard):
    yard.add_tasks("task", constraints=limited("PT1M"), **OUTPUTS)
    yard.wait(2 * MINUTE)
    yard.finish_uploads(fails=True)
    failure = yard.task("task").failure
    assert (failure.code, failure.details[-1].name) == ("TaskEnded", "UploadFailure")


def test_the_end_of_the_job_waits_for_an_upload(yard):
    yard.add_tasks("task", **OUTPUTS)
    yard.finish("task")
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL)
    assert yard.job.state is JobState.TERMINATING
    yard.finish_uploads()
    assert (yard.job.state, yard.task("task").failure) == (JobState.COMPLETED, None)


@KINDS
def test_terminating_the_task_itself_cuts_its_upload_short(yard, kind, process):
    yard.add_tasks("task", **OUTPUTS, **kind)
    yard.finish(process)
    yard.do(task_operations.terminate_task, "job", "task", UNCONDITIONAL)
    assert (yard.agent.uploads, yard.task("task").failure.code) == ({}, "TaskEnded")
    assert yard.task("task").failure.details[-1].name == "UploadFailure"


def test_a_job_that_is_ended_by_force_says_that_it_skipped_the_upload(yard):
    yard.add_tasks("task", **OUTPUTS)
    yard.do(job_operations.terminate_job, "job", "UserTerminate", True, UNCONDITIONAL)
    assert yard.task("task").failure.details[-1].name == "UploadFailure"


@KINDS
@pytest.mark.parametrize("cleanly", [True, False])
def test_a_new_agent_uploads_again_and_the_task_does_not_run_again(yard, kind, process, cleanly):
    yard.add_tasks("task", **OUTPUTS, **kind)
    yard.finish(process)
    yard.restart_agent(yard.agent, cleanly=cleanly)
    yard.reconnect()
    yard.finish_uploads()
    assert (yard.why("task").code, yard.task("task").requeue_count) == ("Succeeded", 0)


def test_a_task_whose_files_are_lost_in_the_upload_runs_again(yard):
    yard.add_tasks("task", **OUTPUTS)
    yard.finish("task")
    lose_the_node(yard)
    yard.reconnect()
    assert (yard.busy, yard.task("task").requeue_count) == ({"task"}, 1)


def test_a_task_that_ends_just_as_its_node_is_found_lost_runs_again(yard):
    yard.add_tasks("task", **OUTPUTS)
    lose_the_node(yard)
    yard.connect(yard.agent)
    yard.finish("task")
    assert (yard.agent.uploads, yard.busy, yard.task("task").requeue_count) == ({}, {"task"}, 1)


def test_a_terminated_task_does_not_run_again_for_its_lost_files(yard):
    yard.add_tasks("task", **OUTPUTS)
    yard.do(task_operations.terminate_task, "job", "task", UNCONDITIONAL)
    lose_the_node(yard)
    yard.reconnect()
    assert (yard.task("task").state, yard.busy) == (TaskState.COMPLETED, set())


def test_a_gang_whose_files_are_lost_fails_and_says_so(yard):
    yard.add_tasks("train", gang=gang_of(1), **OUTPUTS)
    yard.end(yard.agent, yard.process("train/0"))
    lose_the_node(yard)
    yard.reconnect()
    assert yard.task("train").failure.code == "FileUploadMiscError"
    assert "lost with the directory of node-000001" in yard.why("train").message


def test_every_member_of_a_gang_uploads_under_its_own_prefix(yard):
    yard.add_tasks("train", gang=gang_of(2), **OUTPUTS)
    yard.finish("train/0")
    yard.finish("train/1")
    assert [upload.prefix for upload in yard.agent.uploads.values()] == ["", "member-1/"]


def test_of_a_multi_instance_task_only_the_primary_uploads(yard):
    settings = MultiInstanceSettings(coordination_command_line="serve", number_of_instances=2)
    yard.add_tasks("mpi", multi_instance_settings=settings, **OUTPUTS)
    for process in ("mpi/0", "mpi/1", "mpi/0"):
        yard.finish(process)
    assert [upload.launch.directory for upload in yard.agent.uploads.values()] == ["workitems/job/job-1/mpi/0"]


@pytest.mark.parametrize(
    ("conditions", "child_runs"),
    [
        (None, False),
        (ExitConditions(default=SATISFY), True),
        (ExitConditions(file_upload_error=SATISFY, default=BLOCK), True),
        (ExitConditions(file_upload_error=BLOCK, default=SATISFY), False),
        (ExitConditions(file_upload_error=BLOCK, exit_codes=(ExitCodeMapping(code=0, exit_options=SATISFY),)), True),
    ],
)
def test_a_failed_upload_fails_the_task_and_chooses_its_exit_options(yard, conditions, child_runs):
    yard.add_tasks("task", exit_conditions=conditions, constraints=limited("PT1H", retries=1), **OUTPUTS)
    yard.add_tasks("child", depends_on=after("task"))
    yard.finish("task")
    yard.finish_uploads(fails=True)
    task = yard.task("task")
    assert (task.exit_code, task.failure.code, task.retry_count) == (0, "FileUploadMiscError", 0)
    assert ("child" in yard.busy) == child_runs
