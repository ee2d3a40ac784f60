"""A client that waits for its server to come back, at the same address or at another."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.discovery import announced
from batchyard.client.errors import ClientError, NoServerError, UnreachableError, is_outage
from batchyard.client.http import Client, Reply
from batchyard.client.provenance import Provenance

_Result = TypeVar("_Result")

_PAUSE = 0.2


class ReconnectingClient(Client):
    """Repeats a request that gets no reply or a 503, so a request may arrive twice.

    A server that is frozen is waited for without end, and one that is gone or refuses work for `seconds`.
    A stream is opened in the same way, but if it breaks later, the caller must ask for it again.
    """

    def __init__(self, credentials: Credentials, seconds: float, on_outage: Callable[[str], None]) -> None:
        super().__init__(credentials)
        self.seconds = seconds
        self._on_outage = on_outage

    def request(self, method: str, path: str, **options: Any) -> Reply:
        return self._persist(partial(super().request, method, path, **options))

    def _open(self, path: str, query: Mapping[str, str] | None = None) -> Reply:
        return self._persist(partial(super()._open, path, query))

    def _persist(self, attempt: Callable[[], _Result]) -> _Result:
        deadline = None
        while True:
            try:
                if deadline is not None:
                    self._find_server()
                return attempt()
            except ClientError as error:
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
            time.sleep(_PAUSE)

    def _find_server(self) -> None:
        """Point at the data directory's server, and never at a port that it has left."""
        # Only after an outage, as it is slow to import.
        from batchyard.client.autostart import start_if_absent

        directory = self.credentials.directory
        if directory is None:
            return
        latest = announced(directory)
        if latest is None and _may_be_replaced(directory) and start_if_absent(directory, self._on_outage):
            latest = announced(directory)
        if latest is None:
            raise UnreachableError(f"no server is running on {directory.path}")
        if latest.key != self.credentials.key:
            raise NoServerError(f"{directory.path} now belongs to another account, or its key was rotated")
        if latest != self.credentials:
            self._point_at(latest)


def _may_be_replaced(directory: DataDirectory) -> bool:
    """A server that was stopped, or that someone ran in the foreground, is theirs to start again."""
    last = Provenance.read(directory)
    return last is not None and last.is_background and not directory.stop_mark.exists()
