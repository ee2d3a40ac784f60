"""The coordination service of one attempt of a gang. The agent talks to it by `model.protocol.coordinator`."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import msgspec

from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus
from batchyard.model.records import ErrorReport
from batchyard.model.specs.gangs import Framework
from batchyard.model.times import SECOND
from batchyard.training.barrier_status import publishing
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.roster import Policy
from batchyard.training.coordination.server import CoordinationServer, ListenError

log = logging.getLogger(__name__)

# Exit codes tell of a death at once, so heartbeats need only catch a frozen process, and can spare a busy one.
_TENSORFLOW_HEARTBEAT_TIMEOUT = 60
_RELEASE_AFTER = 2


def coordinator_for(config: CoordinatorConfig) -> Coordinator:
    policy = Policy(
        supervised=True,
        tensorflow_heartbeat_timeout=_TENSORFLOW_HEARTBEAT_TIMEOUT,
        register_timeout=config.startup_timeout / SECOND,
        release_after=_RELEASE_AFTER,
    )
    outsiders = ("evaluator", "ps") if config.framework is Framework.TENSORFLOW else ()
    return Coordinator(config.peers, policy, secrets.randbits(64), outsiders)


def _write(report: ErrorReport) -> None:
    log.warning("%s", report.message)
    # If the agent has gone, the end of stdin is about to say so.
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(msgspec.json.encode(report) + b"\n")
        sys.stdout.buffer.flush()


def _read_statuses(lines: BinaryIO, update: Callable[[GangStatus], object], at_end: Callable[[], object]) -> None:
    for line in lines:
        try:
            update(msgspec.json.decode(line, type=GangStatus))
        except msgspec.DecodeError as error:
            log.warning("Ignored a line that is no gang status: %s", error)
    at_end()


async def _serve(config: CoordinatorConfig, lines: BinaryIO) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    coordinator = coordinator_for(config)
    server = CoordinationServer(coordinator, _write)
    await server.start(config.address)

    def in_loop(action: Callable[..., object], *args: object) -> None:
        # After SIGTERM the loop may have closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(action, *args)

    reading = (lines, lambda status: in_loop(server.update, status), lambda: in_loop(stopping.set))
    threading.Thread(target=_read_statuses, args=reading, daemon=True).start()
    with publishing(coordinator, config.attempt, os.environ.get("AZ_BATCH_TASK_DIR")):
        await stopping.wait()
        await server.stop()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    # Not sys.stdin: the interpreter aborts if a thread holds that one's lock at exit.
    lines = open(0, "rb", closefd=False)  # noqa: SIM115
    try:
        asyncio.run(_serve(msgspec.json.decode(lines.readline(), type=CoordinatorConfig), lines))
    except msgspec.DecodeError as error:
        sys.exit(f"The coordination service expects its configuration on stdin: {error}")
    except ListenError as error:
        sys.exit(f"The coordination service {error}")


if __name__ == "__main__":
    main()
