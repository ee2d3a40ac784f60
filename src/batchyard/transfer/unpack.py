"""Puts application packages on a node: each whole or not at all, and once."""

import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from pathlib import Path

from batchyard.model.blobs import PACKAGES_ROUTE
from batchyard.model.protocol.transfers import Unpack
from batchyard.model.records import Package
from batchyard.model.specs.files import SHIPPED_FOLDERS
from batchyard.transfer import archives
from batchyard.transfer.downloads import download
from batchyard.transfer.faults import RemoteError, TransferError, disk_code, reason_of
from batchyard.transfer.web import Web

_CODE = "ApplicationPackageError"


def unpack(transfer: Unpack, web: Web) -> int:
    """Returns the number of packages that were not there yet."""
    for package in transfer.packages:
        if package.problem:
            raise _failure(package, package.problem)
    # Tasks of every user share the one copy.
    os.umask(0o022)
    return sum(_provide(package, Path(transfer.node_root, package.directory), web) for package in transfer.packages)


def _provide(package: Package, target: Path, web: Web) -> bool:
    if target.is_dir():
        return False
    lock_file = target.with_name(f".{target.name}.lock")
    try:
        target.parent.mkdir(exist_ok=True)
        with lock_file.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if is_missing := not target.is_dir():
                _install(package, target, web)
            # From now on, whoever gets a lock of this name finds the package there.
            lock_file.unlink(missing_ok=True)
    except (archives.ArchiveError, RemoteError) as error:
        raise _failure(package, str(error)) from None
    except OSError as error:
        raise _failure(package, reason_of(error), disk_code(error, _CODE)) from None
    return is_missing


def _install(package: Package, target: Path, web: Web) -> None:
    partial = target.with_name(f".{target.name}.partial")
    # A process that was killed leaves one behind.
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        with tempfile.TemporaryFile(dir=target.parent) as file:
            download(web, f"{PACKAGES_ROUTE}/{package.digest}", file)
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != package.digest:
                raise archives.ArchiveError("its zip file does not have the SHA-256 that it was added with")
            # Only the agent reads a shipped folder, to copy it for each task.
            is_shipped = package.application_id == SHIPPED_FOLDERS
            if is_shipped:
                partial.chmod(0o700)
            archives.extract(file, partial, keep_modes=is_shipped)
        _sync(partial)
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _sync(folder: Path) -> None:
    """Else a power cut could leave the final name on empty files, which nothing would ever replace."""
    for _, _, names, directory in os.fwalk(folder):
        for name in names:
            if not stat.S_ISLNK(os.lstat(name, dir_fd=directory).st_mode):
                with open(os.open(name, os.O_RDONLY, dir_fd=directory), "rb") as file:
                    os.fsync(file)
        os.fsync(directory)


def _failure(package: Package, reason: str, code: str = _CODE) -> TransferError:
    name = f"{package.application_id} {package.version}".rstrip()
    details = {"ApplicationId": package.application_id} | ({"Version": package.version} if package.version else {})
    message = f"The application package {name} cannot be installed: {reason.rstrip('.')}."
    return TransferError(code, message, by_user=code == _CODE, **details)
