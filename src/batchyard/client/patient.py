"""A client that waits for a server to come back."""

import time
from collections.abc import Callable
from typing import Any

import httpx

from batchyard.client.datadir import Credentials
from batchyard.client.errors import ClientError, is_outage
from batchyard.client.http import Client

_PAUSE = 0.2


class PatientClient(Client):
    """Repeats a request that gets no reply or a 503, so a request may arrive twice."""

    def __init__(self, credentials: Credentials, seconds: float, on_outage: Callable[[str], None]) -> None:
        super().__init__(credentials)
        self.seconds = seconds
        self._on_outage = on_outage

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        deadline = None
        while True:
            try:
                return super().request(method, path, **options)
            except ClientError as error:
                if not is_outage(error):
                    raise
                if deadline is None and self.seconds:
                    deadline = time.monotonic() + self.seconds
                    self._on_outage(str(error))
                if deadline is None or time.monotonic() >= deadline:
                    # The server is given up for lost, so what remains to be tidied gets one try each.
                    self.seconds = 0
                    raise
            time.sleep(_PAUSE)
