"""Gives each host a directory of its own for `batchyard join`, as hosts may share a home and so a data directory.

The first host has `joined`, and any other `joined-HOST-ID`. So no lock, socket or process id is ever shared.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import iglob
from pathlib import Path

from batchyard.cli.errors import CommandError
from batchyard.client.datadir import DataDirectory
from batchyard.client.locks import try_lock
from batchyard.host.home import Home
from batchyard.host.identity import host_folder_name

MACHINE = "machine"
TOKEN = "token"
_LOCK = "join.lock"


def stored_secret(data: DataDirectory) -> str | None:
    """From the last time that this host joined, or else the first host."""
    for directory in (_named_for_host(data), data.joined):
        with suppress(OSError):
            return (directory / TOKEN).read_text().strip()
    return None


@contextmanager
def claim(data: DataDirectory) -> Iterator[Path]:
    """Make this host's directory, and keep any other `join` out of it. Raises OSError."""
    # A later server may have a task user, who needs a way to the agent's directory. The agent opens that itself.
    mode = 0o711 if os.geteuid() == 0 else 0o700
    for each in (data.path, data.joined):
        each.mkdir(mode=mode, parents=True, exist_ok=True)
    directory = data.joined if _has_first_place(data) else _named_for_host(data)
    directory.mkdir(mode=mode, exist_ok=True)
    (directory / MACHINE).mkdir(mode=0o700, exist_ok=True)
    with try_lock(directory / _LOCK) as lock:
        if lock is None:
            raise CommandError(f"another `batchyard join` on this machine is using {directory}")
        yield directory


def _named_for_host(data: DataDirectory) -> Path:
    return data.joined.with_name(f"{data.joined.name}-{host_folder_name()}")


def _has_first_place(data: DataDirectory) -> bool:
    if _named_for_host(data).exists():
        return False
    mark = data.joined / "host"
    if not mark.is_symlink():
        # An earlier release left no mark, and may still be running.
        if any(map(_is_locked_elsewhere, (data.joined / _LOCK, Home(data.joined / MACHINE).pid_file))):
            return False
        # Of hosts that race to make a link just one wins, even on NFS without locks.
        with suppress(FileExistsError):
            mark.symlink_to(host_folder_name())
    return os.readlink(mark) == host_folder_name()


def _is_locked_elsewhere(path: Path) -> bool:
    try:
        with path.open() as file:
            # Shared, so that hosts which look at the same moment do not see each other.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return os.path.realpath(path) not in _files_open_here()
    except FileNotFoundError:
        pass
    return False


def _files_open_here() -> Iterator[str]:
    for descriptor in iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            yield os.readlink(descriptor)
