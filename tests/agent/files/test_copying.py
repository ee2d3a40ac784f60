import asyncio
import threading

from batchyard.agent.files import copying


def test_a_long_step_in_a_thread_does_not_hold_up_the_others():
    began, released = threading.Event(), threading.Event()

    def long_step():
        began.set()
        return released.wait(30)

    async def both():
        waiting = asyncio.ensure_future(copying.in_thread(long_step))
        await asyncio.to_thread(began.wait)
        await copying.in_thread(released.set)
        return await waiting

    assert asyncio.run(both())
