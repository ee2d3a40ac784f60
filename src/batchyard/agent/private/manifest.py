"""What the agent remembers of a private directory, by which it tells the task's own files from all others."""

import json
import os
import stat
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Self

import msgspec

from batchyard.agent.private.changes import Moment, digest
from batchyard.agent.private.contents import Contents, Stamp, walk
from batchyard.agent.private.workspace import manifest_name, working_name
from batchyard.host.descriptors import Descriptor, open_directory
from batchyard.model.protocol.directories import Kind

# What this process has written, no power cut can have harmed.
THIS_AGENT = os.urandom(8).hex()


class Manifest(msgspec.Struct, omit_defaults=True):
    # The last try for which the directory was made ready, and the last before which a gang's files were carried.
    ready: int = 0
    carried: int = 0
    # Shipped files, inputs and resource files, as they were put there.
    given: dict[str, Stamp] = {}
    # By whom and when, and the contents of those that are files.
    agent: str = ""
    moment: Moment = Moment()
    digests: dict[str, str] = {}
    # Only if shipped files may be handed on: what stands for their folder among the spares, the entries that are
    # not as they came from it, and the CPU times of the machine's processes before the try.
    source: str = ""
    fetched: tuple[str, ...] = ()
    processes: tuple[tuple[int, int], ...] = ()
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
        self.folder = folder

    def open(self) -> Descriptor:
        return open_directory(self.folder, working_name(self.rank))

    def look(self) -> Self:
        """Sort what is there into what tasks wrote, and what was given and is `untouched`."""
        self.written, self.untouched = {}, {}
        before = self.manifest.moment.proven_before()
        with suppress(FileNotFoundError, NotADirectoryError), self.open() as working:
            for folder, name, path, stamp in walk(working):
                is_untouched = self._is_untouched(folder, name, path, stamp, before)
                (self.untouched if is_untouched else self.written)[path] = stamp
        return self

    def _is_untouched(self, folder: Descriptor, name: str, path: str, stamp: Stamp, before: int) -> bool:
        manifest = self.manifest
        if (given := manifest.given.get(path)) is None:
            return False
        if stat.S_ISDIR(stamp.mode):
            return stat.S_ISDIR(given.mode)
        # To make a shipped script executable is not to write it: a retry must still bring the mended one.
        if not stamp.looks_like(given):
            return stamp.is_emptied(given) and manifest.agent != THIS_AGENT
        if stamp.changed < before or stamp.target:
            return True
        try:
            return digest(folder, name) == manifest.digests.get(path)
        except (FileNotFoundError, PermissionError):
            return False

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
        opener = partial(os.open, mode=0o600, dir_fd=self.folder)
        with open(f"{name}.new", "wb", opener=opener) as file:
            file.write(_encode(self.manifest))
            if durably:
                file.flush()
                os.fsync(file)
        os.replace(f"{name}.new", name, src_dir_fd=self.folder, dst_dir_fd=self.folder)


def _load(folder: Descriptor, rank: int) -> Manifest:
    """Without one, everything counts as the task's own, so nothing is removed."""
    try:
        with open(manifest_name(rank), "rb", opener=partial(os.open, dir_fd=folder)) as file:
            return _decode(file.read())
    except (FileNotFoundError, ValueError, msgspec.ValidationError):
        return Manifest()


def _encode(manifest: Manifest) -> bytes:
    """msgspec is several times faster, but only `json` takes names that are not UTF-8."""
    try:
        return msgspec.json.encode(manifest)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(manifest)).encode()


def _decode(data: bytes) -> Manifest:
    try:
        return msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(data), Manifest)
