"""An agent that is connected and does not answer. The test plays the agent."""

import asyncio

import pytest

from batchyard.model.protocol.file_requests import FileReply, Ping, ReadLog
from batchyard.service import liveness
from batchyard.service.liveness import AgentSilentError, Liveness

pytestmark = pytest.mark.anyio

READ = ReadLog(order=1, stream=1, offset=0, length=1)


class Agent:
    def __init__(self):
        self.asked = []
        self.runs, self.disk_answers = asyncio.Event(), asyncio.Event()
        self.is_connected = True

    async def ask(self, machine, request):
        self.asked.append(request)
        if not self.runs.is_set():
            await self.runs.wait()
        if not self.is_connected:
            raise ConnectionError
        if request != Ping():
            await self.disk_answers.wait()
        return FileReply(data=b"x")


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.setattr(liveness, "SILENT_SECONDS", 0.01)
    monkeypatch.setattr(liveness, "GIVE_UP_SECONDS", 0.02)
    monkeypatch.setattr(liveness, "_SECONDS_BEFORE_PING", 0.01)
    return Agent()


async def test_a_prompt_answer_costs_no_ping(agent):
    agent.runs.set()
    agent.disk_answers.set()
    assert (await Liveness(agent.ask).ask("m", READ)).data == b"x"
    await asyncio.sleep(0.03)
    assert agent.asked == [READ]


async def test_a_slow_disk_is_waited_for_while_pings_are_answered(agent):
    agent.runs.set()
    reading = asyncio.create_task(Liveness(agent.ask).ask("m", READ))
    while agent.asked.count(Ping()) < 5 and not reading.done():
        await asyncio.sleep(0.01)
    agent.disk_answers.set()
    assert (await reading).data == b"x"


async def test_a_silent_agent_gets_one_ping_and_then_no_more_questions(agent):
    watch = Liveness(agent.ask)
    with pytest.raises(AgentSilentError):
        await watch.ask("m", READ)
    await asyncio.sleep(0.01)
    with pytest.raises(AgentSilentError):
        await watch.ask("m", READ)
    assert await asyncio.gather(watch.find_silent(["m"]), watch.find_silent(["m"])) == [{"m"}, {"m"}]
    assert agent.asked == [READ, Ping()]


@pytest.mark.parametrize("is_connected", [True, False])
async def test_silence_ends_with_an_answer_or_with_the_connection(agent, is_connected):
    watch = Liveness(agent.ask)
    assert await watch.find_silent(["m"]) == {"m"}
    agent.is_connected = is_connected
    agent.runs.set()
    await asyncio.sleep(0)
    assert await watch.find_silent(["m"]) == watch.silent == set()
