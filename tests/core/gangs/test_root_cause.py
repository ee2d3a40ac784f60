"""How an attempt ends, and who is blamed."""

import pytest

from batchyard.core.jobs import task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.records import ErrorReport, TaskState
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.times import HOUR, MINUTE, SECOND
from tests.core.yard import gang_of, limited
from tests.simulator.agent import PEER_LOST


def start(yard, gang=None, slots=1, **settings):
    yard.add_pool(nodes=3, slots=slots)
    yard.add_job()
    yard.add_tasks("train", gang=gang or gang_of(3), **settings)


def verdict(yard):
    """The code and details of the failure, once the members have had their warning."""
    yard.wait(2 * SECOND)
    task = yard.task("train")
    assert (task.state, yard.running) == (TaskState.COMPLETED, {})
    return {"code": task.failure.code} | {detail.name: detail.value for detail in task.failure.details}


def complain(yard, **error_report):
    yard.complain(yard.agent, yard.process("train/coordinator"), ErrorReport(message="It is late.", **error_report))
    yard.settle()


def test_the_first_to_fail_is_blamed_and_the_rest_are_told_before_they_are_stopped(yard):
    start(yard)
    yard.finish("train/1", 3, stderr="boom")
    assert yard.process("train/coordinator").gang_status.culprit == 1
    yard.finish("train/0", 4, stderr="bang")
    assert "train/2" in yard.running
    facts = {"Member": "/job:worker/task:1", "Rank": "1", "NodeId": "node-000002", "ExitCode": "3"}
    assert verdict(yard) == {"code": "GangMemberFailed", **facts, "StderrTail": "boom"}


def test_a_cause_that_comes_in_behind_its_secondary_failures_is_blamed(yard):
    start(yard, gang_of(4), slots=2)
    yard.finish("train/0", 1, stderr=PEER_LOST)
    yard.finish("train/1", 1, stderr=PEER_LOST)
    yard.wait(4 * SECOND)
    yard.finish("train/2", 137)
    assert verdict(yard)["Rank"] == "2"


def test_the_first_secondary_failure_is_blamed_when_no_cause_comes(yard):
    start(yard, gang_of(4), slots=2)
    yard.finish("train/3")
    yard.finish("train/1", 1, stderr=PEER_LOST)
    yard.wait(4 * SECOND)
    yard.finish("train/0", 1, stderr=PEER_LOST)
    yard.wait(2 * SECOND)
    assert verdict(yard)["Rank"] == "1"
    assert "task:3 (rank 3, on node-000001) had exited with code 0" in yard.task("train").failure.message


def test_the_wait_for_a_cause_lasts_while_a_machine_is_out_of_reach(yard):
    start(yard)
    yard.finish("train/0", 1, stderr=PEER_LOST)
    yard.break_link(yard.agent)
    yard.finish("train/1", 9)
    yard.wait(HOUR)
    yard.reconnect()
    assert verdict(yard)["Rank"] == "1"


def test_a_member_that_raised_and_hangs_is_blamed_on_the_word_of_the_service(yard):
    start(yard)
    yard.finish("train/0", 1, stderr=PEER_LOST)
    complain(yard, fatal=True, rank=2)
    found = verdict(yard)
    assert (found["Rank"], "ExitCode" in found) == ("2", False)


def test_a_error_report_made_while_the_server_was_down_is_heard(yard):
    start(yard)
    yard.restart_server()
    complain(yard, fatal=True)
    yard.reconnect()
    assert verdict(yard) == {"code": "GangStartupTimeout"}


def test_a_error_report_that_is_not_fatal_only_adds_to_a_later_verdict(yard):
    start(yard)
    complain(yard, rank=2)
    yard.wait(HOUR)
    yard.finish("train/0", 1)
    assert verdict(yard)["Rank"] == "0"
    assert "It is late." in yard.task("train").failure.message


def test_the_death_of_the_service_fails_the_gang(yard):
    start(yard)
    yard.finish("train/coordinator", 1, stderr="no port")
    assert verdict(yard) == {"code": "GangCoordinatorFailed", "StderrTail": "no port"}


def test_background_members_are_stopped_when_the_others_have_succeeded(yard):
    start(yard, gang_of(2, Role(name="ps", num_tasks=1, background=True)))
    yard.finish("train/0")
    yard.finish("train/1")
    task = yard.task("train")
    assert (task.exit_code, task.failure, task.gang.members[2].execution.failure, yard.running) == (0, None, None, {})


def test_a_terminated_gang_does_not_show_the_success_of_a_member_as_its_own(yard):
    start(yard)
    yard.finish("train/0")
    yard.do(task_operations.terminate_task, "job", "train", UNCONDITIONAL)
    assert (verdict(yard)["code"], yard.task("train").exit_code) == ("TaskEnded", None)


