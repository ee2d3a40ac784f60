"""Sends a local folder to the server, as a version of an application that is named after its contents."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from batchyard.cli.copying import using_files
from batchyard.cli.errors import InputError
from batchyard.cli.run import file_selection
from batchyard.client import storage
from batchyard.client.http import Client
from batchyard.model.blobs import APPLICATIONS_ROUTE
from batchyard.model.fields import split_command_line
from batchyard.model.tasks import TaskSpec
from batchyard.model.transfers import SHIPPED_FOLDERS, PackageReference

_CHUNK = 1024 * 1024
_MOST_OMISSIONS_SHOWN = 5
_REMEDY = "Name what the tasks do not need in a .gitignore. Large data goes better as resource files or a package."


class Shipment:
    def __init__(self, root: Path, private: Path | None = None) -> None:
        self.selection = selection = file_selection.select(root, private=private)
        if selection.size.exceeds(file_selection.LARGEST):
            problem = f"{root} is too large to ship: it holds {selection.size} or more"
            raise InputError(
                f"{problem}, and the limit is {file_selection.LARGEST}.\n{selection.culprits()}\n{_REMEDY}"
            )
        try:
            self.reference = self._read()
        except OSError as error:
            raise InputError(f"cannot ship {error.filename}: {error.strerror}. Name it in a .gitignore") from None

    def cautions(self, tasks: Sequence[TaskSpec]) -> Iterator[str]:
        selection = self.selection
        if missing := self._named_but_ignored(tasks):
            yield f"A task names {missing}, but a .gitignore keeps it from being shipped."
        for name, reason in islice(selection.omitted.items(), _MOST_OMISSIONS_SHOWN):
            yield f"Not shipped: {name} ({reason})."
        if len(selection.omitted) > _MOST_OMISSIONS_SHOWN:
            yield f"Not shipped: {len(selection.omitted) - _MOST_OMISSIONS_SHOWN} more."
        if selection.size.exceeds(file_selection.LARGE):
            yield f"Each task gets its own copy of {selection.size}. The largest:\n{selection.culprits()}\n{_REMEDY}"

    def send(self, client: Client) -> None:
        with using_files(), TemporaryFile() as file:
            with ZipFile(file, "w") as archive:
                # A file may have changed since it was first read, such as a log of this very run.
                self.reference = self._read(archive)
            file.seek(0)
            storage.send(client, f"{APPLICATIONS_ROUTE}/{SHIPPED_FOLDERS}/versions/{self.reference.version}", file)

    def _named_but_ignored(self, tasks: Sequence[TaskSpec]) -> str | None:
        """Data is often ignored by git, and then missed on the node. The first and last tasks stand for all."""
        known = {entry.name for entry in self.selection.entries} | self.selection.omitted.keys()
        lines = [tasks[0].command_line, tasks[-1].command_line] if tasks else []
        for word in (os.path.normpath(word) for line in lines for word in split_command_line(line)):
            path = os.path.join(self.selection.root, word)
            is_inside = not word.startswith(("/", "..")) and os.path.realpath(path) == path
            if is_inside and word not in known and os.path.isfile(path):
                return word
        return None

    def _read(self, archive: ZipFile | None = None) -> PackageReference:
        """Times play no part in the version, so a folder that was only touched is the same."""
        whole = hashlib.sha256()
        for entry in self.selection.entries:
            info, mode, own = ZipInfo(entry.name), self._mode(entry), hashlib.sha256()
            info.external_attr, info.compress_type = mode << 16, ZIP_DEFLATED
            with archive.open(info, "w") if archive else nullcontext() as target:
                for chunk in self._content(entry, mode):
                    own.update(chunk)
                    if target is not None:
                        target.write(chunk)
            whole.update(f"{entry.name}\0{mode}\0".encode() + own.digest())
        return PackageReference(application_id=SHIPPED_FOLDERS, version=whole.hexdigest()[:32])

    def _content(self, entry: file_selection.Entry, mode: int) -> Iterator[bytes]:
        if not stat.S_ISREG(mode):
            yield os.fsencode(entry.link)
            return
        with (self.selection.root / entry.name).open("rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk

    def _mode(self, entry: file_selection.Entry) -> int:
        if entry.link:
            return stat.S_IFLNK | 0o777
        if entry.name.endswith("/"):
            return stat.S_IFDIR | 0o755
        return stat.S_IFREG | (0o755 if (self.selection.root / entry.name).stat().st_mode & 0o111 else 0o644)
