"""The account's storage, as a client sees it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from batchyard.client.errors import ClientError, RefusedError
from batchyard.client.http import Client
from batchyard.model.blobs import STORAGE_ROUTE, blob_route
from batchyard.model.specs.files import OWN_SCHEME, check_container_name

_CHUNK = 1024 * 1024


@dataclass(frozen=True)
class Address:
    """A file, a folder, or with an empty path a whole container."""

    container: str
    path: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        container, _, path = text.removeprefix(f"{OWN_SCHEME}://").partition("/")
        # The Blob API takes names that no file can have, so only text that cannot be sent is refused here.
        path.encode()
        return cls(check_container_name(container), path)

    def __str__(self) -> str:
        return f"{self.container}/{self.path}"

    @property
    def is_folder(self) -> bool:
        """By its spelling alone."""
        return self.path == "" or self.path.endswith("/")

    @property
    def folder(self) -> str:
        """What the names of the files inside it start with."""
        return self.path if self.is_folder else f"{self.path}/"

    @property
    def route(self) -> str:
        return blob_route(self.container, self.path)


def listing(client: Client, container: str, prefix: str) -> Iterator[dict[str, Any]]:
    return client.items(f"{STORAGE_ROUTE}/{container}", {"prefix": prefix} if prefix else {})


def is_file(client: Client, address: Address) -> bool:
    if address.is_folder:
        return False
    try:
        client.request("HEAD", address.route)
    except RefusedError as error:
        if error.status != 404:
            raise
        return False
    return True


def is_marker(client: Client, address: Address) -> bool:
    """Whether the blob only stands for a folder. It is the first of all that start with its name."""
    first = client.request(
        "GET", f"{STORAGE_ROUTE}/{address.container}", query={"prefix": address.path, "maxresults": "1"}
    )
    return any(blob.get("isFolder") for blob in first.json()["value"])


def send(client: Client, route: str, file: IO[bytes], query: Mapping[str, str] | None = None) -> None:
    size = os.fstat(file.fileno()).st_size

    def chunks() -> Iterator[bytes]:
        left = size
        while left:
            if not (chunk := file.read(min(left, _CHUNK))):
                raise ClientError(f"{file.name} shrank while it was being sent")
            left -= len(chunk)
            yield chunk

    client.upload(route, chunks(), size, query)


def receive(client: Client, address: Address, target: Path) -> None:
    """The target is replaced only by a whole file."""
    partial = target.with_name(f".batchyard-{os.urandom(8).hex()}")
    try:
        with partial.open("xb") as file:
            client.download(address.route, file.write)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None
    finally:
        partial.unlink(missing_ok=True)
