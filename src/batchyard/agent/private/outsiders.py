"""Finds other processes in a task's directory, such as a user's shell or what `docker run -d` or `tmux new` began.

A task's own processes have all ended with it. These have not, and may write there later.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batchyard.host import linux
from batchyard.host.descriptors import Descriptor


def is_in_use(folder: Descriptor, earlier: Iterable[int]) -> bool:
    """Whether any process works in a task's folder, or one that is not among the earlier holds or mounts part of it."""
    # A mount's path begins at its file system, so only the end can be compared.
    ending = os.fsencode("/".join(("", *Path(os.readlink(folder.path)).parts[-2:], "")))
    pids = set(linux.all_pids())
    if any(ending in _target(f"/proc/{pid}/cwd") for pid in pids):
        return True
    return any(not _is_ours(pid) and _holds(pid, ending) for pid in pids.difference(earlier))


def _target(link: str) -> bytes:
    """Of another user's process, only root sees the links."""
    try:
        return os.readlink(link.encode())
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _is_ours(pid: int) -> bool:
    """Other tasks are most of what is new, and would be costly to look into."""
    while pid > 1 and pid != os.getpid() and (status := linux.status(pid)):
        pid = status.parent
    return pid == os.getpid()


def _holds(pid: int, ending: bytes) -> bool:
    texts = []
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        texts = [_target(f"/proc/{pid}/fd/{name}") for name in os.listdir(f"/proc/{pid}/fd")]
    for name in ("mountinfo", "maps"):
        # A zombie's mounts give EINVAL.
        with suppress(OSError):
            texts.append(linux.read(f"/proc/{pid}/{name}"))
    return any(ending in text for text in texts)
