"""Keeps steps that run side by side off each other's cores and GPUs.

Each core and GPU of the job is one byte of a file, which the `srun` that uses it has locked. So the kernel frees it
however that `srun` ends.
"""

import fcntl
import os
import time
from collections.abc import Callable
from itertools import count

from batchyard.slurm.srun.layout import Layout, Room, Share

# Whoever has locked this byte may look at the others.
_GUARD = 0
_SECONDS_BETWEEN_LOOKS = 0.1


def reserve(path: str, layout: Layout, on_wait: Callable[[], None]) -> list[tuple[Share, list[int]]]:
    """Waits for room, which is then held until this process ends. Each share comes with the positions of its GPUs."""
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if (reserved := _try(file, layout)) is None:
        on_wait()
    while reserved is None:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        reserved = _try(file, layout)
    return reserved


def _try(file: int, layout: Layout) -> list[tuple[Share, list[int]]] | None:
    offsets = count(_GUARD + 1)
    cpus = [[next(offsets) for _ in range(node.cpus)] for node in layout.nodes]
    gpus = [[next(offsets) for _ in range(node.gpus)] for node in layout.nodes]
    fcntl.lockf(file, fcntl.LOCK_EX, 1, _GUARD)
    free_cpus, free_gpus = ([[each for each in node if _take(file, each)] for node in kind] for kind in (cpus, gpus))
    shares = layout.fit([Room(len(cores), len(devices)) for cores, devices in zip(free_cpus, free_gpus, strict=True)])
    spare = {offset for node in (*free_cpus, *free_gpus) for offset in node}
    reserved = []
    for share in shares or ():
        devices = free_gpus[share.node][: share.gpus or 0]
        spare -= {*free_cpus[share.node][: share.cpus], *devices}
        reserved.append((share, [gpus[share.node].index(offset) for offset in devices]))
    for offset in (*spare, _GUARD):
        fcntl.lockf(file, fcntl.LOCK_UN, 1, offset)
    return reserved or None


def _take(file: int, offset: int) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True
