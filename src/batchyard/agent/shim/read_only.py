"""Makes folders read-only for one process and its descendants, in a mount namespace of their own."""

import ctypes
import errno
import os
import re
from collections.abc import Sequence

from batchyard.host import linux

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _FOLLOWER = 0x1, 0x20, 0x1000, 0x4000, 0x80000
# A remount must repeat these. statvfs gives them the same numbers as mount does.
_KEPT = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
# A mount that another covers, or that lies in a closed folder, is out of the command's reach too.
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.EACCES)


def protect(folders: Sequence[str]) -> None:
    """For a child that has yet to become its command. Raises ValueError."""
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: bytes | None, target: bytes, flags: int) -> None:
        _check(libc.mount(source, target, None, ctypes.c_ulong(flags), None))

    def remount(target: bytes) -> None:
        mount(None, target, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(target).f_flag & _KEPT)

    try:
        if libc.unshare(_NEW_MOUNTS):
            uid, gid = os.geteuid(), os.getegid()
            _check(libc.unshare(_NEW_MOUNTS | _NEW_USERS))
            for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
                with open(f"/proc/self/{name}", "w") as file:
                    file.write(text)
        # The machine's later mounts still arrive here, and ours do not spread to it.
        mount(None, b"/", _RECURSIVE | _FOLLOWER)
        for folder in map(os.fsencode, folders):
            mount(folder, folder, _BIND | _RECURSIVE)
            remount(folder)
            for inner in _mounts_in(folder):
                try:
                    remount(inner)
                except OSError as error:
                    if error.errno not in _UNREACHABLE:
                        raise
    except OSError as error:
        raise ValueError(
            f"its pool has a read-only mount, which this machine cannot enforce ({error.strerror}). "
            "Allow user namespaces there, or take ro out of the mount's options"
        ) from None


def _mounts_in(folder: bytes) -> set[bytes]:
    """A remount changes one mount only. The kernel's table has spaces and the like as octal escapes."""
    escaped = (line.split(b" ")[4] for line in linux.read("/proc/self/mountinfo").split(b"\n") if line)
    points = (re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), each) for each in escaped)
    above = os.path.join(os.path.realpath(folder), b"")
    return {point for point in points if point.startswith(above)}


def _check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
