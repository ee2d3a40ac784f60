"""What the service says of itself: its log, and its problems."""

import asyncio
import logging

import pytest

from batchyard.core.pools import pool_operations
from batchyard.model.errors import BatchError
from batchyard.model.replies.events import Change, EventKind
from batchyard.model.specs.fields import MetadataItem
from batchyard.model.specs.pools import PoolSpec
from batchyard.service.server_log import ChangeLogger, LineFormatter

# As the manual names it.
LOGGER = "batchyard.service.narration"

pytestmark = pytest.mark.anyio


def failures(count):
    return [Change(EventKind.TASK, 0, f"t{n}", "completed", "job", "node-1", "failure", 1) for n in range(count)]


async def test_a_flood_of_failures_is_summed_up_and_later_ones_are_told_again(caplog):
    caplog.set_level(logging.INFO, LOGGER)
    logger = ChangeLogger(window_seconds=0)
    logger.log_changes(failures(100_000))
    while len(caplog.messages) < 11:
        await asyncio.sleep(0)
    logger.log_changes(failures(1))
    assert caplog.messages[10:] == ["99990 more tasks failed.", "Task t0 of job job failed on node-1 with exit code 1."]


def test_a_node_that_takes_and_ends_tasks_is_not_logged(caplog):
    caplog.set_level(logging.INFO, LOGGER)
    states = ("idle", "running", "idle", "running", "unusable", "idle")
    ChangeLogger().log_changes([Change(EventKind.NODE, 0, "n", state, "p") for state in states])
    assert caplog.messages == [f"Node n of pool p is {state}." for state in ("in service", "unusable", "in service")]


def test_text_cannot_start_a_line_or_command_the_terminal():
    record = logging.makeLogRecord({"msg": "said %s", "args": ("é\nforged\r\x1b[2J\u2028",), "levelname": "INFO"})
    assert LineFormatter().format(record).endswith("said é\n    forged\\r\\x1b[2J\\u2028")


async def test_a_server_inside_another_program_stays_quiet(rig, caplog):
    caplog.set_level(logging.INFO)
    await rig.service.apply(pool_operations.add_pool, PoolSpec(id="pool"))
    rig.service.disconnected("local")
    assert caplog.messages == []


async def test_an_absent_agent_is_a_problem_until_it_is_back(rig, caplog):
    caplog.set_level(logging.INFO, LOGGER)
    rig.service.disconnected("local")
    assert rig.service.problems == ["The agent is not connected."]
    await rig.greet()
    assert rig.service.problems == []
    assert [line.partition(".")[0] for line in caplog.messages] == [
        "Machine local is out of reach",
        "Machine local is connected",
    ]


async def test_the_database_is_found_well_again_though_nobody_writes(rig):
    rig.service.disconnected("local")
    rig.database.limit_pages(1)
    with pytest.raises(BatchError, match="disk is full"):
        await rig.service.apply(
            pool_operations.add_pool, PoolSpec(id="p", metadata=(MetadataItem(name="n", value="x" * 50_000),))
        )
    assert "The database cannot commit." in rig.service.problems
    rig.database.limit_pages(10_000)
    await rig.wait_for(lambda: "The database cannot commit." not in rig.service.problems)
