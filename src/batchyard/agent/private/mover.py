"""Moves shipped files that nobody else can still reach from a working directory to a spare.

As a process, it reads each Move as a line of JSON, and answers with a line of what `carry_out` returns.
"""

import os
import stat
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from batchyard.agent.private import outsiders
from batchyard.agent.private.contents import Contents, Stamp, open_parent
from batchyard.host.descriptors import Descriptor
from batchyard.model.protocol.directories import ancestors

# To look into one process costs about as much as this many renames.
_RENAMES_PER_PROCESS = 12


class Move(msgspec.Struct):
    working: str
    spare: str
    # A folder comes with all that it holds.
    entries: Contents
    # As in the manifest.
    processes: tuple[tuple[int, int], ...]
    agent: int


def carry_out(move: Move) -> list[str]:
    """Returns the paths that the spare can be trusted with. The working directory itself never moves."""
    # There may be no room or right for it.
    with suppress(OSError), Descriptor(os.open(move.working, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)) as working:
        return list(_fill_spare(move, working))
    return []


def without(entries: Contents, paths: Iterable[str]) -> Contents:
    """The folders that hold those paths are left out too."""
    dropped = {each for path in paths for each in (path, *ancestors(path))}
    return {path: stamp for path, stamp in entries.items() if path not in dropped}


def _fill_spare(move: Move, working: Descriptor) -> Contents:
    spare = Path(move.spare)
    folders = {path: stamp for path, stamp in move.entries.items() if stat.S_ISDIR(stamp.mode)}
    # What has been put in a folder since the survey is to stay.
    changed = (path for path, stamp in folders.items() if not _is_as(os.lstat(path, dir_fd=working), stamp))
    entries = without(move.entries, changed)
    inner = {path: stamp for path, stamp in entries.items() if path.rpartition("/")[0] in entries}
    # A lease shows whether a file is held. For a folder, only a look into the processes does.
    active = outsiders.active_since(move.processes, move.agent)
    if len(inner) <= len(active) * _RENAMES_PER_PROCESS or not outsiders.are_visible(active):
        entries, inner = {path: stamp for path, stamp in entries.items() if stat.S_ISREG(stamp.mode)}, {}
    tops = _move(working, spare, {path: stamp for path, stamp in entries.items() if path not in inner})
    # Only a look from now on is final, as nobody can get at them by their paths any more.
    active = outsiders.active_since(move.processes, move.agent)
    whole = {path: stamp for path, stamp in tops.items() if path in folders}
    if outsiders.hold_unopened(spare, active) or (whole and outsiders.hold_folder_in(spare, active)):
        return {}
    return tops | inner if _are_free(spare, whole | inner) else {}


def _move(working: Descriptor, spare: Path, entries: Contents) -> Contents:
    """All but the files that have changed or are open. Returns what has moved."""
    moved = {}
    for above, source, siblings in _by_folder(working, entries):
        with _make_folders(spare, above) as target:
            for name, stamp in siblings:
                if not stat.S_ISREG(stamp.mode):
                    os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
                elif (file := _lease(source, name, stamp)) is None:
                    continue
                else:
                    with file:
                        os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
                        if outsiders.is_wanted(file):
                            os.unlink(name, dir_fd=target)
                            continue
                moved[above + name] = stamp
    return moved


def _are_free(spare: Path, entries: Contents) -> bool:
    """Whether the folders that moved whole, and all in them, are unchanged and not open."""
    with Descriptor(os.open(spare, os.O_PATH)) as root:
        for _, folder, siblings in _by_folder(root, entries):
            for name, stamp in siblings:
                if stat.S_ISREG(stamp.mode):
                    if (file := _lease(folder, name, stamp)) is None:
                        return False
                    os.close(file)
                # The rename has moved the change times of some.
                elif Stamp.of(folder, name)._replace(changed=stamp.changed) != stamp:
                    return False
    return True


def _lease(folder: Descriptor, name: str, stamp: Stamp) -> Descriptor | None:
    """None if the file has changed or is open."""
    try:
        file = Descriptor(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))
    except OSError:
        return None
    try:
        outsiders.lease(file)
        if _is_as(os.fstat(file), stamp):
            return file
    except OSError:
        pass
    os.close(file)
    return None


def _is_as(status: os.stat_result, stamp: Stamp) -> bool:
    return status.st_ctime_ns == stamp.changed and status.st_ino == stamp.inode


def _by_folder(root: Descriptor, entries: Contents) -> Iterator[tuple[str, Descriptor, list[tuple[str, Stamp]]]]:
    """Each parent's path with its slash, the parent, which is open until the next, and the entries in it."""
    groups = defaultdict(list)
    for path, stamp in entries.items():
        above, slash, name = path.rpartition("/")
        groups[above + slash].append((name, stamp))
    for above, siblings in groups.items():
        with open_parent(root, above)[0] as folder:
            yield above, folder, siblings


def _make_folders(root: Path, above: str) -> Descriptor:
    for step in above.split("/")[:-1]:
        root /= step
        with suppress(FileExistsError):
            root.mkdir(0o700)
    return Descriptor(os.open(root, os.O_PATH))


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(msgspec.json.encode(carry_out(msgspec.json.decode(line, type=Move))) + b"\n")
        sys.stdout.flush()
