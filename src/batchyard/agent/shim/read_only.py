"""Makes folders read-only for one process and its descendants, in a mount namespace of their own."""

import ctypes
import os
from collections.abc import Sequence

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _FOLLOWER = 0x1, 0x20, 0x1000, 0x4000, 0x80000
# A remount must repeat these. statvfs gives them the same numbers as mount does.
_KEPT = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC


def protect(folders: Sequence[str]) -> None:
    """For a child that has yet to become its command. Raises ValueError."""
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
        for folder in map(os.fsencode, folders):
            mount(folder, folder, _BIND | _RECURSIVE)
            mount(None, folder, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(folder).f_flag & _KEPT)
    except OSError as error:
        raise ValueError(
            f"its pool has a read-only mount, which this machine cannot enforce ({error.strerror}). "
            "Allow user namespaces there, or take ro out of the mount's options"
        ) from None


def _check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
