"""An authenticated request to the Blob API."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from starlette.requests import Request
from starlette.responses import Response

from batchyard.api.blob.access import Authenticator, Grant
from batchyard.api.blob.addresses import Address
from batchyard.api.blob.errors import BlobError
from batchyard.storage import Storage
from batchyard.storage.blobs import Blobs


@dataclass(frozen=True)
class BlobRequest:
    http: Request
    storage: Storage
    authenticator: Authenticator
    grant: Grant
    address: Address
    # The names in both are in lower case. Clients send an empty value for what is not set, so those are left out.
    headers: Mapping[str, str]
    options: Mapping[str, str]

    @property
    def blobs(self) -> Blobs:
        return self.storage.blobs.limited_to(self.grant.rights)

    @property
    def container(self) -> str:
        return self.address.container

    @property
    def blob(self) -> str:
        return self.address.blob

    def required_option(self, name: str) -> str:
        if name not in self.options:
            raise BlobError("MissingRequiredQueryParameter", f"Add {name}.", {"QueryParameterName": name})
        return self.options[name]


Handler: TypeAlias = Callable[[BlobRequest], Awaitable[Response]]
