"""How a server is asked to stop, and what becomes of its tasks then."""

import asyncio
import logging
import signal
from contextlib import suppress
from dataclasses import dataclass, field

from batchyard.client.datadir import open_private
from batchyard.server.options import ServerOptions
from batchyard.service.server_log import LineFormatter, log


@dataclass
class StopRequest:
    keep_tasks: bool
    requested: asyncio.Event = field(default_factory=asyncio.Event)
    # Cuts short the grace that tasks get.
    forced: asyncio.Event = field(default_factory=asyncio.Event)


def stop_on_signals(options: ServerOptions) -> StopRequest:
    """SIGINT and SIGTERM stop the server, and a second one forces the stop. SIGHUP stops it and keeps the tasks."""
    loop, stop = asyncio.get_running_loop(), StopRequest(options.keep_tasks)

    def terminate() -> None:
        if not stop.requested.is_set():
            log.info("Stopping. Running tasks %s.", "go on" if stop.keep_tasks else "are ended and requeued")
        (stop.forced if stop.requested.is_set() else stop.requested).set()

    def hang_up() -> None:
        # Both the shell and the kernel may send one.
        if not stop.requested.is_set():
            if not options.is_background:
                _log_to_file_too(options)
            log.warning("Stopping on SIGHUP. Running tasks go on, and the next server takes them over.")
            stop.keep_tasks = True
            stop.requested.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, terminate)
    # Under nohup, the server is meant to outlive its terminal.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        loop.add_signal_handler(signal.SIGHUP, hang_up)
    return stop


def _log_to_file_too(options: ServerOptions) -> None:
    """Standard error was probably the terminal that has just closed."""
    with suppress(OSError):
        open(options.data.log, "a", opener=open_private).close()
        handler = logging.FileHandler(options.data.log, encoding="utf-8")
        handler.setFormatter(LineFormatter())
        logging.getLogger().addHandler(handler)
