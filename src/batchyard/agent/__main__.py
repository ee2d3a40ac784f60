"""The agent as a process of its own: python -m batchyard.agent DIRECTORY."""

import argparse
import asyncio
import contextlib
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvloop

from batchyard.agent.agent import Agent
from batchyard.agent.serving import serve
from batchyard.agent.shim import cgroups
from batchyard.host import linux
from batchyard.host.exits import ExitWatch
from batchyard.host.home import Home

log = logging.getLogger("batchyard.agent")

_DESCRIPTOR_LIMIT = 65536


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m batchyard.agent", description="Run the nodes of one machine.")
    parser.add_argument("directory", type=Path, help="where the nodes and the agent's own state are kept")
    parser.add_argument("--idle-seconds", type=float, default=60, help="exit after so long with no server and no task")
    parser.add_argument("--address", default="127.0.0.1", help="where other machines reach this one's tasks")
    parser.add_argument("--leased", action="store_true", help="kill everything and exit when the lease runs out")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(process)d] %(levelname)s %(message)s")

    home = Home(options.directory.resolve())
    home.create()
    lock = home.lock()
    if lock is None:
        sys.exit(f"Another agent holds {home.path}.")
    _prepare_process()
    if options.leased:
        _restore_priority()
    with contextlib.suppress(OSError):  # A full disk must not keep the agent from freeing space.
        os.ftruncate(lock, os.write(lock, b"%d\n" % os.getpid()))
    uvloop.run(_run(home, options.address, options.idle_seconds, leased=options.leased))
    os.ftruncate(lock, 0)
    log.info("Stopped.")


def _prepare_process() -> None:
    # Tasks would inherit whatever our own parent ignored or blocked. A spawn restores the two that Python ignores.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # A spawn passes on every descriptor that is not marked otherwise, as those that Python opens are.
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            os.set_inheritable(int(name), int(name) <= 2)
    # Each running task takes seven descriptors, and each port that is handed out takes one.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTOR_LIMIT)), hard))
    # A launch takes the interpreter back after each system call, and should not wait long for a busy file thread.
    sys.setswitchinterval(0.0002)


def _restore_priority() -> None:
    """Ray runs its workers at low priority, and offers them first when memory runs out. Tasks would inherit both."""
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, min(os.getpriority(os.PRIO_PROCESS, 0), 0))
    linux.stop_being_first_victim()


async def _run(home: Home, address: str, idle_seconds: float, *, leased: bool) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_crash)
    try:
        ExitWatch(loop, os.getpid(), loop.stop).cancel()
    except OSError as error:
        sys.exit(f"Batchyard needs pidfd_open, which Linux has from version 5.3: {error.strerror}")
    agent = Agent(home.path, address=address, idle_seconds=idle_seconds)

    def on_signals(action: Callable[[], None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, action)

    def shut_down() -> None:
        on_signals(agent.force_stop)
        agent.shut_down()

    on_signals(shut_down)
    loop.add_signal_handler(signal.SIGUSR1, agent.leave)
    await agent.start(use_cgroups=cgroups.are_wanted())
    if leased:
        await _serve_on_lease(agent, home)
    else:
        await serve(agent, home)


async def _serve_on_lease(agent: Agent, home: Home) -> None:
    """Without a lease the agent waits for one. If it exited instead, its engine would only start another."""
    granted = asyncio.create_task(home.lease.granted())

    def fence() -> None:
        agent.fence()
        log.warning("The lease has ended, so every task is killed.")

    async def enforce() -> None:
        await granted
        await home.lease.enforce(fence)

    enforcing = asyncio.create_task(enforce())
    await asyncio.wait([granted, asyncio.create_task(agent.closing())], return_when=asyncio.FIRST_COMPLETED)
    await serve(agent, home)
    enforcing.cancel()


def _crash(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """After a bug, an order might never finish. The next agent can recover from a death, but not from that."""
    log.critical(context["message"], exc_info=context.get("exception"))
    os._exit(1)


if __name__ == "__main__":
    main()
