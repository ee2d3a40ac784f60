"""A client that waits for its server to come back, at the same address or at another."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import httpx

from batchyard.client.autostart import start_if_absent
from batchyard.client.datadir import Credentials
from batchyard.client.discovery import announced
from batchyard.client.errors import ClientError, RefusedError, UnreachableError, is_outage
from batchyard.client.http import Client
from batchyard.client.provenance import Provenance

_Result = TypeVar("_Result")

_PAUSE = 0.2


class PatientClient(Client):
    """Repeats a request that gets no reply or a 503, so a request may arrive twice.

    A server that is frozen is waited for without end, and one that is gone or refuses work for `seconds`.
    A stream is opened in the same way, but if it breaks later, the caller must ask for it again.
    """

    def __init__(self, credentials: Credentials, seconds: float, on_outage: Callable[[str], None]) -> None:
        super().__init__(credentials)
        self.seconds = seconds
        self._on_outage = on_outage

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        return self._persist(partial(super().request, method, path, **options))

    def _open(self, path: str, query: Mapping[str, str] | None = None) -> httpx.Response:
        return self._persist(partial(super()._open, path, query))

    def _persist(self, attempt: Callable[[], _Result]) -> _Result:
        deadline = None
        while True:
            try:
                return attempt()
            except ClientError as error:
                # Another program may have taken the port that the server left.
                is_stranger = isinstance(error, RefusedError) and (error.status == 403 or not error.code)
                if (is_outage(error) or is_stranger) and self._follow_server():
                    continue
                if not is_outage(error) or not self.seconds:
                    raise
                if deadline is None:
                    self._on_outage(str(error))
                if deadline is None or (isinstance(error, UnreachableError) and error.is_silence):
                    deadline = time.monotonic() + self.seconds
                if time.monotonic() >= deadline:
                    # The server is given up for lost, so what remains to be tidied gets one try each.
                    self.seconds = 0
                    raise
                self._replace_background_server()
            time.sleep(_PAUSE)

    def _follow_server(self) -> bool:
        """Whether the data directory's server has a new address, which is this client's from now on."""
        directory = self.credentials.directory
        latest = announced(directory) if directory else None
        # With another key it is another account, whose jobs may have the same ids.
        if latest is None or latest == self.credentials or latest.key != self.credentials.key:
            return False
        self._point_at(latest)
        return True

    def _replace_background_server(self) -> None:
        """One that was stopped, or that someone ran in the foreground, is theirs to start again."""
        directory = self.credentials.directory
        last = Provenance.read(directory) if directory else None
        if directory and last and last.is_background and not directory.stop_mark.exists():
            start_if_absent(directory, self._on_outage)
