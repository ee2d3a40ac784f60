"""Sends a local folder to the server, as a version of an application that is named after its contents."""

import hashlib
import os
import shlex
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from batchyard.cli.errors import InputError
from batchyard.cli.files import file_selection
from batchyard.cli.files.copying import using_files
from batchyard.cli.files.file_selection import CREDENTIALS, DATA_DIRECTORY, OUTPUTS, REPOSITORY
from batchyard.cli.files.ignore_rules import IGNORED, IGNORED_GLOBALLY
from batchyard.client import storage
from batchyard.client.http import Client
from batchyard.model.blobs import APPLICATIONS_ROUTE
from batchyard.model.specs.fields import split_command_line
from batchyard.model.specs.files import SHIPPED_FOLDERS, PackageReference
from batchyard.model.specs.tasks import TaskSpec

_CHUNK = 1024 * 1024
_MOST_NAMES_SHOWN = 8
# Nobody expects these to be shipped, so they are mentioned only if a task names them.
_EXPECTED = (IGNORED, DATA_DIRECTORY, OUTPUTS, REPOSITORY)
_REMEDY = "Name what the tasks do not need in a .gitignore. Large data goes better as resource files or a package."


class Shipment:
    def __init__(self, root: Path, private: Path | None = None, ship: Iterable[Path] = ()) -> None:
        self.selection = selection = file_selection.select(root, private=private, ship=ship)
        if selection.size.exceeds(file_selection.LARGEST):
            problem = f"{root} is too large to ship: it holds {selection.size} or more"
            raise InputError(
                f"{problem}, and the limit is {file_selection.LARGEST}.\n{selection.culprits()}\n{_REMEDY}"
            )
        try:
            self.reference = self._read()
        except OSError as error:
            raise file_selection.unreadable(error) from None

    @property
    def withheld(self) -> dict[str, str]:
        """The paths that stay behind, with the reasons: credentials first, and then those nearest to the top."""
        items = self.selection.withheld.items()
        return dict(sorted(items, key=lambda item: (item[1] != CREDENTIALS, item[0].rstrip("/").count("/"), item[0])))

    def warnings(self, tasks: Sequence[TaskSpec]) -> Iterator[str]:
        selection = self.selection
        yield from self._named_but_withheld(tasks)
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.withheld.items():
            if reason not in _EXPECTED:
                names_by_reason.setdefault(reason, []).append(name)
        for reason, names in names_by_reason.items():
            more = f" and {len(names) - _MOST_NAMES_SHOWN:,} more" if len(names) > _MOST_NAMES_SHOWN else ""
            remedy = " `--ship PATH` sends one all the same." if reason in (CREDENTIALS, IGNORED_GLOBALLY) else ""
            yield f"Not shipped: {', '.join(names[:_MOST_NAMES_SHOWN])}{more} ({reason}).{remedy}"
        if selection.size.exceeds(file_selection.LARGE):
            yield f"Each task gets its own copy of {selection.size}. The largest:\n{selection.culprits()}\n{_REMEDY}"

    def send(self, client: Client) -> None:
        with using_files(), TemporaryFile() as file:
            with ZipFile(file, "w") as archive:
                # A file may have changed since it was first read, such as a log of this very run.
                self.reference = self._read(archive)
            file.seek(0)
            storage.send(client, f"{APPLICATIONS_ROUTE}/{SHIPPED_FOLDERS}/versions/{self.reference.version}", file)

    def _named_but_withheld(self, tasks: Sequence[TaskSpec]) -> Iterator[str]:
        """Data is often ignored by git, and then missed on the node. The first and last tasks stand for all."""
        lines = [tasks[0].command_line, tasks[-1].command_line] if tasks else []
        words = (word.rpartition("=")[2] for line in lines for word in split_command_line(line))
        withheld = self.selection.withheld
        for path in map(PurePath, dict.fromkeys(map(os.path.normpath, words))):
            reasons = (withheld.get(name) for name in (str(path), *(f"{folder}/" for folder in path.parents)))
            # A folder that a task names is as often where it writes.
            if (reason := next(filter(None, reasons), None)) and os.path.isfile(self.selection.root / path):
                remedy = "" if reason == DATA_DIRECTORY else f" `--ship {shlex.quote(str(path))}` sends it."
                yield f"A task names {path}, which is not shipped ({reason}).{remedy}"
                return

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

    def _content(self, entry: file_selection.SelectedFile, mode: int) -> Iterator[bytes]:
        if not stat.S_ISREG(mode):
            yield os.fsencode(entry.link)
            return
        with (self.selection.root / entry.name).open("rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk

    def _mode(self, entry: file_selection.SelectedFile) -> int:
        if entry.link:
            return stat.S_IFLNK | 0o777
        permissions = (self.selection.root / entry.name).stat().st_mode & 0o777
        # A folder has to be filled, and later removed.
        return stat.S_IFDIR | permissions | stat.S_IRWXU if entry.name.endswith("/") else stat.S_IFREG | permissions
