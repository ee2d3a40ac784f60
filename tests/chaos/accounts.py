"""Clients that keep the account's other records changing under fire: its blobs, and a user's key."""

import time
from functools import partial
from itertools import count

from azure.core.exceptions import HttpResponseError, ServiceRequestError, ServiceResponseError
from azure.storage.blob import ContainerClient

from batchyard.client.errors import RefusedError, UnreachableError
from batchyard.client.http import OWN_ROUTES, Client
from tests.chaos import plans
from tests.chaos.customers import BUSY, Worker, insist
from tests.chaos.killer import ChaosError

USERS = f"{OWN_ROUTES}/users"
_PAUSE = 0.25


class Uploader(Worker):
    """Writes a few blobs again and again in blocks, with Azure's SDK. A kill may come between any two requests."""

    def __init__(self, credentials, evidence, random):
        super().__init__(credentials, evidence)
        self._random = random

    def work(self):
        address = self.client.credentials.storage_connection_string
        with ContainerClient.from_connection_string(address, plans.BLOBS, retry_total=0) as container:
            while not self.dismissed.is_set():
                self._replace(container.get_blob_client(f"blob-{self._random.randrange(4)}"))

    def _replace(self, blob):
        name = f"{plans.BLOBS}/{blob.blob_name}"
        blocks = {f"block-{number}": self._random.randbytes(self._random.randint(1, 200_000)) for number in range(3)}
        for block_id, content in blocks.items():
            _insist_on_blob(partial(blob.stage_block, block_id, content))
            time.sleep(_PAUSE)
        if name in self.evidence.files and _insist_on_blob(blob.download_blob).readall() != self.evidence.files[name]:
            raise ChaosError(f"the blob {name} is not as it was last committed")
        _insist_on_blob(partial(blob.commit_block_list, list(blocks)))
        self.evidence.files[name] = b"".join(blocks.values())


class Rotator(Worker):
    """Replaces a user's key. The one that it was last told must work, and the one before must never work again."""

    def __init__(self, credentials, evidence, user):
        super().__init__(credentials, evidence)
        self._user = user

    def work(self):
        old = self._rotate()
        for number in count(1):
            new = self._rotate()
            is_last = self.dismissed.wait(4 * _PAUSE)
            if (found := (self._opens(old), self._opens(new))) != (False, True):
                raise ChaosError(f"after rotation {number}, whether the old and the new key work is {found}")
            if is_last:
                return
            old = new

    def _rotate(self):
        return insist(lambda: self.client.call("POST", f"{USERS}/{self._user}/rotate"))["key"]

    def _opens(self, key):
        with Client(self.client.credentials._replace(key=key)) as client:
            try:
                return insist(lambda: client.get(f"{OWN_ROUTES}/caller"))["name"] == self._user
            except RefusedError as refusal:
                if refusal.code != "AuthenticationFailed":
                    raise
                return False


def _insist_on_blob(request):
    def send():
        try:
            return request()
        except (ServiceRequestError, ServiceResponseError, HttpResponseError) as error:
            # A reply that breaks off has no status of failure.
            if (status := getattr(error, "status_code", None) or BUSY) >= 400 and status != BUSY:
                raise
            raise UnreachableError(str(error)) from error

    return insist(send)
