"""Chooses what of a local folder is shipped: what git would track, less what no node could use."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from batchyard.cli.errors import InputError
from batchyard.model.blobs import check_blob_name

# Lies in each folder that `run` fills with outputs, so that results are not shipped with the next job.
OUTPUTS_MARK = ".batchyard-job"

_MOST_CULPRITS = 5


class Size(NamedTuple):
    files: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.files:,} {'file' if self.files == 1 else 'files'} ({format_bytes(self.bytes)})"

    def exceeds(self, limit: "Size") -> bool:
        return self.files > limit.files or self.bytes > limit.bytes


# Every task gets a copy, so far less is large here than a package may hold.
LARGE = Size(2_000, 50 * 1024**2)
LARGEST = Size(50_000, 1024**3)


class Entry(NamedTuple):
    """A file, a link, or with a name that ends in a slash a folder."""

    name: str
    size: int = 0
    link: str = ""


@dataclass
class Selection:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    # What was left out although no .gitignore says so, with the reasons.
    omitted: dict[str, str] = field(default_factory=dict)
    size: Size = field(default=Size(0, 0))

    def culprits(self) -> str:
        """The parts at the top that weigh most, by number or by bytes, whichever is further beyond the usual."""
        files, sizes = Counter[str](), Counter[str]()
        for entry in self.entries:
            top = "".join(entry.name.partition("/")[:2])
            files[top] += not entry.name.endswith("/")
            sizes[top] += entry.size
        measure = files if self.size.files / LARGE.files > self.size.bytes / LARGE.bytes else sizes
        return "\n".join(f"  {top}: {Size(files[top], sizes[top])}" for top, _ in measure.most_common(_MOST_CULPRITS))


class _Rules(NamedTuple):
    # Of the folder that they lie in, with a slash at the end.
    base: str
    patterns: GitIgnoreSpec


def select(root: Path, *, limit: Size = LARGEST, private: Path | None = None) -> Selection:
    """The search stops once the selection exceeds the limit. `private` is a folder that must not leave."""
    selection = Selection(Path(os.path.realpath(root)))
    hidden = os.path.realpath(private) if private else None
    try:
        pending = [(selection.root, _rules_above(selection.root))]
        while pending and not selection.size.exceeds(limit):
            folder, rules = pending.pop()
            rules = [*rules, *_read_rules(folder / ".gitignore", folder)]
            pending += [(inner, rules) for inner in _take_entries(selection, folder, rules, hidden)]
    except OSError as error:
        raise InputError(f"cannot ship {error.filename}: {error.strerror}. Name it in a .gitignore") from None
    selection.entries.sort()
    return selection


def format_bytes(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def _take_entries(selection: Selection, folder: Path, rules: list[_Rules], hidden: str | None) -> list[Path]:
    """Returns the folders to look into."""
    folders = []
    for item in list(os.scandir(folder)):
        is_folder = item.is_dir(follow_symlinks=False)
        if item.name == ".git" or _is_ignored(item.path + "/" * is_folder, rules):
            continue
        if is_folder and (item.path == hidden or _holds_only_outputs(item.path)):
            continue
        name = os.path.relpath(item.path, selection.root)
        if objection := _objection(item, name, selection.root):
            selection.omitted[name] = objection
        elif is_folder:
            selection.entries.append(Entry(f"{name}/"))
            folders.append(Path(item.path))
        else:
            link = os.path.relpath(os.path.realpath(item.path), folder) if item.is_symlink() else ""
            size = 0 if link else item.stat().st_size
            selection.entries.append(Entry(name, size, link))
            selection.size = Size(selection.size.files + 1, selection.size.bytes + size)
    return folders


def _objection(item: os.DirEntry[str], name: str, root: Path) -> str | None:
    try:
        check_blob_name(name)
    except ValueError as fault:
        return str(fault)
    if item.is_symlink():
        if not os.path.exists(item.path):
            return "a link that leads nowhere"
        return None if Path(os.path.realpath(item.path)).is_relative_to(root) else "a link that leads out of the folder"
    if item.is_dir():
        return "a virtual environment" if os.path.exists(f"{item.path}/pyvenv.cfg") else None
    return None if item.is_file() else "not a file, a folder or a link"


def _holds_only_outputs(folder: str) -> bool:
    names = os.listdir(folder)
    return OUTPUTS_MARK in names or (bool(names) and all(os.path.exists(f"{folder}/{n}/{OUTPUTS_MARK}") for n in names))


def _is_ignored(path: str, rules: list[_Rules]) -> bool:
    """The deepest file that has a word to say decides."""
    for base, patterns in reversed(rules):
        if (verdict := patterns.check_file(path.removeprefix(base)).include) is not None:
            return verdict
    return False


def _rules_above(root: Path) -> list[_Rules]:
    """Those of the repository around the folder, unless they ignore the very folder that the user asked for."""
    chain = [root, *root.parents]
    top = next((depth for depth, folder in enumerate(chain) if os.path.lexists(folder / ".git")), None)
    if top is None:
        return []
    rules = _read_rules(chain[top] / ".git" / "info" / "exclude", chain[top])
    for folder in reversed(chain[1 : top + 1]):
        rules += _read_rules(folder / ".gitignore", folder)
    return [] if top and _is_ignored(f"{root}/", rules) else rules


def _read_rules(file: Path, folder: Path) -> list[_Rules]:
    if not file.is_file():
        return []
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    return [_Rules(os.path.join(folder, ""), GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
