"""Finds the processes that a task had others start in its directory, as `docker run -d` and `tmux new` do.

A task's own processes have all ended with it. These have not, and may write there later.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batchyard.host import linux
from batchyard.host.descriptors import Descriptor


def is_in_use(folder: Descriptor, earlier: Iterable[int]) -> bool:
    """Whether a process that is not among the earlier ones works in a task's folder, or holds or mounts part of it."""
    # A mount's path begins at its file system, so only the end can be compared.
    ending = os.fsencode("/".join(("", *Path(os.readlink(folder.path)).parts[-2:], "")))
    return any(not _is_ours(pid) and _uses(pid, ending) for pid in set(linux.all_pids()).difference(earlier))


def _is_ours(pid: int) -> bool:
    """Other tasks are most of what is new, and would be costly to look into."""
    while pid > 1 and pid != os.getpid() and (status := linux.status(pid)):
        pid = status.parent
    return pid == os.getpid()


def _uses(pid: int, ending: bytes) -> bool:
    """Of another user's process, only root sees more than the mounts."""
    unseen = suppress(FileNotFoundError, ProcessLookupError, PermissionError)
    links, texts = ["cwd"], []
    with unseen:
        links += [f"fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
    for link in links:
        with unseen:
            texts.append(os.readlink(f"/proc/{pid}/{link}".encode()))
    for name in ("mountinfo", "maps"):
        # A zombie's mounts give EINVAL.
        with suppress(OSError):
            texts.append(Path(f"/proc/{pid}/{name}").read_bytes())
    return any(ending in text for text in texts)
