"""Describes a folder for other hosts. Commands that must start quickly import this, so it knows no specs."""

import os
import pwd
from pathlib import Path
from typing import Any

from batchyard.host import linux


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return str(uid)


def describe(folder: Path) -> dict[str, Any]:
    """A SubmittedFolder, as JSON. Raises OSError."""
    status = folder.stat()
    return {
        "path": str(folder.absolute()),
        "kernel": linux.kernel_boot(),
        "device": str(status.st_dev),
        "inode": str(status.st_ino),
        "isOwned": status.st_uid == os.geteuid(),
        "isWritable": os.access(folder, os.W_OK),
    }
