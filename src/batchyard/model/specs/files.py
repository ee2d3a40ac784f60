"""What clients write about the files that go into a task and come out of it."""

import re
from enum import StrEnum
from posixpath import normpath
from typing import Annotated
from urllib.parse import urlsplit

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import Name, Time, at_most
from batchyard.model.specs.wire import Check, Spec

# As in batchyard://CONTAINER, a container of the account's own storage.
OWN_SCHEME = "batchyard"
# The application whose versions are the folders that `batchyard run` ships. The server removes the old ones.
SHIPPED_FOLDERS = "batchyard-files"

_CONTAINER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_PACKAGE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FILE_MODE = re.compile(r"0?[0-7]{3,4}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9-]+")


def check_container_name(text: str) -> str:
    if not _CONTAINER_NAME.fullmatch(text):
        raise ValueError(
            "a container's name is 1 to 63 letters, digits, hyphens and underscores, from a letter or digit"
        )
    return text


def check_package_name(text: str) -> str:
    if not _PACKAGE_NAME.fullmatch(text):
        raise ValueError("must be 1 to 64 letters, digits, periods, hyphens and underscores, from a letter or digit")
    return text


def _check_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https", OWN_SCHEME) or not url.hostname or not text.isprintable():
        raise ValueError(f"expected a URL that starts with http://, https:// or {OWN_SCHEME}://")
    if url.scheme == OWN_SCHEME:
        check_container_name(url.netloc)
        if "?" in text or "#" in text:
            raise ValueError("in a name, write ? as %3F and # as %23")
    return text


def _check_file_path(text: str) -> str:
    if text.startswith("/") or normpath(text).partition("/")[0] == "..":
        raise ValueError("must be a relative path that stays inside the working directory")
    return text


def _check_file_mode(text: str) -> str:
    if not _FILE_MODE.fullmatch(text):
        raise ValueError("expected an octal mode, such as 0644")
    return text


Url = Annotated[str, at_most(8192), Check(_check_url)]
ContainerName = Annotated[str, Check(check_container_name)]
PackageName = Annotated[str, Check(check_package_name)]


class IdentityReference(Spec, frozen=True, kw_only=True):
    resource_id: str | None = None


class MayUseIdentity(Spec, frozen=True, kw_only=True):
    """Every identity is the account's, and the API has seen to it that a URL beside one is of the account's storage."""

    identity_reference: Annotated[IdentityReference, Check(lambda it: it if it.resource_id else None)] | None = None

    def address(self, url: str) -> str:
        """The URL by which a transfer goes. An agent has a credential for the account's own scheme."""
        parts = urlsplit(url)
        if self.identity_reference is None or parts.scheme == OWN_SCHEME:
            return url
        path = parts.path.removeprefix("/")
        is_account_in_host = (parts.hostname or "").endswith(".blob.core.windows.net")
        return f"{OWN_SCHEME}://{path if is_account_in_host else path.partition('/')[2]}"

    def _check_address(self, key: str, url: str | None) -> None:
        if url is None or self.identity_reference is None:
            return
        if urlsplit(url).query:
            raise PropertyError(key, "takes no SAS or other query beside identityReference")
        try:
            check_container_name(urlsplit(self.address(url)).netloc)
        except ValueError as fault:
            raise PropertyError(key, str(fault), url) from None


class ResourceFile(MayUseIdentity, frozen=True, kw_only=True):
    http_url: Url | None = None
    storage_container_url: Url | None = None
    auto_storage_container_name: ContainerName | None = None
    blob_prefix: str | None = None
    file_path: Annotated[str, Check(_check_file_path)] | None = None
    file_mode: Annotated[str, Check(_check_file_mode)] | None = None

    def check(self) -> None:
        sources = (self.http_url, self.storage_container_url, self.auto_storage_container_name)
        if sum(source is not None for source in sources) != 1:
            problem = "give exactly one of httpUrl, storageContainerUrl and autoStorageContainerName"
            raise PropertyError("httpUrl", problem)
        self._check_address("httpUrl", self.http_url)
        self._check_address("storageContainerUrl", self.storage_container_url)
        if self.http_url is None:
            return
        if normpath(self.file_path or ".") == ".":
            raise PropertyError("filePath", "httpUrl needs the name of a file to write", code="MissingRequiredProperty")
        if self.blob_prefix:
            raise PropertyError("blobPrefix", "applies only to a container", self.blob_prefix)


class UploadCondition(StrEnum):
    SUCCESS = "tasksuccess"
    FAILURE = "taskfailure"
    COMPLETION = "taskcompletion"


class UploadHeader(Spec, frozen=True, kw_only=True):
    name: str
    value: str | None = None

    def check(self) -> None:
        if not _HEADER_NAME.fullmatch(self.name):
            raise PropertyError("name", "is not the name of a header", self.name)
        if not (self.value or "").isprintable():
            raise PropertyError("value", "must not contain a control character")


class ContainerDestination(MayUseIdentity, frozen=True, kw_only=True):
    container_url: Url
    path: str | None = None
    upload_headers: tuple[UploadHeader, ...] = ()

    def check(self) -> None:
        self._check_address("containerUrl", self.container_url)


class Destination(Spec, frozen=True, kw_only=True):
    container: ContainerDestination


class UploadOptions(Spec, frozen=True, kw_only=True):
    upload_condition: UploadCondition


class OutputFile(Spec, frozen=True, kw_only=True):
    file_pattern: Annotated[Name, at_most(4096)]
    destination: Destination
    upload_options: UploadOptions

    def is_due(self, *, succeeded: bool) -> bool:
        unmet = UploadCondition.FAILURE if succeeded else UploadCondition.SUCCESS
        return self.upload_options.upload_condition is not unmet


class PackageReference(Spec, frozen=True, kw_only=True):
    application_id: PackageName
    version: PackageName | None = None


class LogUpload(MayUseIdentity, frozen=True, kw_only=True):
    container_url: Url
    start_time: Time
    end_time: Time | None = None

    def check(self) -> None:
        self._check_address("containerUrl", self.container_url)
