"""Keeps a token's holder from the outputs and shipped code of its owner's other jobs.

A task's files are moved with the rights of its job's owner, whoever added the task.
"""

from collections.abc import Iterator
from urllib.parse import urlsplit

from msgspec.structs import astuple

from batchyard.model.errors import BatchError
from batchyard.model.specs.files import (
    OWN_SCHEME,
    SHIPPED_FOLDERS,
    ContainerDestination,
    PackageReference,
    ResourceFile,
)
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.model.specs.wire import Spec
from batchyard.storage.blobs import is_own


def check(spec: Spec, token_scope: str | None) -> None:
    if token_scope is None:
        return
    for part in _parts(spec):
        if is_own(_container(part)):
            raise BatchError("Forbidden", f"Only the account's key may name the container {OUTPUTS_CONTAINER}.")
        if isinstance(part, PackageReference) and part.application_id.lower() == SHIPPED_FOLDERS:
            raise BatchError("Forbidden", f"Only the account's key may name the application {SHIPPED_FOLDERS}.")


def _parts(value: object) -> Iterator[Spec]:
    if isinstance(value, Spec):
        yield value
        value = astuple(value)
    if isinstance(value, tuple):
        for item in value:
            yield from _parts(item)


def _container(part: Spec) -> str:
    """The one in the account's storage to which a transfer would go, if any."""
    if isinstance(part, ContainerDestination):
        url = part.container_url
    elif isinstance(part, ResourceFile):
        url = part.http_url or part.storage_container_url or f"{OWN_SCHEME}://{part.auto_storage_container_name}"
    else:
        return ""
    address = urlsplit(part.address(url))
    return address.netloc if address.scheme == OWN_SCHEME else ""
