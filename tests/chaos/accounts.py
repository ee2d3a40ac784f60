"""Clients that keep the account's other records changing under fire: its blobs, and a user's key."""

import time
from itertools import count

from azure.core.exceptions import HttpResponseError, ServiceRequestError, ServiceResponseError
from azure.storage.blob import ContainerClient

from batchyard.client.errors import RefusedError, UnreachableError
from batchyard.client.http import OWN_ROUTES
from tests.chaos import plans
from tests.chaos.customers import RoamingClient, Worker
from tests.chaos.waiting import BUSY, ChaosError, insist

USERS = f"{OWN_ROUTES}/users"
_PAUSE = 0.25
# A host that has lost its power never answers.
_REPLY_SECONDS = 30


class Uploader(Worker):
    """Writes a few blobs again and again in blocks, with Azure's SDK. A kill may come between any two requests."""

    def __init__(self, scene, key, random):
        super().__init__(scene, key)
        self._random = random
        self._container = self._endpoint = None

    def work(self):
        while not self.dismissed.is_set():
            self._replace(f"blob-{self._random.randrange(4)}")

    def _replace(self, blob):
        name = f"{plans.BLOBS}/{blob}"
        blocks = {f"block-{number}": self._random.randbytes(self._random.randint(1, 200_000)) for number in range(3)}
        for block in blocks.items():
            self._insist(blob, lambda client, block=block: client.stage_block(*block))
            time.sleep(_PAUSE)
        last = self.evidence.files.get(name)
        if last is not None and self._insist(blob, lambda client: client.download_blob().readall()) != last:
            raise ChaosError(f"the blob {name} is not as it was last committed")
        self._insist(blob, lambda client: client.commit_block_list(list(blocks)))
        self.evidence.files[name] = b"".join(blocks.values())

    def _insist(self, blob, request):
        def send():
            if (credentials := self.client.credentials).endpoint != self._endpoint:
                self._container, self._endpoint = container_client(self.scene, credentials), credentials.endpoint
            try:
                return request(self._container.get_blob_client(blob))
            except (ServiceRequestError, ServiceResponseError, HttpResponseError) as error:
                # A reply that breaks off has no status of failure.
                if (status := getattr(error, "status_code", None) or BUSY) >= 400 and status != BUSY:
                    raise
                raise UnreachableError(str(error)) from error

        return insist(send)


def container_client(scene, credentials):
    options = {"retry_total": 0, "read_timeout": _REPLY_SECONDS}
    if credentials.authority:
        options["connection_verify"] = str(scene.target.authorities)
    return ContainerClient.from_connection_string(credentials.storage_connection_string, plans.BLOBS, **options)


class Rotator(Worker):
    """Replaces a user's key. The one that it was last told must work, and the one before must never work again."""

    def __init__(self, scene, user):
        super().__init__(scene)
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
        with RoamingClient(self.scene.target, key) as client:
            try:
                return insist(lambda: client.get(f"{OWN_ROUTES}/caller"))["name"] == self._user
            except RefusedError as refusal:
                if refusal.code != "AuthenticationFailed":
                    raise
                return False
