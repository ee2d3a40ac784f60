"""What the service keeps for a machine while it is lost."""

import asyncio

import pytest

from batchyard.core.pools import machines
from batchyard.model.protocol.file_requests import DiscardDirectories, FileReply
from batchyard.model.protocol.messages import PROTOCOL_VERSION, Hello
from batchyard.model.records import DiscardRecord
from batchyard.service.workers.garbage_collector import GarbageCollector

pytestmark = pytest.mark.anyio


def greet(rig, machine):
    holdings = {"nodes": [], "unfinished": [], "finished": []}
    rig.service.reported(machine, [Hello(version=PROTOCOL_VERSION, boot="b", session="s", address="a", **holdings)])


def discard(state, job):
    state.unit_of_work.save(DiscardRecord(key=state.unit_of_work.new_key(), job=job, task=1, has_directories=True))


@pytest.mark.parametrize("returns", [True, False], ids=["returns", "is removed"])
async def test_discards_wait_for_a_lost_machine_and_are_not_repeated_on_the_others(rig, returns):
    asked = []

    async def ask(machine, request):
        assert isinstance(request, DiscardDirectories)
        asked.append((machine, request.job))
        return FileReply()

    rig.provide, rig.service.ask = lambda fleet: None, ask
    rig.service.engine_started()
    greet(rig, "away")
    rig.service.lost("away")
    await rig.wait_for(lambda: rig.service.lost_machines)
    collector = asyncio.create_task(GarbageCollector(rig.service, None).run())
    try:
        for job in (1, 2):
            await rig.service.apply(discard, job)
            await rig.wait_for(lambda job=job: ("local", job) in asked)
        assert (asked, len(rig.stored("discards", "key"))) == ([("local", 1), ("local", 2)], 2)

        if returns:
            greet(rig, "away")
        else:
            await rig.service.apply(machines.remove, "away")
        await rig.wait_for(lambda: not rig.stored("discards", "key"))
        assert [job for machine, job in asked if machine == "away"] == ([1, 2] if returns else [])
    finally:
        collector.cancel()
