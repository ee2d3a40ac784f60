"""Chooses what of a local folder is shipped: what git would track, less credentials and what no node could use."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from batchyard.cli.errors import InputError
from batchyard.cli.files.credentials import holds_credentials
from batchyard.cli.files.ignore_rules import IgnoreRules
from batchyard.host.folders.probe import MARKER_PREFIX
from batchyard.model.blobs import check_blob_name
from batchyard.model.sizes import format_bytes

# Lies in each folder that `run` fills with outputs, so that results are not shipped with the next job.
OUTPUTS_MARK = ".batchyard-job"

# Some of the reasons to withhold a path.
CREDENTIALS = "it may hold credentials"
DATA_DIRECTORY = "it is the data directory"
OUTPUTS = "it holds the outputs of a job"
REPOSITORY = "it is git's own"

_MOST_CULPRITS = 5


class FolderSize(NamedTuple):
    files: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.files:,} {'file' if self.files == 1 else 'files'} ({format_bytes(self.bytes)})"

    def exceeds(self, limit: "FolderSize") -> bool:
        return self.files > limit.files or self.bytes > limit.bytes


# Every task gets a copy, so far less is large here than a package may hold.
LARGE = FolderSize(2_000, 50 * 1024**2)
LARGEST = FolderSize(50_000, 1024**3)


class SelectedFile(NamedTuple):
    """A file, a link, or with a name that ends in a slash a folder."""

    name: str
    size: int = 0
    link: str = ""


@dataclass
class FileSelection:
    root: Path
    entries: list[SelectedFile] = field(default_factory=list)
    # What was left out, with the reasons. A folder's name ends in a slash, and stands for its contents.
    withheld: dict[str, str] = field(default_factory=dict)
    size: FolderSize = field(default=FolderSize(0, 0))

    def culprits(self) -> str:
        """The parts at the top that weigh most, by number or by bytes, whichever is further beyond the usual."""
        files, sizes = Counter[str](), Counter[str]()
        for entry in self.entries:
            top = "".join(entry.name.partition("/")[:2])
            files[top] += not entry.name.endswith("/")
            sizes[top] += entry.size
        measure = files if self.size.files / LARGE.files > self.size.bytes / LARGE.bytes else sizes
        return "\n".join(
            f"  {top}: {FolderSize(files[top], sizes[top])}" for top, _ in measure.most_common(_MOST_CULPRITS)
        )


def select(
    root: Path, *, limit: FolderSize = LARGEST, private: Path | None = None, ship: Iterable[Path] = ()
) -> FileSelection:
    """The search stops once the selection exceeds the limit.

    `private` is a folder that must not leave, and `ship` has the paths that go although they would be withheld.
    """
    selection = FileSelection(Path(os.path.realpath(root)))
    try:
        _Search(selection, private, ship).run(limit)
    except OSError as error:
        raise unreadable(error) from None
    selection.entries.sort()
    return selection


def unreadable(error: OSError) -> InputError:
    return InputError(f"cannot ship {error.filename}: {error.strerror}. Name it in a .gitignore")


class _Folder(NamedTuple):
    path: Path
    rules: IgnoreRules
    # Whether the user asked for it, or for a folder above it; and whether that one holds credentials.
    is_wanted: bool = False
    credentials_are_wanted: bool = False
    # Why it is withheld, if it is only entered on the way to a path that the user asked for.
    reason: str | None = None


class _Search:
    def __init__(self, selection: FileSelection, private: Path | None, ship: Iterable[Path]) -> None:
        self._selection = selection
        self._root = selection.root
        self._private = os.path.realpath(private) if private else None
        self._wanted = {self._resolved(path) for path in ship}
        self._on_the_way = {str(folder) for path in self._wanted for folder in Path(path).parents}

    def run(self, limit: FolderSize) -> None:
        pending = [_Folder(self._root, IgnoreRules.above(self._root), is_wanted=str(self._root) in self._wanted)]
        while pending and not self._selection.size.exceeds(limit):
            folder = pending.pop()
            folder = folder._replace(rules=folder.rules.entering(folder.path))
            # Another `run` may be checking the folder just now.
            items = [item for item in os.scandir(folder.path) if not item.name.startswith(MARKER_PREFIX)]
            pending += [inner for item in items if (inner := self._visit(item, folder))]

    def _resolved(self, path: Path) -> str:
        """A link stands for itself, unless it is the very folder that is shipped."""
        if Path(os.path.realpath(path)) == self._root:
            return str(self._root)
        resolved = Path(os.path.realpath(path.parent), path.name)
        if not resolved.is_relative_to(self._root):
            raise InputError(f"cannot ship {path}: it is outside {self._root}, the folder that is shipped")
        if self._private and Path(os.path.realpath(path)).is_relative_to(self._private):
            raise InputError(f"cannot ship {path}: the data directory holds the account's key")
        return str(resolved)

    def _visit(self, item: os.DirEntry[str], parent: _Folder) -> _Folder | None:
        """Takes an entry or withholds it. Returns it if it is a folder to look into."""
        is_folder, is_named = item.is_dir(follow_symlinks=False), item.path in self._wanted
        name = os.path.relpath(item.path, self._root)
        if objection := self._objection(item, name, is_named=is_named):
            if is_named:
                raise InputError(f"cannot ship {name}: {objection}")
            reason: str | None = parent.rules.reason_to_ignore(item.path + "/" * is_folder) or objection
        else:
            reason = None if is_named else self._reason_to_withhold(item, parent)
        if reason and (objection or item.path not in self._on_the_way):
            self._selection.withheld[name + "/" * is_folder] = reason
            return None
        if not is_folder:
            self._take_file(item, name)
            return None
        self._selection.entries.append(SelectedFile(f"{name}/"))
        is_secret = holds_credentials(item) or parent.reason == CREDENTIALS
        credentials_are_wanted = parent.credentials_are_wanted or (is_named and is_secret)
        return _Folder(Path(item.path), parent.rules, parent.is_wanted or is_named, credentials_are_wanted, reason)

    def _take_file(self, item: os.DirEntry[str], name: str) -> None:
        # A link that leads out was asked for by name, and goes as the file that it leads to.
        is_link = item.is_symlink() and self._leads_inside(item)
        link = os.path.relpath(os.path.realpath(item.path), os.path.dirname(item.path)) if is_link else ""
        size, total = 0 if link else item.stat().st_size, self._selection.size
        self._selection.entries.append(SelectedFile(name, size, link))
        self._selection.size = FolderSize(total.files + 1, total.bytes + size)

    def _objection(self, item: os.DirEntry[str], name: str, *, is_named: bool) -> str | None:
        """Why it cannot be shipped at all."""
        try:
            check_blob_name(name)
        except ValueError as fault:
            return str(fault)
        if item.path == self._private:
            return DATA_DIRECTORY
        if not item.is_symlink():
            return None if item.is_file() or item.is_dir() else "it is not a file, a folder or a link"
        if not os.path.exists(item.path):
            return "it is a link that leads nowhere"
        is_usable = self._leads_inside(item) or (is_named and item.is_file())
        return None if is_usable else "it is a link that leads out of the folder"

    def _reason_to_withhold(self, item: os.DirEntry[str], parent: _Folder) -> str | None:
        is_folder = item.is_dir(follow_symlinks=False)
        is_environment = is_folder and os.path.exists(f"{item.path}/pyvenv.cfg")
        if not parent.credentials_are_wanted and not is_environment and holds_credentials(item):
            return CREDENTIALS
        if parent.reason:
            return parent.reason
        if item.name == ".git":
            return REPOSITORY
        if not parent.is_wanted:
            if reason := parent.rules.reason_to_ignore(item.path + "/" * is_folder):
                return reason
            if is_folder and _holds_only_outputs(item.path):
                return OUTPUTS
        return "it is a virtual environment" if is_environment else None

    def _leads_inside(self, link: os.DirEntry[str]) -> bool:
        return Path(os.path.realpath(link.path)).is_relative_to(self._root)


def _holds_only_outputs(folder: str) -> bool:
    names = os.listdir(folder)
    return OUTPUTS_MARK in names or (bool(names) and all(os.path.exists(f"{folder}/{n}/{OUTPUTS_MARK}") for n in names))
