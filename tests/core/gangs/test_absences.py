"""A member never comes to a barrier. The barriers here are the real service's, driven by hand."""

import pytest

from batchyard.core.jobs import task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import ErrorReport
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.times import MINUTE, SECOND
from batchyard.training.barrier_status import barrier_records
from tests.core.gangs.test_root_cause import start, verdict
from tests.core.yard import gang_of, limited
from tests.support.machine import hosted

ABSENT = "/job:worker/task:3 (rank 3, on node-000001) did not arrive at barrier 'b', where 3 of 4 members waited."


@pytest.fixture
def service():
    return hosted(worker=4)


def report(yard, service):
    yard.agent.report_barriers(yard.process("train/coordinator"), barrier_records(service.coordinator))
    yard.settle()


def three_wait(yard, service, gang=None, timeout=None, **settings):
    start(yard, gang or gang_of(4), slots=2, **settings)
    calls = [service.member_barrier(rank, timeout=timeout) for rank in range(3)]
    report(yard, service)
    return calls


def cancel(yard):
    yard.do(task_operations.terminate_task, "job", "train", UNCONDITIONAL)


@pytest.mark.parametrize("heard_first", ["barrier", "exit"])
def test_the_absent_member_is_blamed_for_a_timeout(yard, service, heard_first):
    calls = three_wait(yard, service, timeout=5)
    service.wait(5)
    if heard_first == "barrier":
        report(yard, service)
    yard.finish("train/0", 1, stderr=f"error: {calls[0].message}")
    report(yard, service)
    found = verdict(yard)
    assert (found["code"], found["Rank"]) == ("GangMemberAbsent", "3")
    assert yard.task("train").failure.message.startswith(ABSENT)


def test_a_member_that_outlives_a_timeout_is_blamed_for_its_own_failure(yard, service):
    calls = three_wait(yard, service, timeout=5)
    service.wait(5)
    report(yard, service)
    yard.finish("train/0", 1, stderr=f"{calls[0].message}\nValueError: bad shape")
    assert verdict(yard)["Rank"] == "0"


def test_a_member_that_exits_with_0_without_arriving_is_blamed(yard, service):
    calls = three_wait(yard, service)
    yard.finish("train/3")
    service.update(ended={3: 0})
    report(yard, service)
    yard.finish("train/1", 1, stderr=calls[1].message)
    assert verdict(yard)["Rank"] == "3"
    assert "It had exited with code 0." in yard.task("train").failure.message


def test_the_member_that_never_registered_is_named_for_a_start_up_timeout(yard, service):
    start(yard, gang_of(4), slots=2)
    calls = [service.register(rank) for rank in (0, 1, 3)]
    service.wait(300)
    report(yard, service)
    yard.complain(yard.agent, yard.process("train/coordinator"), ErrorReport(message=calls[0].message, fatal=True))
    yard.settle()
    found = verdict(yard)
    assert (found["code"], found["Rank"]) == ("GangStartupTimeout", "2")


def test_the_absent_member_is_blamed_for_a_stall_though_it_wrote_last(yard, service):
    three_wait(yard, service, gang_of(4, stall_timeout="PT1M"))
    yard.wait(10 * SECOND)
    yard.agent.write(yard.process("train/3"), "loading")
    for _ in range(2):
        yard.wait(MINUTE)
    found = verdict(yard)
    assert (found["code"], found["Rank"]) == ("GangStalled", "3")
    assert ABSENT in yard.task("train").failure.message


@pytest.mark.parametrize("stop", [cancel, lambda yard: yard.wait(MINUTE + SECOND)], ids=["cancel", "time limit"])
def test_the_record_stays_true_as_the_members_are_stopped(yard, service, stop):
    calls = three_wait(yard, service, constraints=limited("PT1M"))
    assert "task:3 (rank 3, on node-000001) has not arrived at barrier 'b'" in yard.why("train").message
    yard.kills_work = False
    stop(yard)
    for asked in calls:
        asked.call.close()
    report(yard, service)
    yard.kills_work = True
    found = verdict(yard)
    assert (found["code"], found["Rank"]) == ("TaskEnded", "3")
    assert yard.task("train").failure.message.endswith(ABSENT)
    (barrier,) = yard.task("train").gang.barriers
    assert (barrier.state, barrier.arrived, barrier.missing) == ("abandoned", (0, 1, 2), (3,))


def test_nobody_is_blamed_for_a_barrier_that_passes_or_begins_after_a_cancel(yard, service):
    three_wait(yard, service)
    yard.kills_work = False
    cancel(yard)
    service.member_barrier(3)
    service.member_barrier(0, "saved")
    report(yard, service)
    yard.kills_work = True
    assert "Rank" not in verdict(yard)


def test_a_member_that_went_to_another_barrier_is_blamed(yard, service):
    start(yard, gang_of(4), slots=2)
    for rank, name in enumerate("abbb"):
        service.member_barrier(rank, name)
    report(yard, service)
    cancel(yard)
    assert verdict(yard)["Rank"] == "0"
    assert yard.task("train").failure.message.endswith("where 3 of 4 members waited. It was at barrier 'a'.")


def test_blame_passes_through_a_member_that_waits_for_another(yard):
    service = hosted(a=1, b=1, c=1)
    start(yard, GangSpec(roles=tuple(Role(name=name, num_tasks=1) for name in "abc")))
    call = service.member_barrier(0, "first", roles=("a", "b"), timeout=5)
    service.member_barrier(1, "second", roles=("b", "c"))
    service.wait(5)
    report(yard, service)
    yard.finish("train/0", 1, stderr=call.message)
    assert verdict(yard)["Rank"] == "2"
