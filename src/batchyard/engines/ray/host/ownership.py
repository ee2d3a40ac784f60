"""A host's agent directory, which holds its machine's name and belongs to one server."""

import asyncio
import fcntl
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from batchyard.agent.files.trash import Trash
from batchyard.agent.journal import Journal
from batchyard.engines.ray import DIRECTORY_VARIABLE, OWNER_FILE
from batchyard.host import linux
from batchyard.host.descriptors import Descriptor
from batchyard.host.home import Home
from batchyard.host.identity import host_folder_name
from batchyard.host.lease import MARGIN_SECONDS
from batchyard.model.protocol.messages import Confirm

_POLL_SECONDS = 0.02


def reserve_home(namespace: str, host: str) -> tuple[Home, Descriptor]:
    """No other actor gets the directory while the descriptor is open. Raises OSError."""
    if given := os.environ.get(DIRECTORY_VARIABLE):
        home = Home(Path(given).resolve())
        if (lock := _reserve(home)) is None:
            raise OSError(f"another Ray node uses {home.path}")
        return home, lock
    # One computer may run several Ray nodes.
    folder = (user_data_path("batchyard") / "machines" / host_folder_name()).resolve()
    homes = (Home(folder / f"{namespace}-{number}") for number in itertools.count(1))
    home, lock = next((home, lock) for home in homes if (lock := _reserve(home)) is not None)
    try:
        _move_in(Path(tempfile.gettempdir(), f"batchyard-{host[-16:]}"), home)
    except OSError:
        # The next try must get the same directory, which has some of the files.
        os.close(lock)
        raise
    return home, lock


async def take_ownership(home: Home, namespace: str) -> str:
    """Return the machine's name. Nothing of another server stays: the next agent ends what its last left running."""
    owner_file = home.path / OWNER_FILE
    owner, _, name = (owner_file.read_text() if owner_file.exists() else "").partition("/")
    if owner == namespace and name:
        return name
    await _discard_contents(home)
    name = f"machine-{os.urandom(6).hex()}"
    # If a power cut undid this, the machine would return as a stranger and lose its files.
    draft = owner_file.with_suffix(".new")
    with Descriptor(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)) as file:
        os.write(file, f"{namespace}/{name}".encode())
        os.fsync(file)
    draft.replace(owner_file)
    with Descriptor(os.open(home.path, os.O_RDONLY)) as directory:
        os.fsync(directory)
    return name


async def erase(home: Home) -> None:
    """Delete all but the machine's name. What is left when this is cancelled, the next agent deletes."""
    await _discard_contents(home)
    Trash(trash := home.path / "trash")
    while any(trash.iterdir()):
        await asyncio.sleep(_POLL_SECONDS)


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
    raise OSError(f"an earlier agent in {home.path} does not exit")


async def _discard_contents(home: Home) -> None:
    await end_agent(home)
    journal = Journal(home.path / "journal")
    journal.record(Confirm(orders=list(journal.results)))
    written = journal.compact()
    journal.close()
    if not written:
        raise OSError(f"the journal in {home.path} cannot be written")
    (home.path / "trash").mkdir(mode=0o700, exist_ok=True)
    for part in ("nodes", "spool", "work"):
        with suppress(FileNotFoundError):
            (home.path / part).rename(home.path / "trash" / f"{part}-{os.urandom(8).hex()}")


def _reserve(home: Home) -> Descriptor | None:
    home.create()
    lock = Descriptor(os.open(home.path / "actor.lock", os.O_RDWR | os.O_CREAT, 0o600))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _move_in(released: Path, home: Home) -> None:
    """Bring along the name and the files that the last release kept in the temporary directory."""
    if (home.path / OWNER_FILE).exists() or not os.path.lexists(released) or released.lstat().st_uid != os.geteuid():
        return
    # The name goes last and nothing is deleted before, so a move that was cut short can be made again.
    for part in ("nodes", "spool", "journal", OWNER_FILE):
        with suppress(OSError):
            (released / part).rename(home.path / part)
        if (released / part).exists():
            # Unlike shutil, cp keeps owners, and copies the pipes and sockets that tasks have left.
            copying = subprocess.run(["cp", "-af", released / part, home.path], capture_output=True, check=False)
            if copying.returncode:
                raise OSError(os.fsdecode(copying.stderr.splitlines()[-1] if copying.stderr else b"cp was killed"))
    shutil.rmtree(released, ignore_errors=True)
