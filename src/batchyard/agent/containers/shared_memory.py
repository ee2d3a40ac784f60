"""The /dev/shm that a gang's containers on this machine have in common, and that no other container sees.

NCCL takes two ranks for neighbours only if they have one /dev/shm. The host's own would show others' files, and one
borrowed from the first container would make the rest depend on that container. So each attempt gets a directory in the
host's. A link to it is made before it and removed after it, by which the next agent finds what this one left.
"""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.model.protocol.messages import Launch

SHARED_MEMORY = "/dev/shm"


class SharedMemory:
    def __init__(self, links: Path) -> None:
        self._links = links
        self._by_attempt: dict[tuple[int, int], Path] = {}
        self._users = Counter[Path]()

    def sweep(self) -> None:
        """Remove that of earlier agents."""
        for link in self._links.glob("shm-*"):
            _remove(link)

    @asynccontextmanager
    async def of_gang(self, launch: Launch) -> AsyncIterator[Path]:
        """The directory to mount, which lasts while any member has it. Raises RefusalError."""
        attempt = launch.task, launch.try_number
        link = self._by_attempt[attempt] = self._by_attempt.get(attempt) or self._create()
        self._users[link] += 1
        try:
            yield link.readlink() / "shm"
        finally:
            self._users[link] -= 1
            if not self._users[link]:
                del self._users[link], self._by_attempt[attempt]
                await asyncio.to_thread(_remove, link)

    def _create(self) -> Path:
        name = os.urandom(8).hex()
        link, outer = self._links / f"shm-{name}", Path(SHARED_MEMORY, f"batchyard-{name}")
        try:
            self._links.mkdir(mode=0o700, exist_ok=True)
            link.symlink_to(outer)
            # Any user in the containers may write to the inner one, and the outer one keeps the host's users out.
            outer.mkdir(mode=0o700)
            (outer / "shm").mkdir()
            (outer / "shm").chmod(0o1777)
        except OSError as error:
            _remove(link)
            raise RefusalError.of(directory_failure(error, "create", (str(outer),))) from error
        return link


def _remove(link: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(link.readlink(), ignore_errors=True)
        # Otherwise the next agent tries again.
        if not link.exists():
            link.unlink()
