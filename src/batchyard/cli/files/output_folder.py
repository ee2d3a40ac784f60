"""The folder that a job's outputs are fetched into. Nothing that is in it already is ever replaced."""

import filecmp
import hashlib
import os
import secrets
import stat
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from batchyard.cli.files.copying import inside
from batchyard.cli.files.file_selection import OUTPUTS_MARK
from batchyard.model.blobs import check_blob_name
from batchyard.model.protocol.directories import ancestors

_MARK_TEXT = "These are a job's outputs. `batchyard run` does not ship this folder.\n"
_CHUNK = 64 * 1024


class OutputFolder:
    """Raises OSError. The mark of a folder that a fetch made lists what was fetched, to tell that from the user's."""

    def __init__(self, path: Path, source: str) -> None:
        """`source` tells this job's files from those of another that were fetched here."""
        self.path = path
        self.files = 0
        # Those that went beside a different file of their name.
        self.renamed: list[Path] = []
        # Where the files of earlier tries went, to leave their names to the latest.
        self.outdated: list[Path] = []
        self._source = source
        # By name, the folders that this fetch has made. It replaces no folder, so the way to them needs no check.
        self._made: set[str] = set()
        # The folder of the last entry. The way there is checked again only if a link may have changed.
        self._ready: str | None = None
        self._mark = path / OUTPUTS_MARK
        self._has_mark = self._mark.is_file() and not self._mark.is_symlink()
        self._receipts = set(self._mark.read_bytes().splitlines()) if self._has_mark else set()

    def add_folder(self, name: str, mode: int | None) -> None:
        folder = self._place(name)
        if self._make_folder(name):
            is_new = True
        else:
            self._clear_for_folder(name)
            if is_new := not os.path.isdir(folder):
                os.mkdir(folder)
        if is_new and mode is not None:
            os.chmod(folder, mode | stat.S_IRWXU)

    def add_file(self, name: str, mode: int | None, download: Callable[[Callable[[bytes], object]], object]) -> None:
        def make(path: str) -> bytes:
            digest = self._digest(name, is_link=False)
            with open(path, "xb", buffering=_CHUNK) as file:

                def write(chunk: bytes) -> None:
                    digest.update(chunk)
                    file.write(chunk)

                if mode is not None:
                    os.fchmod(file.fileno(), mode | stat.S_IRUSR)
                download(write)
            return digest.hexdigest().encode()

        self._add(name, make)

    def add_link(self, name: str, target: str) -> None:
        def make(path: str) -> bytes:
            os.symlink(target, path)
            return self._receipt(name, path)

        self._add(name, make)
        self._ready = None

    def _place(self, name: str) -> str:
        """Paths are plain text here, as a Path takes longer to make than a small file does."""
        if not self._made and not self.path.exists():
            self.path.mkdir(parents=True)
            self._mark.write_text(_MARK_TEXT)
            self._made, self._has_mark = {""}, True
        parent = name.rpartition("/")[0]
        with suppress(ValueError):
            check_blob_name(name)
            if parent == self._ready or parent in self._made or self._make_folder(parent):
                return f"{self.path}/{name}"
        for folder in reversed(list(ancestors(name))):
            self._clear_for_folder(folder)
        path, self._ready = inside(self.path, name), parent
        return str(path)

    def _make_folder(self, name: str) -> bool:
        """False if it exists, or lies in a folder that was there before."""
        parent = name.rpartition("/")[0]
        if name and (not parent or parent in self._made or self._make_folder(parent)):
            with suppress(FileExistsError):
                os.mkdir(f"{self.path}/{name}")
                self._made.add(name)
                return True
        return False

    def _clear_for_folder(self, name: str) -> None:
        """An earlier try may have had a file or a link of that name."""
        if self._was_fetched(name, path := inside(self.path, name)):
            self._set_aside(path)

    def _set_aside(self, path: Path) -> None:
        self._ready = None
        self.outdated.append(path.replace(_place_for(path, path, first=2)))

    def _add(self, name: str, make: Callable[[str], bytes]) -> None:
        """`make` returns the receipt of what it has made."""
        wanted = self._place(name)
        fresh = f"{wanted.rpartition('/')[0]}/.batchyard-{secrets.token_hex(8)}"
        try:
            self._note(make(fresh))
            if os.path.lexists(wanted):
                self._add_beside(name, Path(fresh), Path(wanted))
            else:
                os.rename(fresh, wanted)
        except OSError as error:
            raise OSError(error.errno, error.strerror, wanted) from None
        finally:
            with suppress(FileNotFoundError):
                os.unlink(fresh)
        self.files += 1

    def _add_beside(self, name: str, fresh: Path, wanted: Path) -> None:
        if self._was_fetched(name, wanted) and not _is_same(fresh, wanted):
            self._set_aside(wanted)
        if not os.path.lexists(path := _place_for(fresh, wanted)):
            fresh.rename(path)
        if path != wanted:
            self.renamed.append(path)

    def _was_fetched(self, name: str, path: Path) -> bool:
        if not self._receipts:
            return False
        return (path.is_symlink() or path.is_file()) and self._receipt(name, str(path)) in self._receipts

    def _note(self, receipt: bytes) -> None:
        if self._has_mark and receipt not in self._receipts:
            with open(self._mark, "ab", buffering=0) as mark:
                mark.write(receipt + b"\n")

    def _digest(self, name: str, *, is_link: bool) -> "hashlib._Hash":
        return hashlib.sha256(f"{self._source}\0{name}\0{is_link}\0".encode())

    def _receipt(self, name: str, path: str) -> bytes:
        is_link = os.path.islink(path)
        digest = self._digest(name, is_link=is_link)
        if is_link:
            digest.update(os.readlink(os.fsencode(path)))
        else:
            # hashlib.file_digest would clear a large buffer for each small file.
            with open(path, "rb", buffering=0) as content:
                while chunk := content.read(_CHUNK):
                    digest.update(chunk)
        return digest.hexdigest().encode()


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return other.is_file() and filecmp.cmp(one, other, shallow=False)


def _place_for(content: Path, wanted: Path, first: int = 1) -> Path:
    """The first of a.csv, a.2.csv and so on that is free, or holds the same already."""
    paths = (wanted if n == 1 else wanted.with_name(f"{wanted.stem}.{n}{wanted.suffix}") for n in count(first))
    return next(path for path in paths if not os.path.lexists(path) or _is_same(content, path))
