"""Who gets the room for which a gang waits."""

import pytest

from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations, task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.gangs import MultiInstanceSettings, Role
from batchyard.model.specs.jobs import DisableOption, JobPatch
from batchyard.model.times import MINUTE, parse_instant
from tests.core.yard import PREPARED, gang_of, limited


@pytest.fixture
def blocked(yard):
    """Of two slots, one is free and kept for a gang. The other is taken for up to ten minutes."""
    yard.add_pool(nodes=2)
    yard.add_job()
    yard.add_tasks("blocker", constraints=limited("PT10M"))
    yard.add_tasks("train", gang=gang_of(2))
    return yard


def reservation(yard, pool_id="pool"):
    return yard.do(explain.reservation, pool_id)


def minutes_until_start(yard):
    return round((parse_instant(reservation(yard).starts_by) - yard.now) / MINUTE)


@pytest.mark.parametrize("job", ["job", "other"])
def test_a_stream_of_small_tasks_cannot_starve_a_gang(yard, job):
    yard.add_pool(nodes=2, slots=2)
    yard.add_job()
    yard.add_job("other")
    yard.add_tasks("0", "1", "2", "3", job=job)
    yard.add_tasks("train", gang=gang_of(4))
    for number in range(4):
        yard.add_tasks(f"later{number}", job=job)
        yard.finish(str(number))
    assert yard.busy == {"train"}


def test_a_stream_of_gangs_cannot_starve_older_small_tasks(yard):
    yard.add_pool(slots=2)
    yard.add_job("gangs")
    yard.add_job()
    yard.add_tasks(*"abcdef")
    for number in range(12):
        yard.add_tasks(f"gang{number}", job="gangs", gang=gang_of(2))
        for name in [name for name in yard.running if not name.endswith("coordinator")][:1]:
            yard.finish(name)
    assert [yard.task(name).exit_code for name in "abcdef"] == [0] * 6


def test_a_backlog_of_older_tasks_holds_a_gang_up_for_only_one_turn(yard):
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks(*"abcdef")
    yard.add_tasks("train", gang=gang_of(2))
    for name in "abc":
        yard.finish(name)
    assert yard.busy == {"train"}


def test_a_task_fills_in_if_its_time_limit_ends_before_the_gang_can_start(blocked):
    blocked.add_tasks("short", constraints=limited("PT9M"))
    assert blocked.busy == {"blocker", "short"}
    blocked.wait(10 * MINUTE + 1000)
    assert blocked.busy == {"train"}


def test_a_short_task_fills_in_from_behind_those_that_may_not(blocked):
    blocked.add_tasks("endless")
    blocked.add_tasks("long", constraints=limited("PT1H"))
    blocked.add_tasks("short", constraints=limited("PT1M"))
    assert blocked.busy == {"blocker", "short"}


@pytest.mark.parametrize(("retries", "fills_in"), [(1, True), (2, False), (-1, False)])
def test_a_task_fills_in_only_if_all_its_tries_end_in_time(blocked, retries, fills_in):
    blocked.add_tasks("short", constraints=limited("PT4M", retries))
    assert ("short" in blocked.busy) == fills_in


def test_the_gap_shrinks_as_time_passes(blocked):
    blocked.wait(5 * MINUTE)
    blocked.add_tasks("short", constraints=limited("PT6M"))
    assert blocked.busy == {"blocker"}


def test_nothing_fills_in_while_a_task_in_the_way_has_no_time_limit(blocked):
    blocked.do(task_operations.update_task, "job", "blocker", limited("P10675199DT2H48M5.4775807S"), UNCONDITIONAL)
    blocked.add_tasks("short", constraints=limited("PT1S"))
    assert (blocked.busy, reservation(blocked).starts_by) == ({"blocker"}, None)


def test_nothing_fills_in_that_would_first_have_to_prepare_the_node(blocked):
    blocked.add_job("prepared", **PREPARED)
    blocked.add_tasks("short", job="prepared", constraints=limited("PT1M"))
    assert blocked.busy == {"blocker"}


