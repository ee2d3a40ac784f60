"""A process that touches a user's folder on behalf of another, which can kill it if the mount hangs.

    probe.py look PATH PROOF [UID GID GROUP...]    prints DEVICE INODE OWNED WRITABLE PROVEN
    probe.py mark PATH INODE [UID GID GROUP...]    prints a proof, and keeps it up until its input ends

On an error it prints the number and exits with 1. Every `run` waits for it, so it imports next to nothing.

A proof is something that has only just come to exist, and so is in no copy or image of the folder. It is an empty file
with a random name, which no cache can have an answer for. In a folder that cannot be written to, it is a read lock on a
random byte far beyond the end of some file, which a network file system keeps on its server.
"""

import errno
import fcntl
import os
import select
import struct
import sys

MARKER_PREFIX = ".batchyard-check-"
# In case its parent is stopped, or loses touch with whoever asked.
_LONGEST_HOLD_SECONDS = 60
_MOST_FILES_TRIED = 100
_FLOCK = struct.Struct("hhqqi")


def _look(proof: str) -> None:
    status = os.stat(".")
    facts = (status.st_uid == os.geteuid(), os.access(".", os.W_OK), bool(proof) and _holds(proof))
    print(status.st_dev, status.st_ino, *map(int, facts))


def _holds(proof: str) -> bool:
    offset, _, name = proof.partition("/")
    try:
        if not offset:
            os.lstat(name)
            return name.startswith(MARKER_PREFIX)
        asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, int(offset), 1, 0)
        kind, _, start, length, _ = _FLOCK.unpack(fcntl.fcntl(_open(name), fcntl.F_GETLK, asked))
    except OSError:
        return False
    # Somebody's lock on the whole file would also be in the way.
    return (kind, start, length) == (fcntl.F_RDLCK, int(offset), 1)


def _mark(inode: str) -> None:
    if str(os.stat(".").st_ino) != inode:
        raise OSError(errno.ESTALE, "")
    name = MARKER_PREFIX + os.urandom(16).hex()
    try:
        _hold(_create(name) or _lock())
    finally:
        try:  # noqa: SIM105
            os.unlink(name)
        except OSError:
            pass


def _create(name: str) -> str | None:
    try:
        # NFS would keep a file that is open under another name when it is removed.
        os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError:
        return None
    return f"/{name}"


def _lock() -> str:
    offset = 2**61 + int.from_bytes(os.urandom(7))
    with os.scandir() as entries:
        for _, entry in zip(range(_MOST_FILES_TRIED), entries, strict=False):
            try:
                # A file with several links may be in a copy of the folder too.
                if entry.name.isprintable() and entry.is_file(follow_symlinks=False) and entry.stat().st_nlink == 1:
                    fcntl.lockf(_open(entry.name), fcntl.LOCK_SH | fcntl.LOCK_NB, 1, offset)
                    return f"{offset}/{entry.name}"
            except OSError:
                continue
    raise OSError(errno.ENOLCK, "")


def _open(name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def _hold(proof: str) -> None:
    print(proof, flush=True)
    select.select([sys.stdin], [], [], _LONGEST_HOLD_SECONDS)


def _main(action: str, path: str, argument: str, *identity: str) -> None:
    if action == "mark":
        # A look is spared this import. It comes first, as the other user may be unable to read Python's library.
        import signal

        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        if identity:
            uid, gid, *groups = map(int, identity)
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
        os.chdir(path)
        (_look if action == "look" else _mark)(argument)
    except OSError as error:
        print("error", error.errno)
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
