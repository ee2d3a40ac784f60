"""The coordinator as it runs under the scheduler, which has the last word on who failed."""

import pytest

from batchyard.model.specs.gangs import Framework
from batchyard.training.barrier_status import barrier_records
from batchyard.training.coordination.calls import Code
from batchyard.training.coordination.coordinator import PREEMPTION_KEY
from batchyard.training.coordination.roster import ErrorPush, PortProbe
from tests.support.machine import hosted


def tensorflow(**roles):
    return hosted(Framework.TENSORFLOW, **roles).start(is_jax=False)


def verdicts(gang):
    return [(error_report.fatal, error_report.rank) for error_report in gang.error_reports]


def test_silence_is_reported_and_only_the_verdict_fails_anyone():
    gang = hosted(worker=2).start()
    calls = [
        gang.poll(0),
        gang.barrier(0, timeout=1000),
        gang.member_barrier(0),
        gang.ask(gang.coordinator.keys.get, "k"),
    ]
    gang.wait(50)
    gang.heartbeat(0)
    gang.wait(50)
    assert verdicts(gang) == [(True, 1)]
    assert {call.code for call in calls} == {"waits"}
    gang.update(failure="it froze", culprit=1)
    for call in [*calls, gang.heartbeat(0), gang.register(0)]:
        assert (call.code, call.message) == (
            "UNAVAILABLE",
            "Batchyard is stopping this gang: /job:worker/task:1: it froze",
        )


@pytest.mark.parametrize("exit_code", [0, 1, None])
def test_a_member_that_has_ended_is_not_silent(exit_code):
    gang = hosted(worker=1).start()
    gang.update(ended={0: exit_code})
    gang.wait(1000)
    assert gang.error_reports == []


@pytest.mark.parametrize(("has_exited", "expected"), [(True, []), (False, [(True, 0)])])
def test_silent_tensorflow_is_blamed_only_if_its_process_is_still_there(has_exited, expected):
    gang = tensorflow(worker=1)
    gang.wait(59)
    assert gang.effects(PortProbe) == []
    gang.wait(1)
    (probe,) = gang.effects(PortProbe)
    gang.coordinator.health.judge_silence(probe.task, has_exited=has_exited)
    assert verdicts(gang) == expected


def test_the_verdict_is_pushed_once_to_each_living_trainer():
    gang = tensorflow(evaluator=1, chief=1, worker=2)
    assert [gang.wait_for_all(rank).code for rank in (1, 2, 3)] == ["waits", "waits", "OK"]
    for _ in range(2):
        gang.update(ended={2: 9}, failure="/job:worker/task:0 exited with code 9", culprit=2)
    assert [push.address for push in gang.effects(ErrorPush)] == ["h1:70", "h3:70"]


def test_a_report_is_fatal_unless_it_follows_from_a_death():
    gang = tensorflow(worker=3)
    gang.report(0, Code.UNAVAILABLE, "the peer is gone")
    gang.report(1, Code.INVALID_ARGUMENT, "shapes differ")
    gang.update(ended={2: 1})
    gang.report(0, Code.INTERNAL, "collective aborted")
    assert verdicts(gang) == [(True, 1)]
    assert "shapes differ" in gang.error_reports[0].message


def test_a_start_up_timeout_is_fatal_and_a_barriers_is_not():
    gang = hosted(worker=2)
    registering, waiting = gang.register(0), gang.member_barrier(0, timeout=5)
    gang.wait(5)
    gang.wait(295)
    assert verdicts(gang) == [(False, None), (True, None)]
    assert [error_report.message for error_report in gang.error_reports] == [waiting.message, registering.message]


def test_nobody_waits_for_a_member_that_has_finished():
    gang = hosted(worker=2)
    before = [gang.register(0), gang.member_barrier(0)]
    gang.update(ended={1: 0})
    for call in [*before, gang.member_barrier(0), gang.barrier(0)]:
        assert call.code == "FAILED_PRECONDITION"
        assert "Missing: /job:worker/task:1 (node n1, h1:70, exited with code 0)" in call.message


@pytest.mark.parametrize("exit_code", [3, None])
def test_any_other_end_leaves_the_rest_waiting_for_the_verdict(exit_code):
    gang = hosted(worker=2).start()
    calls = [gang.barrier(0), gang.member_barrier(0)]
    gang.update(ended={1: exit_code})
    assert [call.code for call in calls] == ["waits", "waits"]


