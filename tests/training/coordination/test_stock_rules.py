"""The coordinator as `batchyard coordinator` runs it. tests/frameworks holds it against the frameworks' own servers."""

import pytest

from batchyard.training.coordination.calls import LONGEST_MESSAGE, Code, clip
from batchyard.training.coordination.roster import ErrorPush
from tests.support.machine import hosted, stock


def test_jax_registers_together_and_tensorflow_alone():
    gang = stock(2)
    first = gang.register(0)
    assert first.code == "waits"
    assert (gang.register(1).code, first.code) == ("OK", "OK")
    assert stock(2).register(0, is_jax=False).code == "OK"


def test_devices_are_joined_in_order_of_task():
    gang = stock(2).start(is_jax=False)
    calls = [gang.wait_for_all(1, b"c"), gang.wait_for_all(0, b"a", b"b")]
    assert [call.code for call in calls] == ["OK", "OK"]
    assert gang.coordinator.registration.devices() == [b"a", b"b", b"c"]


def test_a_newer_incarnation_replaces_one_that_still_waits():
    gang = stock(2)
    older, newer = gang.register(0, 1), gang.register(0, 2)
    gang.register(1)
    assert (older.code, newer.code, gang.heartbeat(0, 2).code) == ("ALREADY_EXISTS", "OK", "OK")


def test_start_up_times_out_just_before_the_callers_own_deadline():
    gang = stock(3)
    patient, hasty = gang.register(0), gang.register(2, deadline=20)
    gang.wait(18.9)
    assert hasty.code == "waits"
    gang.wait(0.1)
    assert (patient.code, hasty.code) == ("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED")
    assert hasty.message == (
        "Start-up timed out after 19 s. 2 of 3 arrived: /job:worker/task:0, /job:worker/task:2. "
        "Missing: /job:worker/task:1 (node n1, h1:70, never registered)."
    )


def test_silence_fails_polls_barriers_and_later_heartbeats():
    gang = stock(2).start()
    poll, waiting = gang.poll(0), gang.barrier(0, timeout=1000)
    gang.wait(99)
    gang.heartbeat(0)
    assert poll.code == "waits"
    gang.wait(1)
    assert (poll.code, waiting.code) == ("UNAVAILABLE", "INTERNAL")
    assert "/job:worker/task:1 has sent no heartbeat for 100 s" in poll.message
    assert [gang.heartbeat(1).code, gang.barrier(0, "new").code] == ["ABORTED", "INTERNAL"]


def test_tensorflow_is_told_by_a_push_and_by_its_heartbeat_until_the_culprit_is_reset():
    gang = stock(2).start(is_jax=False)
    gang.report(1, Code.DATA_LOSS, "bad disk")
    assert [(push.address, push.failure.source) for push in gang.effects(ErrorPush)] == [("h0:70", 1)]
    assert gang.heartbeat(0).code == "DATA_LOSS"
    assert gang.register(1, 2, is_jax=False).code == "ABORTED"
    gang.do(gang.coordinator.health.reset, gang.members[1])
    assert [gang.register(1, 2, is_jax=False).code, gang.heartbeat(0).code] == ["OK", "OK"]


def test_a_recoverable_task_fails_alone_and_comes_back():
    gang = stock(2).start(recoverable=True)
    poll = gang.poll(0)
    gang.report(1, Code.INTERNAL, "oops")
    assert (gang.register(1, 2, recoverable=True).code, poll.code) == ("OK", "waits")


def test_shutdown_waits_for_all_or_fails_all():
    gang = stock(2, shutdown_timeout=5).start()
    poll, leaving = gang.poll(1), gang.shut_down(0)
    gang.wait(5)
    assert (leaving.code, poll.code) == ("INTERNAL", "INTERNAL")
    assert "Missing: /job:worker/task:1 (node n1, h1:70, running)" in leaving.message


def test_the_run_after_a_shutdown_starts_afresh():
    gang = stock(2)
    for incarnation in (1, 2):
        gang.start(incarnation=incarnation)
        assert gang.do(gang.coordinator.keys.insert, "k", b"", overwrite=False).code == "OK"
        for step in (gang.barrier, gang.shut_down):
            first = step(0)
            assert (first.code, step(1).code, first.code) == ("waits", "OK", "OK")


def test_a_latecomer_gets_the_timeout_and_the_name_can_be_used_again():
    gang = stock(2).start()
    first = gang.barrier(0, timeout=3)
    gang.wait(3)
    assert first.answers[0].barrier == ("b", 0)
    assert gang.barrier(1).answers == first.answers
    assert [gang.barrier(rank, counter=1).code for rank in (0, 1)] == ["waits", "OK"]


@pytest.mark.parametrize(
    ("wrong", "code"),
    [
        ({"rank": 1, "ranks": (0, 1, 2)}, "INVALID_ARGUMENT"),
        ({"rank": 1}, "INVALID_ARGUMENT"),
        ({"rank": 2, "ranks": (0, 1)}, "INVALID_ARGUMENT"),
        ({"rank": 1, "ranks": (0, 1), "counter": 1}, "INTERNAL"),
    ],
)
def test_a_wrong_call_fails_those_who_wait(wrong, code):
    gang = stock(3).start()
    waiting = gang.barrier(0, ranks=(1, 0))
    assert (gang.barrier(**wrong).code, waiting.code) == (code, code)


def test_the_list_of_arrivals_in_the_largest_gang_fits_and_puts_the_ended_first():
    gang = hosted(**{"r" * 64: 1024})
    calls = [gang.member_barrier(rank, timeout=1) for rank in range(0, 1024, 2)]
    gang.update(ended={1023: None})
    gang.wait(1)
    message = calls[0].message
    assert clip(message) == message
    assert "512 of 1024 arrived" in message
    assert f"Missing: /job:{'r' * 64}/task:1023 (node n1023, h1023:70, lost); " in message
    assert f"and {512 - message.count('(node')} more" in message


def test_a_long_message_is_cut_by_its_size_on_the_wire():
    assert len(clip("x" * 5000)) == LONGEST_MESSAGE
    assert clip("é" * 5000) == "é" * 511 + "..."
