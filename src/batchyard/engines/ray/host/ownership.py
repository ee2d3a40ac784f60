"""A host's agent directory, which serves one machine name after another."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from batchyard.agent.journal import Journal
from batchyard.engines.ray import DIRECTORY_VARIABLE
from batchyard.host import linux
from batchyard.host.home import Home
from batchyard.host.lease import MARGIN_SECONDS
from batchyard.model.protocol.messages import Confirm

_OWNER_FILE = "tenant"
_POLL_SECONDS = 0.02


def find_home(host: str) -> Home:
    """The default is named after the Ray node, as one computer may run several."""
    default = Path(tempfile.gettempdir(), f"batchyard-{host[-16:]}")
    return Home(Path(os.environ.get(DIRECTORY_VARIABLE) or default).resolve())


async def take_ownership(home: Home, owner: str) -> None:
    """Nothing of an earlier owner stays. What its agent left running, the next agent ends before it says Hello."""
    home.create()
    owner_file = home.path / _OWNER_FILE
    if owner_file.exists() and owner_file.read_text() == owner:
        return
    await end_agent(home)
    journal = Journal(home.path / "journal")
    journal.record(Confirm(orders=list(journal.results)))
    written = journal.compact()
    journal.close()
    if not written:
        raise OSError("its journal cannot be written")
    (home.path / "trash").mkdir(mode=0o700, exist_ok=True)
    for name in ("nodes", "spool", "work"):
        with suppress(FileNotFoundError):
            (home.path / name).rename(home.path / "trash" / f"{name}-{os.urandom(8).hex()}")
    owner_file.touch(mode=0o600)
    owner_file.write_text(owner)


async def end_agent(home: Home) -> None:
    """Return when no agent is left."""
    home.lease.revoke()
    # The signal is for an agent that still waits for its first lease.
    for number in (signal.SIGTERM, signal.SIGKILL):
        if home.is_occupied() and (pid := home.pid_file.read_text().strip()):
            linux.signal_all([int(pid)], number)
        with suppress(TimeoutError):
            async with asyncio.timeout(MARGIN_SECONDS):
                while home.is_occupied():
                    await asyncio.sleep(_POLL_SECONDS)
                return
    raise OSError("an earlier agent does not exit")
