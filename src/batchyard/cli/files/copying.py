"""Copies files and folders between this machine and the account's storage."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from batchyard.cli.errors import CommandError, InputError
from batchyard.client import storage
from batchyard.client.http import Client
from batchyard.client.storage import Address
from batchyard.model.blobs import check_blob_name

STANDARD_OUTPUT = Path("-")


class UnfitNameError(CommandError):
    """A stored name that no file can have."""


@contextmanager
def using_files() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None


def address_of(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as fault:
        raise InputError(f"{text!r} is not CONTAINER or CONTAINER/PATH: {fault}") from None


def plan_upload(source: Path, target: Address) -> dict[Address, Path]:
    """Every name is checked before anything is sent."""
    if source.is_dir():
        paths = {target.folder + path.relative_to(source).as_posix(): path for path in _below(source)}
    elif source.exists():
        paths = {target.path + source.name if target.is_folder else target.path: source}
    else:
        raise InputError(f"{source} does not exist")
    files = {name: path for name, path in paths.items() if path.is_symlink() or not path.is_dir()}
    for name, path in files.items():
        if not path.is_file():
            raise InputError(f"{path} is neither a plain file nor a link to one")
        try:
            check_blob_name(name)
        except ValueError as fault:
            raise InputError(f"{path} cannot be stored: {fault}") from None
    if not files:
        raise InputError(f"{source} holds no file")
    return {Address(target.container, name): path for name, path in files.items()}


def download(client: Client, source: Address, target: Path) -> int:
    """Returns the number of files."""
    if storage.is_file(client, source) and not storage.is_marker(client, source):
        if target == STANDARD_OUTPUT:
            client.download(source.route, sys.stdout.buffer.write)
        elif target.is_dir():
            storage.receive(client, source, inside(target, source.path.rpartition("/")[2]))
        elif target.exists() and not target.is_file():
            # A device or a pipe must be written to, and not replaced.
            with target.open("wb") as stream:
                client.download(source.route, stream.write)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            storage.receive(client, source, target)
        return 1
    files = [Address(source.container, blob["name"]) for blob in blobs_in(client, source) if not blob.get("isFolder")]
    if target == STANDARD_OUTPUT:
        raise InputError(f"{source} is a folder, and only a file can go to standard output")
    unfit = []
    for file in files:
        name = file.path.removeprefix(source.folder)
        try:
            storage.receive(client, file, inside(target, name))
        # A file cannot also be a folder, as a blob `a` beside `a/b` is.
        except (UnfitNameError, FileExistsError, NotADirectoryError, IsADirectoryError) as fault:
            unfit.append(f"{name!r} is both a file and a folder" if isinstance(fault, OSError) else str(fault))
    if unfit:
        raise CommandError(
            f"{len(unfit)} of {len(files)} files were not fetched: {unfit[0]}. "
            "Fetch such a file alone, and give it a name of your own"
        )
    return len(files)


def blobs_in(client: Client, folder: Address) -> list[dict[str, Any]]:
    """A container may be empty, but a folder exists only through what is in it."""
    blobs = list(storage.listing(client, folder.container, folder.folder))
    if folder.path and not blobs:
        raise CommandError(f"{folder} does not exist")
    return blobs


def zip_folder(folder: Path, file: IO[bytes]) -> None:
    """With modes and links, and without the folder's own name."""
    with ZipFile(file, "w", ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in _below(folder):
            try:
                name = check_blob_name(path.relative_to(folder).as_posix())
            except ValueError as fault:
                raise InputError(f"{path} cannot go into a package: {fault}") from None
            if path.is_symlink():
                link = ZipInfo(name)
                link.external_attr = (stat.S_IFLNK | 0o777) << 16
                archive.writestr(link, os.readlink(bytes(path)))
            elif path.is_dir() or path.is_file():
                archive.write(path, name)
            else:
                raise InputError(f"{path} is not a file, a folder or a link")


def _below(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _below(path)


def inside(folder: Path, name: str) -> Path:
    """Make room for a name from the server, which neither '..' nor a link may lead out of the folder."""
    try:
        path = folder / check_blob_name(name)
    except ValueError as fault:
        raise UnfitNameError(f"the server sent the name {name!r}, but {fault}") from None
    if not Path(os.path.realpath(path.parent)).is_relative_to(os.path.realpath(folder)):
        raise CommandError(f"a link would lead {path} out of {folder}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