def test_a_barriers_timeout_tells_absentees_that_run_from_those_that_exited_or_are_lost():
    gang = hosted(worker=4).start()
    call = gang.member_barrier(0, timeout=5)
    gang.update(ended={2: 3, 3: None})
    gang.wait(5)
    arrived, _, missing = call.message.partition("Missing: ")
    assert (call.code, "/job:worker/task:0" in arrived) == ("DEADLINE_EXCEEDED", True)
    for rank, condition in ((1, "running"), (2, "exited with code 3"), (3, "lost")):
        assert f"/job:worker/task:{rank} (node n{rank}, h{rank}:70, {condition})" in missing


def test_a_member_that_stops_waiting_stays_on_record_and_is_still_needed():
    gang = hosted(worker=3)
    gang.member_barrier(0, timeout=5)
    gang.member_barrier(1).call.close()
    last = gang.member_barrier(2)
    gang.wait(5)
    assert "Missing: /job:worker/task:1 (node n1, h1:70, stopped waiting, running)" in last.message
    (record,) = barrier_records(gang.coordinator)
    assert (record.state, record.arrived, record.missing, record.left) == ("failed", (0, 1, 2), (), (1,))


def test_the_record_of_barriers_keeps_to_its_stated_limits():
    gang = hosted(worker=2)
    for number in range(50):
        gang.member_barrier(0, f"{number}" + "x" * 2000)
    records = barrier_records(gang.coordinator)
    assert ([each.number for each in records], len(records[0].title)) == (list(range(11, 51)), 1000)


def test_one_alone_at_shutdown_is_released_without_disturbing_the_rest():
    gang = hosted(worker=2).start()
    polls, waiting, leaving = [gang.poll(0), gang.poll(1)], gang.barrier(1), gang.shut_down(0)
    gang.wait(1.9)
    assert leaving.code == "waits"
    gang.wait(0.1)
    assert [call.code for call in (leaving, *polls, waiting)] == ["OK", "CANCELLED", "waits", "waits"]
    assert (gang.shut_down(1).code, polls[1].code, gang.error_reports) == ("OK", "CANCELLED", [])


def test_a_member_may_start_its_next_script_while_another_is_still_in_the_first():
    gang = hosted(worker=2).start()
    gang.coordinator.keys.insert("topology", b"old", overwrite=False)
    gang.shut_down(0)
    gang.wait(2)
    early = gang.register(0, 2)
    assert (early.code, gang.coordinator.keys.try_get("topology")) == ("waits", b"old")
    gang.shut_down(1)
    assert (gang.register(1, 2).code, early.code) == ("OK", "OK")
    assert gang.do(gang.coordinator.keys.try_get, "topology").code == "NOT_FOUND"


def test_preemption_wakes_those_who_wait_for_the_notice():
    gang = hosted(worker=1)
    calls = [gang.ask(keys.get, PREEMPTION_KEY) for keys in (gang.coordinator.keys, gang.coordinator.member_keys)]
    gang.update(preempted=True)
    assert [call.answers for call in calls] == [[b"2030-01-01T00:00:00+00:00"]] * 2


def test_a_members_barrier_leaves_out_background_roles_unless_named():
    gang = hosted(background=["ps"], ps=1, worker=2)
    assert gang.member_barrier(0).code == "INVALID_ARGUMENT"
    assert [gang.member_barrier(rank).code for rank in (1, 2)] == ["waits", "OK"]
    assert [gang.member_barrier(rank, roles=["worker", "ps"]).code for rank in (1, 2, 0)] == ["waits", "waits", "OK"]


def test_an_interrupted_caller_has_not_arrived():
    gang = hosted(worker=2)
    first = gang.member_barrier(0, timeout=1)
    assert gang.member_barrier(0).code == "FAILED_PRECONDITION"
    first.call.close()
    second = gang.member_barrier(1)
    gang.wait(5)
    assert (second.code, gang.member_barrier(0).code, second.code) == ("waits", "OK", "OK")


def test_nobody_waits_for_a_member_that_finished_while_its_call_was_still_open():
    gang = hosted(worker=3)
    waiting, orphan = gang.member_barrier(0), gang.member_barrier(1)
    gang.update(ended={1: 0})
    orphan.call.close()
    assert waiting.code == "FAILED_PRECONDITION"
