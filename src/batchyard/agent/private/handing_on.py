"""Moves the shipped files that a task left unchanged, and that nobody else can still reach, to a spare."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from batchyard.agent.private import outsiders
from batchyard.agent.private.contents import Contents, Stamp, open_parent
from batchyard.agent.private.manifest import THIS_AGENT, Survey
from batchyard.agent.private.spares import Spares
from batchyard.host.descriptors import Descriptor
from batchyard.model.protocol.directories import ancestors

# To look into one process costs about as much as this many renames.
_RENAMES_PER_PROCESS = 12


def hand_on(survey: Survey, working: Descriptor, spares: Spares) -> Contents:
    """Returns entries that are gone. The working directory itself never moves."""
    manifest = survey.manifest
    # An earlier agent's files may have lost their contents to a power cut.
    if not (manifest.source and manifest.moment.time and manifest.agent == THIS_AGENT):
        return {}
    moved: Contents = {}
    # There may be no room, right or thread for it.
    with suppress(OSError, RuntimeError), spares.gather(manifest.source, moved) as spare:
        entries = _unchanged(survey, working)
        inner = {path: stamp for path, stamp in entries.items() if path.rpartition("/")[0] in entries}
        # A lease shows whether a file is held. For a folder, only a look into the processes does.
        active = outsiders.active_since(manifest.processes)
        if len(inner) <= len(active) * _RENAMES_PER_PROCESS or not outsiders.are_visible(active):
            entries, inner = {path: stamp for path, stamp in entries.items() if stat.S_ISREG(stamp.mode)}, {}
        tops = _move(working, spare, {path: stamp for path, stamp in entries.items() if path not in inner})
        # Only a look from now on is final, as nobody can get at them by their paths any more.
        active = outsiders.active_since(manifest.processes)
        folders = {path: stamp for path, stamp in tops.items() if stat.S_ISDIR(stamp.mode)}
        if outsiders.hold_unopened(spare, active) or (folders and outsiders.hold_folder_in(spare, active)):
            return {}
        if _are_free(spare, folders | inner):
            moved.update(tops | inner)
    return moved


def _unchanged(survey: Survey, working: Descriptor) -> Contents:
    """A folder counts only with all that it holds."""
    manifest = survey.manifest
    before, fetched = manifest.moment.proven_before(), set(manifest.fetched)
    found = {
        path: stamp
        for path, stamp in survey.untouched.items()
        if stamp.changed < before and stamp.inode == manifest.given[path].inode and path not in fetched
        # What has been put in a folder since the survey is to stay.
        if not stat.S_ISDIR(stamp.mode) or _is_as(os.lstat(path, dir_fd=working), stamp)
    }
    for path in manifest.given.keys() - found.keys():
        for folder in ancestors(path):
            found.pop(folder, None)
    return found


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
