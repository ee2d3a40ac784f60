"""Further commands inside a running launch."""

import asyncio
import os

import pytest

from batchyard.agent.agent import Agent
from batchyard.agent.errors import RefusalError
from batchyard.model.protocol.messages import Launch, Welcome


async def within_a_launch(directory, use):
    agent, reports = Agent(directory, address="127.0.0.1", idle_seconds=60), []
    await agent.start(use_cgroups=False)
    agent.connect(reports.extend)
    place = {"node_id": "node", "directory": "task", "directory_variables": {}}
    launch = Launch(order=1, arguments=["sleep", "600"], environment={"OWN": "a"}, umask=0o27, **place)
    agent.handle([Welcome(session=reports[0].session, environment={"PATH": os.defpath}), launch])
    ours, theirs = os.openpty()
    try:
        await use(agent._executor.unfinished[1], (theirs,) * 3, ours)
    finally:
        await agent.close()
        os.close(ours)
        os.close(theirs)


def test_it_has_the_tasks_surroundings_and_a_terminal_of_its_own(tmp_path):
    async def use(run, streams, screen):
        script = 'echo "$OWN $MORE $(umask) $(basename "$PWD")" >/dev/tty; exit 3'
        command = await run.execute(["sh", "-c", script], {"MORE": "b"}, streams)
        assert await command.exited == 3
        assert os.read(screen, 100).strip() == b"a b 0027 wd"
        with pytest.raises(RefusalError, match="'missing' is not on the task's PATH"):
            await run.execute(["missing"], {}, streams)
        assert not run.finished

    asyncio.run(within_a_launch(tmp_path, use))


def test_it_is_hung_up_when_the_launch_ends_and_none_starts_after_that(tmp_path):
    async def use(run, streams, _):
        command = await run.execute(["sleep", "600"], {}, streams)
        run.stop()
        with pytest.raises(RefusalError, match=r"the task (is ending|has ended)"):
            await run.execute(["true"], {}, streams)
        assert await command.exited == 129

    asyncio.run(within_a_launch(tmp_path, use))
