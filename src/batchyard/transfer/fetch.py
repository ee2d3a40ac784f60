"""Brings a task's resource files into its directory."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from posixpath import join, normpath

from batchyard.model.errors import shorten
from batchyard.model.protocol.transfers import Fetch
from batchyard.model.specs.files import OWN_SCHEME, ResourceFile
from batchyard.transfer.containers import address_of, open_container
from batchyard.transfer.downloads import download
from batchyard.transfer.faults import Cause, RemoteError, TransferError, disk_code, public, reason_of
from batchyard.transfer.retries import in_parallel
from batchyard.transfer.web import Web

_DEFAULT_MODE = "0770"
_FILE_CODES = {Cause.NOT_FOUND: "BlobNotFound", Cause.DENIED: "BlobAccessDenied"}
_CONTAINER_CODES = {Cause.NOT_FOUND: "ResourceContainerNotFound", Cause.DENIED: "ResourceContainerAccessDenied"}


def fetch(transfer: Fetch, web: Web) -> int:
    """Returns the number of files. Entries go one after another, so of two for one path the later wins."""
    fetcher = Fetcher(web, os.path.realpath(transfer.directory))
    return sum(fetcher.bring(resource) for resource in transfer.files)


class Fetcher:
    def __init__(self, web: Web, directory: str) -> None:
        self._web = web
        self._directory = directory

    def bring(self, resource: ResourceFile) -> int:
        path, mode = resource.file_path or "", int(resource.file_mode or _DEFAULT_MODE, 8)
        if resource.http_url is not None:
            return self.file(
                address_of(resource.address(resource.http_url)), public(resource.http_url), normpath(path), mode
            )
        url = resource.storage_container_url or f"{OWN_SCHEME}://{resource.auto_storage_container_name}"
        try:
            return self._container(resource.address(url), resource.blob_prefix or "", path, mode)
        except RemoteError as error:
            message = f"The container {public(url)} cannot be listed: {error}."
            raise _remote_failure(error, _CONTAINER_CODES, message, BlobSource=public(url)) from None

    def _container(self, url: str, prefix: str, folder: str, mode: int) -> int:
        container = open_container(self._web, url)

        def bring_blob(name: str) -> int:
            source = f"{public(url).rstrip('/')}/{name}"
            if ".." in name.split("/") or "\0" in name:
                message = f"The name of {shorten(source)!r} would lead out of the task's directory."
                raise TransferError("ResourceFileCreateFailed", message, by_user=True, BlobSource=source)
            path = normpath(join(folder, name.lstrip("/")))
            if not name.endswith("/"):
                return self.file(container.address(name), source, path, mode)
            self._make_folder(path, source)
            return 0

        return sum(in_parallel(bring_blob, container.names(prefix)))

    def file(self, address: str, source: str, path: str, mode: int, modified: int | None = None) -> int:
        folder = self._make_folder(os.path.dirname(path), source)
        with _on_disk("ResourceFileCreateFailed", path, source):
            descriptor, partial = tempfile.mkstemp(dir=folder, prefix=".batchyard-")
        try:
            with _on_disk("ResourceFileWriteFailed", path, source), open(descriptor, "wb") as file:
                download(self._web, address, file)
                os.fchmod(descriptor, mode)
            with _on_disk("ResourceFileCreateFailed", path, source):
                if modified is not None:
                    os.utime(partial, ns=(modified, modified))
                # This replaces a link, where opening the path would follow it.
                os.replace(partial, join(folder, os.path.basename(path)))
        except RemoteError as error:
            message = f"The resource file {shorten(path)!r} cannot be fetched from {source}: {error}."
            raise _remote_failure(error, _FILE_CODES, message, BlobSource=source, FilePath=path) from None
        finally:
            with suppress(OSError):
                os.unlink(partial)
        return 1

    def folder(self, path: str, source: str, mode: int | None) -> None:
        folder = self._make_folder(path, source)
        if mode is not None:
            with _on_disk("ResourceDirectoryCreateFailed", path, source):
                os.chmod(folder, mode | stat.S_IRWXU)

    def link(self, path: str, source: str, target: str) -> None:
        place = join(self._make_folder(os.path.dirname(path), source), os.path.basename(path))
        with _on_disk("ResourceFileCreateFailed", path, source):
            with suppress(FileNotFoundError):
                os.unlink(place)
            os.symlink(target, place)

    def _make_folder(self, path: str, source: str) -> str:
        with _on_disk("ResourceDirectoryCreateFailed", path, source):
            folder = os.path.realpath(join(self._directory, path))
            if os.path.commonpath([folder, self._directory]) != self._directory:
                raise OSError("it leads out of the task's directory")
            os.makedirs(folder, exist_ok=True)
        return folder


@contextmanager
def _on_disk(code: str, path: str, source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{shorten(path)!r} cannot be written, for {source}: {reason_of(error)}."
        raise TransferError(disk_code(error, code), message, BlobSource=source, FilePath=path) from None


def _remote_failure(error: RemoteError, codes: dict[Cause, str], message: str, **details: str) -> TransferError:
    otherwise = "BlobDownloadTimedOut" if error.cause is Cause.TIMED_OUT else "BlobDownloadMiscError"
    return TransferError(codes.get(error.cause, otherwise), message, by_user=error.cause in codes, **details)