def test_the_promised_start_allows_for_the_retries_of_a_task_in_the_way(blocked):
    blocked.do(task_operations.update_task, "job", "blocker", limited("PT10M", retries=2), UNCONDITIONAL)
    assert minutes_until_start(blocked) == 30
    blocked.wait(MINUTE)
    blocked.finish("blocker", 1)
    assert minutes_until_start(blocked) == 20


def test_the_promised_start_holds_while_a_gang_in_the_way_is_being_stopped(yard):
    yard.add_pool(nodes=2)
    yard.add_job()
    yard.add_tasks("first", "second", gang=gang_of(2), constraints=limited("PT10M"))
    yard.kills_work = False
    yard.wait(10 * MINUTE + 1000)
    assert (yard.busy, minutes_until_start(yard)) == ({"first"}, 0)


def test_the_room_that_comes_free_soonest_is_claimed(yard):
    yard.add_pool(nodes=3)
    yard.add_job()
    yard.add_tasks("endless")
    yard.add_tasks("short", constraints=limited("PT1M"))
    yard.add_tasks("train", gang=gang_of(2))
    assert {node.node_id for node in reservation(yard).nodes} == {"node-000002", "node-000003"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"gang": gang_of(5)}, "5 members need 5 slots at once"),
        ({"gang": gang_of(1, Role(name="big", num_tasks=1, required_slots=3))}, "A member needs 3 slots"),
        ({"gang": gang_of(1), "gpus": 3}, "needs 3 GPUs, but no machine has more than 2"),
        ({"gang": gang_of(3), "gpus": 1}, "needs 3 GPUs at once"),
        (
            {"multi_instance_settings": MultiInstanceSettings(coordination_command_line="up", number_of_instances=3)},
            "needs 3 nodes",
        ),
    ],
)
def test_a_gang_that_can_never_fit_reserves_nothing_and_says_why(yard, settings, words):
    yard.fit_gpus(3)
    yard.add_job()
    yard.add_tasks("train", **settings)
    yard.fit_gpus(2)
    yard.add_pool(nodes=2, slots=2)
    yard.add_tasks("small")
    why = yard.why("train")
    assert (yard.busy, reservation(yard), why.code, why.stuck) == ({"small"}, None, "NeverFits", True)
    assert words in why.message


def test_why_names_the_gang_for_which_room_is_kept(blocked):
    blocked.add_tasks("small")
    own, other = blocked.why("train"), blocked.why("small")
    assert (own.code, own.stuck, other.code, other.stuck) == ("Reserving", False, "Reserved", False)
    assert "the gang train of job job" in other.message
    assert reservation(blocked).starts_by in own.message


def test_a_higher_priority_passes_a_waiting_gang(blocked):
    blocked.add_job("urgent", priority=1)
    blocked.add_tasks("small", job="urgent")
    assert blocked.busy == {"blocker", "small"}


def test_a_gang_of_higher_priority_takes_the_reservation_over(blocked):
    blocked.add_job("urgent", priority=1)
    blocked.add_tasks("rush", job="urgent", gang=gang_of(2))
    blocked.finish("blocker")
    assert (blocked.busy, reservation(blocked).task_id) == ({"rush"}, "train")


@pytest.mark.parametrize(
    "cancel",
    [
        (task_operations.terminate_task, "job", "train"),
        (task_operations.delete_task, "job", "train"),
        (job_operations.disable_job, "job", DisableOption.WAIT),
        (job_operations.delete_job, "job", True),
    ],
    ids=lambda cancel: cancel[0].__name__,
)
def test_cancelling_a_gang_frees_its_room(blocked, cancel):
    blocked.add_job("other")
    blocked.add_tasks("small", job="other")
    assert "small" not in blocked.busy
    blocked.do(*cancel, UNCONDITIONAL)
    assert ("small" in blocked.busy, reservation(blocked)) == (True, None)


def test_a_reservation_is_made_again_after_a_restart(blocked):
    blocked.add_tasks("small")
    blocked.restart_server()
    blocked.reconnect()
    assert (blocked.busy, reservation(blocked).task_id) == ({"blocker"}, "train")


