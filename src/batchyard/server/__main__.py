"""The background server, as a command starts it: python -m batchyard.server DIRECTORY."""

import math
import os
import re
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from batchyard.client.autostart import FAILED, READY
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.provenance import Provenance
from batchyard.host import linux
from batchyard.server import ServerError, ServerOptions, serve
from batchyard.service.server_log import log, log_to_stderr

_IDLE_SECONDS = 300
# An agent's cgroup, below which are those of its tasks.
_AGENT_CGROUP = re.compile(r"/batchyard-[0-9]+-[0-9]+/")


class _Starter:
    """The command that waits for this server. It may have gone."""

    def __init__(self) -> None:
        self._pipe: int | None = os.dup(1)
        os.dup2(2, 1)

    def say(self, line: str) -> None:
        if self._pipe is not None:
            with suppress(BrokenPipeError):
                os.write(self._pipe, os.fsencode(line + "\n"))

    def release(self, credentials: Credentials) -> None:
        log.info("Serving at %s in the background, as process %d.", credentials.endpoint, os.getpid())
        self.say(READY)
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def main() -> None:
    log_to_stderr("info")
    _detach()
    starter = _Starter()
    try:
        serve(_options(DataDirectory(Path(sys.argv[1]))), starter.release, starter.say)
    except ServerError as error:
        log.error("%s", error)
        starter.say(f"{FAILED}{error}")
        sys.exit(1)


def _detach() -> None:
    """The command gave this process a session, an environment and descriptors of its own. This is the rest."""
    # As an orphan, the server is out of reach of whatever ends the command's descendants. A shim spares it.
    if os.fork():
        os._exit(0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    linux.stop_being_first_victim()
    own = linux.own_cgroup() or ""
    if inside := _AGENT_CGROUP.search(own):
        try:
            Path(own[: inside.start()], "cgroup.procs").write_text("0")
        except OSError as fault:
            log.warning("The server will end with the task that started it, whose cgroup it cannot leave: %s", fault)


def _options(data: DataDirectory) -> ServerOptions:
    last = Provenance.read(data) or Provenance()
    gpus = None if os.environ.get("BATCHYARD_GPUS") else last.gpus
    mounts = {name: Path(folder) for name, folder in last.mounts.items()}
    options = ServerOptions(data, port=0, gpus=gpus, mounts=mounts, idle_seconds=_idle_seconds())
    return options if last.least_free_bytes is None else replace(options, least_free_bytes=last.least_free_bytes)


def _idle_seconds() -> float:
    text = os.environ.get("BATCHYARD_IDLE_SECONDS") or str(_IDLE_SECONDS)
    with suppress(ValueError):
        if 1 <= float(text) < math.inf:
            return float(text)
    raise ServerError(f"BATCHYARD_IDLE_SECONDS must be a number of seconds from 1, not {text!r}.")


if __name__ == "__main__":
    main()
