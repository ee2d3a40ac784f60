"""Reads zip files that are not trusted. The server checks a package by the same rules by which a node unpacks it.

Nothing is written outside the folder, because no name has a '..' and none lies below a link or a file. A link may
only lead to a place inside, by whatever chain of other links.
"""

import os
import shutil
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from batchyard.model.blobs import check_blob_name
from batchyard.model.errors import shorten

MOST_ENTRIES = 200_000
LARGEST_DIRECTORY = 256 * 1024**2
MOST_BYTES = 64 * 1024**3
# An archive that unpacks to more than ANY_RATIO_BYTES may grow only so many times.
LARGEST_RATIO = 200
ANY_RATIO_BYTES = 1024**3

_CHUNK = 1024 * 1024
_ENTRY_MARK = b"PK\x01\x02"
# The records and the comment that may follow the directory.
_LONGEST_TAIL = 66 * 1024
_LONGEST_LINK = 1024
_MOST_HOPS = 40


class ArchiveError(Exception):
    pass


def verify(file: IO[bytes]) -> None:
    with _reading(file) as archive:
        entries = _entries(archive, file)
        _links(archive, entries)
        for entry in entries.values():
            with archive.open(entry) as content:
                while content.read(_CHUNK):
                    pass


def extract(file: IO[bytes], folder: Path, *, keep_modes: bool = False) -> None:
    """Into an empty folder. Unless modes are kept, every user may read the result, as a node's tasks share it."""
    with _reading(file) as archive:
        entries = _entries(archive, file)
        links = _links(archive, entries)
        for name, entry in entries.items():
            path = folder / name
            (path if _is_folder(entry) else path.parent).mkdir(parents=True, exist_ok=True)
            if name in links:
                path.symlink_to(links[name])
            elif not _is_folder(entry):
                with archive.open(entry) as content, path.open("xb") as target:
                    shutil.copyfileobj(content, target, _CHUNK)
                # A zip made on Windows has no modes, and its programs must still run.
                path.chmod(0o755 if _mode(entry) & 0o111 or not _mode(entry) else 0o644)
            if keep_modes and name not in links and _mode(entry):
                path.chmod(_mode(entry) & 0o777 | (stat.S_IRWXU if _is_folder(entry) else stat.S_IRUSR))


@contextmanager
def _reading(file: IO[bytes]) -> Iterator[ZipFile]:
    try:
        guarded = _GuardedFile(file)
        with ZipFile(cast(IO[bytes], guarded)) as archive:
            guarded.is_opening = False
            yield archive
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError) as fault:
        raise ArchiveError(f"it is not a sound zip file ({shorten(str(fault))})") from None


class _GuardedFile:
    """zipfile reads the whole directory and makes an object of each entry, before anyone else can count them.

    That is the one long read while it opens a file, so the check meets the very directory that it would load.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.is_opening = True
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        if self.is_opening and size > _LONGEST_TAIL:
            start = self._file.tell()
            _check_directory(self._file, size)
            self._file.seek(start)
        return self._file.read(size)


def _check_directory(file: IO[bytes], size: int) -> None:
    """The file is positioned at the directory's start."""
    if size > LARGEST_DIRECTORY:
        raise ArchiveError(f"its list of entries takes {size:,} bytes, and the limit is {LARGEST_DIRECTORY:,}")
    # The stated number may be false, so the marks that start entries are counted. A few may be there by chance.
    marks = sum(chunk.count(_ENTRY_MARK) for chunk in iter(lambda: file.read(_CHUNK), b""))
    if marks > MOST_ENTRIES + _LONGEST_TAIL // len(_ENTRY_MARK):
        raise ArchiveError(f"it has too many entries: the limit is {MOST_ENTRIES:,}")


def _entries(archive: ZipFile, file: IO[bytes]) -> dict[str, ZipInfo]:
    """By the names under which they are unpacked."""
    size = file.seek(0, os.SEEK_END)
    _check_expansion(archive.infolist(), size)
    entries: dict[str, ZipInfo] = {}
    for entry in archive.infolist():
        if not 0 <= entry.header_offset < size:
            raise _refusal(entry, "lies outside the zip file")
        name = _name(entry)
        if name in entries and not (_is_folder(entry) and _is_folder(entries[name])):
            raise _refusal(entry, "occurs twice")
        if name:
            entries[name] = entry
    for name, entry in entries.items():
        while name := name.rpartition("/")[0]:
            if name in entries and not _is_folder(entries[name]):
                raise _refusal(entry, f"lies below {shorten(name)!r}, which is not a folder")
    return entries


def _check_expansion(entries: list[ZipInfo], archive_size: int) -> None:
    """The stated sizes can be relied on, as zipfile reads no further than they go."""
    if len(entries) > MOST_ENTRIES:
        raise ArchiveError(f"it has {len(entries):,} entries, and the limit is {MOST_ENTRIES:,}")
    size = sum(entry.file_size for entry in entries)
    limit = min(max(ANY_RATIO_BYTES, LARGEST_RATIO * archive_size), MOST_BYTES)
    if size > limit:
        raise ArchiveError(f"it unpacks to {size:,} bytes, and the limit for a zip file of its size is {limit:,}")


def _name(entry: ZipInfo) -> str:
    """Empty for the top folder itself."""
    if entry.flag_bits & 1:
        raise _refusal(entry, "is encrypted")
    # With bzip2 and LZMA, zipfile does not bound the memory that one read takes.
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise _refusal(entry, "is compressed by another method than deflate")
    # Some Windows tools write backslashes.
    text = entry.filename if _mode(entry) else entry.filename.replace("\\", "/")
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if text.startswith("/") or ".." in parts:
        raise _refusal(entry, "leads outside the package's folder")
    try:
        return check_blob_name("/".join(parts)) if parts else ""
    except ValueError as fault:
        raise _refusal(entry, f"cannot be unpacked: {fault}") from None


def _links(archive: ZipFile, entries: Mapping[str, ZipInfo]) -> dict[str, str]:
    links = {}
    for name, entry in entries.items():
        if stat.S_ISLNK(_mode(entry)) and not _is_folder(entry):
            if not 0 < entry.file_size <= _LONGEST_LINK:
                raise _refusal(entry, "is a link with an empty or overlong target")
            links[name] = os.fsdecode(archive.read(entry))
    for name, target in links.items():
        if "\0" in target or not _stays_inside(name, links):
            raise _refusal(entries[name], "is a link that does not lead to a place inside the package's folder")
    return links


def _stays_inside(name: str, links: Mapping[str, str]) -> bool:
    """Follows the path as the kernel would."""
    place: list[str] = []
    ahead, hops = name.split("/")[::-1], 0
    while ahead:
        step = ahead.pop()
        if step == "..":
            if not place:
                return False
            place.pop()
        elif (target := links.get("/".join([*place, step]))) is not None:
            hops += 1
            if target.startswith("/") or hops > _MOST_HOPS:
                return False
            ahead.extend(reversed(target.split("/")))
        elif step not in ("", "."):
            place.append(step)
    return True


def _mode(entry: ZipInfo) -> int:
    return entry.external_attr >> 16


def _is_folder(entry: ZipInfo) -> bool:
    return entry.filename.endswith("/" if _mode(entry) else ("/", "\\"))


def _refusal(entry: ZipInfo, problem: str) -> ArchiveError:
    return ArchiveError(f"its entry {shorten(entry.filename)!r} {problem}")