@pytest.fixture
def two_pools(yard):
    """They share two GPUs. One is free, and kept for a gang of the first pool."""
    yard.fit_gpus(2)
    for name in ("pool", "far"):
        yard.add_pool(slots=4, pool_id=name)
    yard.add_job()
    yard.add_job("far", pool_id="far")
    yard.add_tasks("blocker", gpus=1)
    yard.add_tasks("train", gang=gang_of(2), gpus=1)
    return yard


def test_a_claim_on_gpus_binds_other_pools(two_pools):
    two_pools.add_tasks("hungry", job="far", gpus=1)
    two_pools.add_tasks("modest", job="far")
    assert (two_pools.busy, two_pools.why("hungry", "far").code) == ({"blocker", "modest"}, "Reserved")


@pytest.mark.parametrize(
    "change",
    [
        (job_operations.update_job, "job", JobPatch(priority=-1)),
        (task_operations.update_task, "job", "blocker", limited("PT1H")),
    ],
    ids=lambda change: change[0].__name__,
)
def test_other_pools_look_again_when_a_claim_on_gpus_stops_binding_them(two_pools, change):
    two_pools.add_tasks("hungry", job="far", gpus=1, constraints=limited("PT1M"))
    assert two_pools.busy == {"blocker"}
    two_pools.do(*change, UNCONDITIONAL)
    assert two_pools.busy == {"blocker", "hungry"}


def test_gangs_of_two_pools_take_the_same_gpus_in_turn(two_pools):
    two_pools.add_tasks("rival", job="far", gang=gang_of(2), gpus=1)
    two_pools.finish("blocker")
    assert two_pools.busy == {"train"}
    two_pools.finish("train/0")
    two_pools.finish("train/1")
    assert two_pools.busy == {"rival"}


@pytest.mark.parametrize("first", ["pool", "far"])
def test_a_claim_on_gpus_binds_other_pools_straight_after_a_restart(yard, first):
    yard.fit_gpus(2)
    for name in sorted(("pool", "far"), key=lambda name: name != first):
        yard.add_pool(slots=4, pool_id=name)
        yard.add_job(name, pool_id=name)
    yard.add_tasks("blocker", job="pool", gpus=1)
    yard.add_tasks("train", job="pool", gang=gang_of(2), gpus=1)
    yard.add_tasks("hungry", job="far", gpus=1)
    yard.restart_server()
    yard.reconnect()
    assert yard.busy == {"blocker"}


def test_why_tells_a_lack_of_gpus_from_a_lack_of_slots(yard):
    yard.fit_gpus(2)
    yard.add_pool(slots=2)
    yard.add_job()
    yard.add_tasks("first", gpus=2)
    yard.add_tasks("second", gpus=1)
    assert yard.why("second").code == "WaitingForGpus"
    yard.add_tasks("modest")
    assert yard.why("second").code == "WaitingForSlots"


def test_the_reservation_passes_on_at_once_when_its_job_reaches_its_parallel_limit(yard):
    yard.add_pool(slots=3)
    yard.add_job()
    yard.add_job("urgent", priority=1, max_parallel_tasks=1)
    yard.add_tasks("blocker", required_slots=3)
    yard.add_tasks("train", gang=gang_of(3))
    yard.add_tasks("small")
    yard.add_tasks("alone", job="urgent")
    yard.add_tasks("rush", job="urgent", gang=gang_of(1))
    yard.finish("blocker")
    assert (yard.busy, reservation(yard).task_id) == ({"alone"}, "train")


def test_an_older_gang_whose_job_drops_below_its_limit_is_first_and_frees_what_it_does_not_need(yard):
    yard.add_pool(slots=3)
    yard.add_job()
    yard.add_job("limited", max_parallel_tasks=1)
    yard.add_tasks("blocker", job="limited")
    yard.add_tasks("older", job="limited", gang=gang_of(2))
    yard.add_tasks("large", gang=gang_of(3))
    yard.add_tasks("small")
    assert (yard.busy, reservation(yard).task_id) == ({"blocker"}, "large")
    yard.finish("blocker")
    assert (yard.busy, reservation(yard).task_id) == ({"older", "small"}, "large")
