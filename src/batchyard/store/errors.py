"""Tells a fault that may pass, such as a full disk, from damage to the file."""

import sqlite3

import msgspec

REMEDY = "restore a backup, or start afresh with another --data"

_DAMAGE_NAMES = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
# SQLite's pages carry no checksum, so damage within a row shows only in its text.
_DAMAGE_WORDS = ("malformed JSON", "Could not decode to UTF-8")


class StoreError(Exception):
    """The database cannot be opened, read or written; the message says why."""


class DamageError(StoreError):
    """The file does not hold what was written to it. Trying again cannot help, and writing could do more harm."""


def store_error(fault: Exception, message: str = "") -> StoreError:
    return (DamageError if is_damage(fault) else StoreError)(message or str(fault))


def is_damage(fault: Exception) -> bool:
    if isinstance(fault, sqlite3.Error):
        return getattr(fault, "sqlite_errorname", "").startswith(_DAMAGE_NAMES) or str(fault).startswith(_DAMAGE_WORDS)
    # Sound JSON of the wrong shape is more likely a bug of ours, and must not stop all other work.
    return isinstance(fault, msgspec.DecodeError) and not isinstance(fault, msgspec.ValidationError)
