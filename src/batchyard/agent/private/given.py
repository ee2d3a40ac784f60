"""Puts together the files that a task is given, notes what each is like, and takes them away after its last try."""

import os
import stat
import time
from collections.abc import Set
from functools import lru_cache

from batchyard.agent.files.copying import Copier
from batchyard.agent.private.changes import digest
from batchyard.agent.private.contents import Contents, Stamp, remove, walk
from batchyard.agent.private.manifest import THIS_AGENT, Manifest, Survey
from batchyard.agent.private.outsiders import cpu_times
from batchyard.agent.private.spares import Spare
from batchyard.host.descriptors import Descriptor, open_directory

# More than the coarsest clock of a file system.
_AGE_NANOSECONDS = 2 * 10**9
# A smaller folder is copied in less time than it takes to look for processes that use it.
_LEAST_ENTRIES, _LEAST_BYTES = 50, 4 * 1024 * 1024


class Given:
    """What lies in a folder that no task can reach yet. Raises OSError."""

    def __init__(self, folder: Descriptor, copier: Copier, source: str, spare: Spare | None) -> None:
        """The folder is empty, or is the spare."""
        self._folder = folder
        self._copier = copier
        self._source = source
        self._at_hand = spare.contents if spare else {}
        # In the past, so that any plain write shows. A copy's files share it, so `make` finds none of them newer.
        self._modified = next((each.modified for each in self._at_hand.values()), time.time_ns() - _AGE_NANOSECONDS)
        self._stamps: Contents = {}
        self._digests: dict[str, str] = {}
        self._fetched: list[str] = []

    def ship(self, package: Descriptor) -> None:
        """Copy all that the folder lacks."""
        self._fill(package, self._folder, "", _digests_of(self._source))

    def note_fetched(self) -> None:
        """After a transfer, which may also have replaced shipped files."""
        shipped, self._stamps = self._stamps, {}
        for folder, name, path, stamp in walk(self._folder):
            # A spare's stamps date from before its rename.
            if (earlier := shipped.get(path)) and stamp.looks_like(earlier) and stamp.mode == earlier.mode:
                self._stamps[path] = stamp
                continue
            self._note(folder, name, path)
            self._fetched.append(path)
            if stat.S_ISREG(stamp.mode):
                self._digests[path] = digest(folder, name, self._copier.go_on)

    def record(self, manifest: Manifest, *, may_hand_on: bool) -> None:
        manifest.given, manifest.digests, manifest.agent = self._stamps, self._digests, THIS_AGENT
        manifest.source, manifest.fetched, manifest.processes = "", (), ()
        is_large = (
            len(self._stamps) >= _LEAST_ENTRIES or sum(each.size for each in self._stamps.values()) >= _LEAST_BYTES
        )
        if self._source and may_hand_on and is_large:
            manifest.source, manifest.fetched = self._source, tuple(self._fetched)
            manifest.processes = cpu_times()

    def _fill(self, source: Descriptor, target: Descriptor, above: str, digests: dict[str, str]) -> None:
        present = set(os.listdir(target.path))
        for name in os.listdir(source.path):
            path = above + name
            if name in present and (stamp := self._at_hand.get(path)) and not stat.S_ISDIR(stamp.mode):
                self._stamps[path] = stamp
            elif stat.S_ISDIR(mode := os.lstat(name, dir_fd=source).st_mode):
                with open_directory(source, name) as inner, self._copier.make_folder(target, name, mode) as copy:
                    if name in present:
                        self._copier.fit_folder(copy, mode)
                    self._fill(inner, copy, f"{path}/", digests)
                stamp = self._note(target, name, path)
            else:
                self._copier.copy_leaf(source, name, target, name)
                stamp = self._note(target, name, path)
            if stat.S_ISREG(stamp.mode):
                if path not in digests:
                    digests[path] = digest(source, name, self._copier.go_on)
                self._digests[path] = digests[path]

    def _note(self, folder: Descriptor, name: str, path: str) -> Stamp:
        os.utime(name, ns=(self._modified, self._modified), dir_fd=folder, follow_symlinks=False)
        stamp = self._stamps[path] = Stamp.of(folder, name)
        return stamp


def take_away(survey: Survey, handed_on: Set[str]) -> None:
    """Remove the rest of what is `untouched`. Raises OSError."""
    manifest, untouched = survey.manifest, survey.untouched
    with survey.open() as working:
        remove(working, untouched.keys() - handed_on)
    # Folders may have stayed, for what the task wrote in them.
    manifest.given = {
        path: stamp for path, stamp in manifest.given.items() if path not in untouched or stat.S_ISDIR(stamp.mode)
    }
    manifest.digests = {path: each for path, each in manifest.digests.items() if path not in untouched}
    manifest.source, manifest.fetched, manifest.processes = "", (), ()


@lru_cache(maxsize=8)
def _digests_of(source: str) -> dict[str, str]:
    """By path. The first copy fills it, so that a shipped folder is not read again for each task."""
    return {}
