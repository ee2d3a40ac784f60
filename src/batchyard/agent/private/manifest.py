"""What the agent remembers of a private directory, by which it tells the task's own files from all others."""

import json
import os
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Self

import msgspec

from batchyard.agent.private.contents import Contents, Stamp, scan
from batchyard.agent.private.workspace import manifest_name, working_name
from batchyard.host.descriptors import Descriptor, open_directory
from batchyard.model.protocol.directories import Kind


class Manifest(msgspec.Struct, omit_defaults=True):
    # The last try for which the directory was made ready, and the last before which a gang's files were carried.
    ready: int = 0
    carried: int = 0
    # Shipped files, inputs and resource files, as they were put there.
    given: dict[str, Stamp] = {}
    # Only where a gang has several directories, or the task has moved: all else that was there when the last try
    # began. For the copies among that, the rank of the directory in which each was written, and its version there.
    seen: dict[str, Stamp] = {}
    origins: dict[str, int] = {}
    versions: dict[str, str] = {}
    # The versions that other directories had when this one was restored, and for which it had no room.
    passed_over: tuple[str, ...] = ()
    # Whether an upload was ever begun, and the outputs as the last whole one found them.
    has_uploaded: bool = False
    outputs: dict[str, Stamp] = {}


class Survey:
    """One of the directories in a task's folder. Until `look`, it is taken to be as the last try found it."""

    def __init__(self, folder: Descriptor, rank: int) -> None:
        self.rank = rank
        self.manifest = _load(folder, rank)
        self.written: Contents = dict(self.manifest.seen)
        self.untouched: Contents = {}
        self._folder = folder

    def open(self) -> Descriptor:
        return open_directory(self._folder, working_name(self.rank))

    def look(self) -> Self:
        """Sort what is there into what tasks wrote, and what was given and is `untouched`."""
        self.written, self.untouched = {}, {}
        with suppress(FileNotFoundError, NotADirectoryError), self.open() as working:
            for path, stamp in scan(working).items():
                given = self.manifest.given.get(path)
                # To make a shipped script executable is not to write it: a retry must still bring the mended one.
                is_untouched = given is not None and stamp.is_still(given.with_rights_of(stamp))
                (self.untouched if is_untouched else self.written)[path] = stamp
        return self

    def is_as_before(self, path: str) -> bool:
        """Whether the last try neither wrote nor removed the path."""
        if path not in self.written:
            return path not in self.manifest.seen
        return self.written[path].is_still(self.manifest.seen.get(path))

    def origin_before(self, path: str) -> int | None:
        """In whose directory the entry had been written that the last try found at the path."""
        return self.manifest.origins.get(path, self.rank) if path in self.manifest.seen else None

    def origin(self, path: str) -> int:
        return self.manifest.origins.get(path, self.rank) if self.is_as_before(path) else self.rank

    def version(self, path: str) -> str:
        return self.version_before(path) if self.is_as_before(path) else self._new_version(path, self.written[path])

    def version_before(self, path: str) -> str:
        return self.manifest.versions.get(path) or self._new_version(path, self.manifest.seen[path])

    def obsolete(self) -> tuple[str, ...]:
        """The versions that the last try replaced or removed."""
        return tuple(self.version_before(path) for path in self.manifest.seen if not self.is_as_before(path))

    def _new_version(self, path: str, stamp: Stamp) -> str:
        # Folders of one name are one folder, whoever made them.
        identity = [path] if stamp.kind is Kind.FOLDER else [path, self.rank, *stamp]
        return blake2b(json.dumps(identity).encode(), digest_size=16).hexdigest()

    def save(self, *, durably: bool = False) -> None:
        name = manifest_name(self.rank)
        opener = partial(os.open, mode=0o600, dir_fd=self._folder)
        # Unlike msgspec's encoder, this one takes names that are not UTF-8.
        text = json.dumps(msgspec.to_builtins(self.manifest), separators=(",", ":"))
        with open(f"{name}.new", "w", opener=opener) as file:
            file.write(text)
            if durably:
                file.flush()
                os.fsync(file)
        os.replace(f"{name}.new", name, src_dir_fd=self._folder, dst_dir_fd=self._folder)


def _load(folder: Descriptor, rank: int) -> Manifest:
    """Without one, everything counts as the task's own, so nothing is removed."""
    try:
        with open(manifest_name(rank), "rb", opener=partial(os.open, dir_fd=folder)) as file:
            return msgspec.convert(json.load(file), Manifest)
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return Manifest()
