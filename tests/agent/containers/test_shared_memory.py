import asyncio
import stat
from types import SimpleNamespace

from batchyard.agent.containers.shared_memory import SharedMemory


def test_a_gang_s_shared_memory_is_private_and_the_next_agent_removes_it(tmp_path):
    async def crash_while_it_is_in_use():
        async with SharedMemory(tmp_path).of_gang(SimpleNamespace(task=1, try_number=1)) as directory:
            (directory / "segment").touch()
            assert stat.S_IMODE(directory.parent.stat().st_mode) == 0o700
            SharedMemory(tmp_path).sweep()
            assert (directory.parent.exists(), list(tmp_path.iterdir())) == (False, [])

    asyncio.run(crash_while_it_is_in_use())
