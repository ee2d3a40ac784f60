"""The coordination service of one attempt of a gang. The agent talks to it by `model.protocol.coordinator`."""

import asyncio
import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO

import msgspec

from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus
from batchyard.model.records import BarrierRecord, ErrorReport
from batchyard.model.specs.gangs import Framework
from batchyard.model.times import SECOND
from batchyard.training import protos
from batchyard.training.barrier_status import barrier_records
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.roster import Policy
from batchyard.training.coordination.server import CoordinationServer, ListenError

log = logging.getLogger(__name__)

# Exit codes tell of a death at once, so heartbeats need only catch a frozen process, and can spare a busy one.
_TENSORFLOW_HEARTBEAT_TIMEOUT = 60
_RELEASE_AFTER = 2
# Each report has the server store the gang's record, which grows with its members.
_SECONDS_BETWEEN_REPORTS = 0.5
_SECONDS_PER_MEMBER = 0.005


def coordinator_for(config: CoordinatorConfig) -> Coordinator:
    policy = Policy(
        supervised=True,
        tensorflow_heartbeat_timeout=_TENSORFLOW_HEARTBEAT_TIMEOUT,
        register_timeout=config.startup_timeout / SECOND,
        release_after=_RELEASE_AFTER,
    )
    outsiders = ("evaluator", "ps") if config.framework is Framework.TENSORFLOW else ()
    return Coordinator(config.peers, policy, secrets.randbits(64), outsiders)


class _Reporter:
    """Writes to the agent, in order. An agent that has stopped reading must not hold up a loop of barriers."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._writer = ThreadPoolExecutor(1)
        self._reported: tuple[BarrierRecord, ...] = ()

    def report_error(self, report: ErrorReport) -> None:
        """The callers get their error only after this, so the scheduler knows who was missing when they exit."""
        log.warning("%s", report.message)
        self.report_barriers()
        self._writer.submit(_write, report).result()

    def report_barriers(self) -> Future[None]:
        before, self._reported = self._reported, barrier_records(self._coordinator)
        return self._writer.submit(_write, None if self._reported == before else self._reported)

    async def keep_reporting(self) -> None:
        """Going by the clock, a loop of quick barriers costs no more than a slow one."""
        pause = max(_SECONDS_BETWEEN_REPORTS, len(self._coordinator.roster.members) * _SECONDS_PER_MEMBER)
        while True:
            await asyncio.sleep(pause)
            await asyncio.shield(asyncio.wrap_future(self.report_barriers()))


def _write(report: ErrorReport | tuple[BarrierRecord, ...] | None) -> None:
    if report is not None:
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


def _become(uid: int, gid: int) -> None:
    # The user may be unable to read it later.
    protos.pool()
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


async def _serve(config: CoordinatorConfig, lines: BinaryIO) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    coordinator = coordinator_for(config)
    reporter = _Reporter(coordinator)
    server = CoordinationServer(coordinator, reporter.report_error)
    await server.start(config.address)
    if identity := sys.argv[1:]:
        _become(*map(int, identity))

    def in_loop(action: Callable[..., object], *args: object) -> None:
        # After SIGTERM the loop may have closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(action, *args)

    reading = (lines, lambda status: in_loop(server.update, status), lambda: in_loop(stopping.set))
    threading.Thread(target=_read_statuses, args=reading, daemon=True).start()
    reporting = asyncio.create_task(reporter.keep_reporting())
    await stopping.wait()
    reporting.cancel()
    # Before the server's stop, which may be cut short. The scheduler counts those still waiting as abandoned.
    last_report = reporter.report_barriers()
    await server.stop()
    last_report.result()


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
