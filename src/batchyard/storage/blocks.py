"""The blocks of one blob that have been uploaded and not yet committed: a folder with a file for each.

Azure discards all of them at a commit, which fails a second writer of the same blob. Here a commit takes only the
blocks that it names. The others are no longer listed, but can be committed until they count as abandoned.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from batchyard.model.errors import BatchError, shorten
from batchyard.storage.contents import Opened, Version
from batchyard.storage.disk import Draft
from batchyard.storage.records import Block, BlockSource
from batchyard.storage.tree import open_plain, plain_status

# In hexadecimal, it is the name of a file.
_LONGEST_ID = 127


class StagedBlocks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # The time of each file that `assemble` took.
        self._taken: dict[Path, int] = {}
        # And of each that it passed over for the committed block of that id, which it would hide from a later list.
        self._passed_over: dict[Path, int] = {}

    def add(self, block_id: str, draft: Draft, current: Version | None) -> None:
        if not 0 < len(block_id) <= _LONGEST_ID or not block_id.isascii():
            raise BatchError("InvalidBlobOrBlock", f"The block id {shorten(block_id)!r} is empty or too long.")
        other = next(self._newer_than(current), None)
        if other and len(other[1].id) != len(block_id):
            raise BatchError("InvalidBlobOrBlock", "The ids of a blob's blocks must all have one length.")
        draft.move_to(self._path(block_id))

    def listed(self, current: Version | None) -> list[Block]:
        """In the order of their arrival."""
        return [block for _, block in sorted(self._newer_than(current), key=lambda each: each[0])]

    def assemble(self, draft: Draft, wanted: Sequence[tuple[BlockSource, str]], current: Opened | None) -> list[Block]:
        known = current.version.block_list() if current else []
        ends = accumulate(block.size for block in known)
        committed = {block.id: (end - block.size, block.size) for block, end in zip(known, ends, strict=True)}
        blocks = []
        for source, block_id in wanted:
            size = None if source is BlockSource.COMMITTED else self._take(draft, block_id)
            if size is None and source is not BlockSource.UNCOMMITTED and current and block_id in committed:
                size = draft.append(current.file, *committed[block_id])
                if source is BlockSource.COMMITTED and (status := plain_status(self._path(block_id))):
                    self._passed_over[self._path(block_id)] = status.st_mtime_ns
            if size is None:
                raise BatchError("InvalidBlockList", f"There is no block {shorten(block_id)!r}.")
            blocks.append(Block(block_id, size))
        return blocks

    def took(self, block_id: str) -> bool:
        return self._path(block_id) in self._taken

    def remove_taken(self) -> None:
        """A block that has been uploaded again meanwhile stays."""
        for path, mtime_ns in (self._passed_over | self._taken).items():
            if (status := plain_status(path)) and status.st_mtime_ns == mtime_ns:
                path.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _take(self, draft: Draft, block_id: str) -> int | None:
        if not 0 < len(block_id.encode()) <= _LONGEST_ID or not (file := open_plain(self._path(block_id))):
            return None
        with file:
            status = os.fstat(file.fileno())
            self._taken[self._path(block_id)] = status.st_mtime_ns
            return draft.append(file, 0, status.st_size)

    def _newer_than(self, current: Version | None) -> Iterator[tuple[int, Block]]:
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                status = entry.stat()
                if current is None or status.st_mtime_ns > current.mtime_ns:
                    yield status.st_mtime_ns, Block(bytes.fromhex(entry.name).decode(), status.st_size)

    def _path(self, block_id: str) -> Path:
        return self.folder / block_id.encode().hex()