def test_a_large_gang_keeps_only_the_stderr_that_its_result_can_quote(yard):
    start(yard, gang_of(40), slots=14)
    for rank in range(5, 15):
        yard.finish(f"train/{rank}", 1, stderr=PEER_LOST)
    yard.finish("train/20", 1, stderr="boom")
    assert verdict(yard)["StderrTail"] == "boom"
    assert [rank for rank, m in enumerate(yard.task("train").gang.members) if m.execution.stderr_tail] == [5, 20]


def test_retries_restart_the_whole_gang_until_they_run_out(yard):
    start(yard, constraints=limited("PT1H", retries=1))
    yard.finish("train/0")
    yard.finish("train/1", 1)
    yard.wait(2 * SECOND)
    assert [yard.process(f"train/{rank}").launch.environment["BATCHYARD_ATTEMPT"] for rank in range(3)] == ["2"] * 3
    yard.finish("train/2", 1)
    assert (verdict(yard)["Rank"], yard.task("train").retry_count) == ("2", 1)


def test_a_stall_is_counted_from_the_last_output_of_any_member(yard):
    start(yard, gang_of(3, stall_timeout="PT10M"))
    for rank in (0, 2):
        yard.wait(2 * MINUTE)
        yard.agent.write(yard.process(f"train/{rank}"), f"step of {rank}")
    for _ in range(9):
        yard.wait(MINUTE)
    assert yard.task("train").gang.verdict is None
    yard.wait(MINUTE + SECOND)
    found = verdict(yard)
    assert (found["code"], found["Rank"]) == ("GangStalled", "1")
    assert found["/job:worker/task:2"].endswith(" step of 2")
    assert yard.task("train").failure.message.startswith("No member has written output for 10 min. ")


@pytest.mark.parametrize(("exit_code", "is_told"), [(137, True), (143, False), (0, False)])
def test_a_time_limit_names_the_member_that_was_killed_before_it_had_saved(yard, exit_code, is_told):
    yard.kills_work = False
    start(yard, gang_of(2), constraints=limited("PT10S"))
    yard.wait(11 * SECOND)
    yard.finish("train/0", 0)
    yard.finish("train/1", exit_code)
    yard.finish("train/coordinator")
    failure = yard.task("train").failure
    assert ("/job:worker/task:1 was killed by SIGKILL" in failure.message) == is_told
    # `run` would print a detail that differs from the message after it.
    assert [detail.value for detail in failure.details] == [failure.message]


def test_the_absence_of_the_server_is_no_stall(yard):
    start(yard, gang_of(3, stall_timeout="PT10M"))
    yard.restart_server()
    yard.wait(HOUR)
    yard.agent.write(yard.process("train/1"), "step")
    yard.reconnect()
    assert yard.task("train").gang.verdict is None
    yard.wait(11 * MINUTE)
    assert verdict(yard)["code"] == "GangStalled"


REFUSED = "db: Connection refused"


@pytest.mark.parametrize(("seconds_before", "fails"), [(0, False), (3, True)])
def test_a_background_member_is_excused_only_by_a_peer_that_has_just_finished(yard, seconds_before, fails):
    start(yard, GangSpec(roles=(Role(name="a", num_tasks=1), Role(name="b", num_tasks=1, background=True))))
    yard.finish("train/1", 9, stderr=REFUSED)
    yard.wait(seconds_before * SECOND)
    yard.finish("train/0")
    assert (yard.task("train").state, yard.task("train").failure is not None) == (TaskState.COMPLETED, fails)


def test_a_killed_member_is_not_excused_by_what_it_once_logged(yard):
    start(yard)
    yard.finish("train/1", 137, stderr=REFUSED)
    yard.finish("train/0", 1, stderr="peer 1 went away")
    assert verdict(yard)["Rank"] == "1"


def test_a_plain_lost_connection_is_blamed_before_a_lost_peer_and_the_doubt_is_stated(yard):
    start(yard)
    yard.finish("train/0", 1, stderr="DistNetworkError: the store is gone")
    yard.finish("train/1", 1, stderr=REFUSED)
    yard.wait(6 * SECOND)
    assert verdict(yard)["Rank"] == "1"
    assert yard.task("train").failure.message.endswith("with one that still ran: /job:worker/task:2.")


def test_a_member_that_gave_up_at_a_barrier_is_not_said_to_have_failed_first(yard):
    start(yard)
    complain(yard)
    yard.finish("train/1", 1, stderr="error: It is late.")
    verdict(yard)
    assert yard.task("train").failure.message.startswith("It is late. /job:worker/task:1 (rank 1, on node-000002) was")
