import pytest

from batchyard.core.jobs import task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.tasks import (
    Dependencies,
    DependencyAction,
    ExitCodeMapping,
    ExitConditions,
    ExitOptions,
    TaskIdRange,
)
from batchyard.store.database import Database
from tests.core.yard import after, gang_of


@pytest.fixture(autouse=True)
def job(yard):
    yard.add_pool(slots=4)
    yard.add_job(uses_task_dependencies=True)


def test_a_dependant_is_placed_in_the_commit_that_ends_its_parent(yard):
    yard.add_tasks("parent")
    yard.add_tasks("child", depends_on=after("PARENT"))
    yard.finish("parent")
    assert yard.running.keys() == {"child"}
    assert yard.task("child").start_time == yard.task("parent").state_time


@pytest.mark.parametrize("is_terminated", [False, True])
def test_a_listed_exit_code_frees_a_child_only_if_the_parent_was_not_stopped(yard, is_terminated):
    listed = ExitCodeMapping(code=2, exit_options=ExitOptions(dependency_action=DependencyAction.SATISFY))
    yard.add_tasks("parent", gang=gang_of(1), exit_conditions=ExitConditions(exit_codes=(listed,)))
    yard.add_tasks("child", depends_on=after("parent"))
    process = yard.process("parent/0")
    if is_terminated:
        yard.apply(task_operations.terminate_task, "job", "parent", UNCONDITIONAL)
        yard.deliver_commands(yard.agent)
    yard.end(yard.agent, process, 2)
    yard.settle()
    assert (yard.task("parent").exit_code, yard.task("child").blocked) == (2, is_terminated)


def test_a_huge_range_waits_for_its_first_missing_number(yard):
    yard.add_tasks("last", depends_on=after((1, 2**31 - 1)))
    yard.add_tasks("1", "2", "4")
    for task_id in "421":
        yard.finish(task_id)
    assert yard.why("last").message == "The task waits for 3, which has not been added to the job."


def test_a_range_takes_a_number_in_any_spelling_but_an_id_does_not(yard):
    yard.add_tasks("04", "4")
    yard.add_tasks("by-range", depends_on=after((4, 4)))
    yard.add_tasks("by-id", depends_on=after("4"))
    yard.finish("04")
    assert yard.running.keys() == {"4", "by-range"}


def test_a_number_is_not_lost_while_another_spelling_of_it_runs(yard):
    yard.add_tasks("4", "04")
    yard.add_tasks("child", depends_on=after((4, 4)))
    yard.finish("4", exit_code=1)
    assert yard.why("child").code == "WaitingForParent"


def test_a_half_satisfied_range_survives_a_restart(yard):
    yard.add_tasks("1", "2")
    yard.add_tasks("child", depends_on=after((1, 2)))
    yard.finish("1")
    yard.restart_server()
    yard.reconnect()
    assert yard.running.keys() == {"2"}
    yard.finish("2")
    assert yard.running.keys() == {"child"}


def test_a_range_with_a_prefix_waits_for_every_task_that_it_names(yard):
    whole = Dependencies(task_id_ranges=(TaskIdRange(prefix="Fit-", start=9, end=11, digits=2),))
    yard.add_tasks("fit-09", "fit-10", "FIT-11", "10")
    yard.add_tasks("merge", depends_on=whole)
    for task_id in ("10", "FIT-11", "fit-09"):
        yard.finish(task_id)
    yard.restart()
    assert yard.running.keys() == {"fit-10"}
    assert "waits for fit-10" in yard.why("merge").message
    yard.finish("fit-10")
    assert yard.running.keys() == {"merge"}


@pytest.mark.parametrize("prefix", [None, "fit-"])
def test_overlapping_ranges_look_each_parent_up_once(yard, monkeypatch, prefix):
    names = [f"{prefix or ''}{number}" for number in range(40)]
    for name in names:
        yard.add_tasks(name)
        yard.finish(name)
    lookups = []
    for method in (Database.is_satisfied, Database.first_unsatisfied):
        monkeypatch.setattr(Database, method.__name__, lambda *key, look=method: lookups.append(key) or look(*key))
    ranges = tuple(TaskIdRange(prefix=prefix, start=start, end=39) for start in reversed(range(40)))
    yard.add_tasks("merge", depends_on=Dependencies(task_id_ranges=ranges * 10))
    assert yard.running.keys() == {"merge"}
    assert len(lookups) < 2 * len(names)
