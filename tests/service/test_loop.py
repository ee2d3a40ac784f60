import asyncio
from itertools import pairwise

import pytest

from batchyard.core import agent_reports
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.scheduler import Core
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.errors import BatchError
from batchyard.model.protocol.messages import Boot, Resync
from batchyard.model.specs.fields import MetadataItem
from batchyard.model.specs.jobs import JobConstraints, JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.store.database import StoreError

pytestmark = pytest.mark.anyio

NEEDS_NEW_PAGES = (MetadataItem(name="padding", value="x" * 50_000),)


def begin(rig, operation, *arguments):
    return asyncio.create_task(rig.service.apply(operation, *arguments))


def job_spec(name, **fields):
    return JobSpec(id=name, pool_info=PoolInfo(pool_id="pool"), **fields)


def add_job(rig, name, **fields):
    return begin(rig, job_operations.add_job, job_spec(name, **fields))


def add_pool(rig, **fields):
    return begin(rig, pool_operations.add_pool, PoolSpec(id="pool", target_dedicated_nodes=1, **fields))


async def codes(*calls):
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    return [outcome.code if isinstance(outcome, BaseException) else "ok" for outcome in outcomes]


def add_job_then_crash(state):
    job_operations.add_job(state, job_spec("half-done"))
    raise ZeroDivisionError


async def test_no_reply_refusal_read_or_command_leaves_before_the_commit(rig):
    rig.database.hold_commits()
    calls = [add_pool(rig), add_pool(rig), begin(rig, lambda state: "a read")]
    await rig.wait_for(rig.database.committing.is_set)
    await rig.service.until(lambda: any(call.done() for call in calls), 0.05)
    assert not any(call.done() for call in calls)
    assert rig.commands(Boot) == rig.stored("pools") == []

    rig.database.may_commit.set()
    assert await codes(*calls) == ["ok", "PoolExists", "ok"]
    assert len(rig.commands(Boot)) == 1
    assert rig.stored("pools") == ["pool"]


async def test_what_arrives_during_a_commit_shares_the_next_one(rig):
    before = rig.database.commits
    rig.database.hold_commits()
    calls = [add_job(rig, "first")]
    await rig.wait_for(rig.database.committing.is_set)
    for number in range(20):
        calls.append(add_job(rig, f"job{number}"))
        await asyncio.sleep(0)
    rig.database.may_commit.set()
    await asyncio.gather(*calls)
    assert rig.database.commits == before + 2


async def test_a_refusal_costs_no_commit(rig):
    before = rig.database.commits
    assert await codes(begin(rig, job_operations.enable_job, "absent", UNCONDITIONAL)) == ["JobNotFound"]
    assert rig.database.commits == before


async def test_callers_that_vanish_disturb_nobody(rig):
    rig.database.hold_commits()
    gone, refused_and_gone, waiting = add_job(rig, "a"), add_job(rig, "a"), add_job(rig, "b")
    await rig.wait_for(rig.database.committing.is_set)
    gone.cancel()
    refused_and_gone.cancel()
    rig.database.may_commit.set()
    assert await codes(waiting, add_job(rig, "c")) == ["ok", "ok"]
    assert rig.stored("jobs") == ["a", "b", "c"]


async def test_a_stop_finishes_the_queue_and_refuses_the_rest(rig):
    queued = [add_job(rig, f"job{number}") for number in range(150)]
    watcher = asyncio.create_task(rig.service.until(lambda: False, 600))
    await asyncio.sleep(0)
    rig.service.stop()
    assert await codes(*queued, add_job(rig, "late")) == ["ok"] * 150 + ["ServerBusy"]
    await asyncio.gather(rig.running, watcher)
    assert len(rig.stored("jobs")) == 150


async def test_a_timer_fires_with_no_other_event(rig):
    def state():
        return rig.stored("jobs", "json_extract(record, '$.state')")

    await add_job(rig, "brief", constraints=JobConstraints(max_wall_clock_time="PT0.05S"))
    await rig.service.until(lambda: state() == ["completed"], 30)
    assert state() == ["completed"]


async def test_an_idle_service_does_not_turn(rig, monkeypatch):
    await add_job(rig, "long", constraints=JobConstraints(max_wall_clock_time="P1D"))
    turns = []
    monkeypatch.setattr(Core, "flush", lambda core: turns.append(core) or {})
    await rig.service.until(lambda: False, 0.2)
    assert turns == []


async def test_a_deleted_jobs_rows_go_with_no_other_event(rig):
    await add_job(rig, "large")
    await begin(
        rig, task_operations.add_tasks, "large", [TaskSpec(id=f"t{n}", command_line="true") for n in range(1200)]
    )
    assert len(rig.stored("task_specs", "key")) == 1200
    await begin(rig, job_operations.delete_job, "large", False, UNCONDITIONAL)
    await rig.wait_for(lambda: not rig.stored("jobs") and not rig.stored("purges", "job"))
    assert rig.stored("tasks") == rig.stored("task_specs", "key") == []


async def test_a_full_disk_refuses_the_whole_group_and_memory_forgets_it(rig):
    rig.database.limit_pages(1)
    small, large = add_job(rig, "small"), add_pool(rig, metadata=NEEDS_NEW_PAGES)
    with pytest.raises(BatchError, match="disk is full") as refusal:
        await large
    assert (refusal.value.status, await codes(small)) == (503, ["ServerBusy"])
    assert rig.stored("jobs") == rig.stored("pools") == rig.commands(Boot) == []

    rig.database.limit_pages(10_000)
    await rig.wait_for(lambda: rig.commands(Resync))
    await rig.greet()
    assert await codes(add_job(rig, "small"), add_pool(rig, metadata=NEEDS_NEW_PAGES)) == ["ok", "ok"]
    assert len(rig.commands(Boot)) == 1


async def test_a_bug_fails_only_its_caller_and_leaves_no_trace(rig, caplog):
    calls = [add_job(rig, "before"), begin(rig, add_job_then_crash), add_job(rig, "after")]
    assert await codes(*calls) == ["ok", "InternalError", "ok"]
    assert rig.stored("jobs") == ["after", "before"]
    assert "ZeroDivisionError" in caplog.text
    assert await codes(add_job(rig, "half-done")) == ["ok"]
    await rig.wait_for(lambda: rig.commands(Resync))


async def test_a_report_that_always_meets_a_bug_is_asked_for_ever_more_slowly(rig, monkeypatch):
    asked = []

    def report_again(machine, commands):
        asked.append(asyncio.get_running_loop().time())
        rig.report()

    monkeypatch.setattr(agent_reports, "receive", lambda state, *_: add_job_then_crash(state))
    monkeypatch.setattr(rig, "send", report_again)
    rig.report()
    await rig.wait_for(lambda: len(asked) >= 3)
    first_gap, second_gap = (later - earlier for earlier, later in pairwise(asked[:3]))
    assert first_gap > 0.09
    assert second_gap > 0.19
    assert await codes(add_job(rig, "still-served")) == ["ok"]


async def test_a_store_that_cannot_be_read_is_tried_until_it_can(rig, monkeypatch):
    attempts = []

    def unreadable():
        attempts.append(None)
        raise StoreError("disk I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(rig.database, "snapshot", unreadable)
        assert await codes(begin(rig, add_job_then_crash)) == ["InternalError"]
        assert await codes(add_job(rig, "job")) == ["ServerBusy"]
        await rig.wait_for(lambda: len(attempts) >= 3)
        assert rig.commands(Resync) == []
    await rig.wait_for(lambda: rig.commands(Resync))
    assert await codes(add_job(rig, "job")) == ["ok"]
