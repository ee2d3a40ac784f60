"""Small outputs come with a task's result, and the task completes only when the server has stored them."""

import pytest

from batchyard.core.tasks import prefetch
from batchyard.model.protocol.messages import Collect, Store
from batchyard.model.records import OrderKind, TaskState
from batchyard.model.specs.files import UploadCondition
from batchyard.model.specs.runs import RunSettings
from batchyard.model.times import SECOND
from tests.simulator.parts import output_file

FIRST = prefetch.PROVING_RUNS + 3


def sweep(yard, tasks, outputs=("*",), **task):
    yard.agent.writes_little = lambda launch: True
    yard.add_pool()
    yard.add_job(run=RunSettings(outputs=outputs))
    yard.add_tasks(*map(str, range(tasks)), **task)


def kinds(yard):
    return [type(each) for each in yard.agent.uploads.values()]


def slots_of_uploads(yard):
    return [order.slots for order in yard.view.orders.values() if order.kind is OrderKind.UPLOAD]


@pytest.fixture
def handed_on(yard):
    """The task FIRST has ended, and the next has its slot."""
    sweep(yard, FIRST + 4)
    for number in range(FIRST):
        yard.finish(str(number))
        yard.finish_uploads()
    yard.finish(str(FIRST))
    return yard


def test_a_task_succeeds_only_once_its_parcel_is_stored(yard):
    sweep(yard, 1)
    yard.finish("0")
    assert (kinds(yard), slots_of_uploads(yard), yard.task("0").state) == ([Store], [1], TaskState.RUNNING)
    yard.finish_uploads()
    task = yard.task("0")
    assert (task.state, task.failure, task.private.tally.outputs) == (TaskState.COMPLETED, None, 1)
    assert yard.job.has_unfetched_outputs


def test_a_task_without_outputs_needs_no_second_order(yard):
    sweep(yard, 1, outputs=())
    yard.finish("0")
    assert (yard.task("0").state, yard.task("0").private.tally.left) == (TaskState.COMPLETED, 1)


def test_the_next_task_runs_while_a_parcel_is_stored(handed_on):
    assert (kinds(handed_on), slots_of_uploads(handed_on)) == ([Store], [0])
    assert [handed_on.task(str(FIRST + n)).state for n in (0, 1)] == [TaskState.RUNNING] * 2


@pytest.mark.parametrize("mishap", [lambda yard: yard.finish_uploads(fails=True), lambda yard: yard.restart()])
def test_a_parcel_that_is_not_stored_is_collected_after_all(handed_on, mishap):
    mishap(handed_on)
    assert (kinds(handed_on), slots_of_uploads(handed_on)) == ([Collect], [0])
    handed_on.finish_uploads()
    task = handed_on.task(str(FIRST))
    assert (task.state, task.failure, task.tries) == (TaskState.COMPLETED, None, 1)


@pytest.mark.parametrize("has_told", [True, False])
@pytest.mark.parametrize(
    ("kernel", "is_synced", "tries"), [("first", False, 1), ("second", True, 1), ("second", False, 2)]
)
def test_outputs_that_a_power_cut_may_have_emptied_are_made_again(yard, kernel, is_synced, tries, has_told):
    yard.agent.kernel = "first"
    yard.restart()
    sweep(yard, 1)
    (process,) = yard.agent.processes.values()
    if has_told:
        yard.finish("0")
    yard.restart_server()
    if not has_told:
        yard.agent.end(process)
    yard.agent.start_kernel(kernel, is_synced=is_synced)
    yard.restart_agent(yard.agent, cleanly=False)
    yard.reconnect()
    if tries == 2:
        assert not kinds(yard)
        yard.finish("0")
    yard.finish_uploads()
    task = yard.task("0")
    assert (task.state, task.failure, task.tries) == (TaskState.COMPLETED, None, tries)


def test_tasks_do_not_outrun_storage(yard, monkeypatch):
    monkeypatch.setattr(prefetch, "_MOST_UPLOADS", 3)
    sweep(yard, 30)
    for number in range(30):
        if not yard.running:
            break
        yard.wait(SECOND // 10)
        yard.finish(str(number))
        if number < FIRST:
            yard.finish_uploads()
    assert not yard.running
    assert 3 < len(slots_of_uploads(yard)) <= 6
    yard.finish_uploads()
    assert yard.running


@pytest.mark.parametrize(
    "settings", [{"outputs": ("../stdout.txt",)}, {"output_files": (output_file(UploadCondition.FAILURE),)}]
)
def test_a_task_with_more_to_send_gets_no_parcel(yard, settings):
    sweep(yard, 1, **settings)
    yard.finish("0")
    assert kinds(yard) == [Collect]


@pytest.mark.parametrize("is_sent_again", [False, True])
def test_a_task_that_left_nothing_succeeds_with_the_upload_of_its_output_files(yard, is_sent_again):
    yard.agent.writes_files = lambda launch: False
    sweep(yard, 1, output_files=(output_file(),))
    yard.finish("0")
    if is_sent_again:
        yard.restart_agent(yard.agent, cleanly=True)
        yard.reconnect()
    (order,) = yard.agent.uploads
    yard.end_upload(yard.agent, order)
    yard.exchange()
    task = yard.task("0")
    assert (kinds(yard), task.state, task.failure, task.private.tally) == ([], TaskState.COMPLETED, None, None)
