"""Keeps an agent that is root from reading more in a task's directory than the task's account could.

An account may move a file that it cannot read, and so bring it into its own directory.
"""

import errno
import os
import pwd
import struct
from contextlib import suppress
from typing import NamedTuple

from batchyard.host.descriptors import Descriptor

ACCESS_LIST = "system.posix_acl_access"
# The kernel's format: a version, and then entries of a kind, rights and an id, sorted by kind and id.
LIST_VERSION, LIST_ENTRY = struct.pack("<I", 2), struct.Struct("<HHI")
OWNER, NAMED_USER, GROUP, NAMED_GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20


class ClosedError(PermissionError):
    """The agent could read it, but the task's account could not."""


class Rights(NamedTuple):
    """Those of a walk down from one of the agent's own directories. Checks are of what is held, so none can race."""

    # None for the agent's own.
    uid: int | None = None
    # Whether the first directory that is not the agent's names the account. No account can replace that one.
    follows_owner: bool = False

    def inside(self, directory: Descriptor) -> "Rights":
        """The rights below a directory. Raises PermissionError if they do not let the walk in."""
        if self.follows_owner and (owner := os.fstat(directory).st_uid) != os.geteuid():
            return Rights(owner)
        self.require(directory, os.X_OK)
        return self

    def require(self, entry: Descriptor, wanted: int = os.R_OK) -> None:
        if self.uid is not None and not _allows(entry, self.uid, wanted):
            raise ClosedError(errno.EACCES, "It is closed to the task's account")


def _allows(entry: Descriptor, uid: int, wanted: int) -> bool:
    status = os.fstat(entry)
    # An owner could give itself any right.
    if status.st_uid == uid:
        return True
    entries = access_list(entry) or [(GROUP, status.st_mode >> 3 & 7, 0)]
    # With a list, the group's bits are its mask.
    mask, groups = status.st_mode >> 3, _groups_of(uid)
    own = [rights for kind, rights, number in entries if (kind, number) == (NAMED_USER, uid)]
    by_group = [
        rights
        for kind, rights, number in entries
        if kind in (GROUP, NAMED_GROUP) and (status.st_gid if kind == GROUP else number) in groups
    ]
    granted = [rights & mask for rights in own or by_group] or [status.st_mode]
    return any(rights & wanted == wanted for rights in granted)


def access_list(entry: Descriptor) -> list[tuple[int, int, int]]:
    try:
        return list(LIST_ENTRY.iter_unpack(os.getxattr(entry.path, ACCESS_LIST)[len(LIST_VERSION) :]))
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
        return []


def _groups_of(uid: int) -> list[int]:
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        return os.getgrouplist(account.pw_name, account.pw_gid)
    return []
