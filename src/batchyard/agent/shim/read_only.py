"""Makes folders read-only for one process and its descendants, in a mount namespace of their own."""

import ctypes
import errno
import os
import re
from collections.abc import Iterable, Sequence

from batchyard.host import linux

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _FOLLOWER = 0x1, 0x20, 0x1000, 0x4000, 0x80000
# A remount must repeat these.
_KEPT = {b"nosuid": 0x2, b"nodev": 0x4, b"noexec": 0x8}
# A mount that another covers, or that lies in a closed folder, is out of the command's reach too.
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.EACCES)


def protect(folders: Sequence[str], writable: Sequence[str]) -> None:
    """For a child that has yet to become its command. `writable` folders inside them stay so. Raises ValueError."""
    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: bytes | None, target: bytes, flags: int) -> None:
        _check(libc.mount(source, target, None, ctypes.c_ulong(flags), None))

    try:
        if libc.unshare(_NEW_MOUNTS):
            uid, gid = os.geteuid(), os.getegid()
            _check(libc.unshare(_NEW_MOUNTS | _NEW_USERS))
            for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
                with open(f"/proc/self/{name}", "w") as file:
                    file.write(text)
        # The machine's later mounts still arrive here, and ours do not spread to it.
        mount(None, b"/", _RECURSIVE | _FOLLOWER)
        kept_writable = _resolved(writable)
        for folder in _resolved(folders):
            exempt = [each for each in kept_writable if each != folder and _lies_in(each, folder)]
            for each in (folder, *exempt):
                mount(each, each, _BIND | _RECURSIVE)
            # A remount changes one mount only.
            for point, flags in _mounts().items():
                if _lies_in(point, folder) and not any(_lies_in(point, each) for each in exempt):
                    try:
                        mount(None, point, _REMOUNT | _BIND | _READ_ONLY | flags)
                    except OSError as error:
                        if point == folder or error.errno not in _UNREACHABLE:
                            raise
    except OSError as error:
        raise ValueError(
            f"its pool has a read-only mount, which this machine cannot enforce ({error.strerror}). "
            "Allow user namespaces there, or take ro out of the mount's options"
        ) from None


def _mounts() -> dict[bytes, int]:
    """The flags to keep, by mount point. statvfs would wait for a network file system that hangs."""
    found = {}
    for line in linux.read("/proc/self/mountinfo").rstrip().split(b"\n"):
        escaped, options = line.split(b" ")[4:6]
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)
        found[point] = sum(_KEPT.get(option, 0) for option in options.split(b","))
    return found


def _resolved(folders: Iterable[str]) -> list[bytes]:
    """Outer ones first, so that no later mount covers an earlier one."""
    return sorted({os.path.realpath(os.fsencode(folder)) for folder in folders})


def _lies_in(path: bytes, folder: bytes) -> bool:
    return os.path.commonpath((path, folder)) == folder


def _check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
