"""Copies a database as of one commit, while its server goes on writing."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from batchyard.store.commit_count import unmark
from batchyard.store.errors import DamageError, StoreError, is_damage
from batchyard.store.inspection import check, check_files, connect_read_only, naming_faults, version_of

# Each step is synced, as one sync of the whole copy would hold up the server's commits on the same disk.
_PAGES_PER_STEP = 16 * 1024


def copy_database(source: Path, target: Path) -> None:
    """The copy is made page by page, so its check in full is also one of the source. Raises StoreError."""
    target.touch(mode=0o600)
    with target.open("rb") as file, closing(sqlite3.connect(target)) as copy:
        with naming_faults(source):
            check_files(source)
            original = connect_read_only(source)
        try:
            with closing(original):
                # Outside a transaction, each of the server's commits would make the copy start over.
                original.execute("BEGIN")
                if not version_of(original, source):
                    raise DamageError(f"{source} is damaged: it is empty")
                copy.execute("PRAGMA journal_mode = OFF")
                original.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *_: os.fsync(file.fileno()))
            check(copy, source, "integrity_check(1)")
            unmark(copy)
        except sqlite3.Error as fault:
            if is_damage(fault):
                raise DamageError(f"{source} is damaged: {fault}") from fault
            raise StoreError(f"{source} cannot be copied: {fault}") from fault
