"""The way to a server for Slurm's commands and other programs that may run inside a task."""

import os
from collections.abc import Callable
from pathlib import Path

from batchyard.client import discovery
from batchyard.client.datadir import Credentials
from batchyard.client.errors import SettingsError
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model import tokens

__all__ = ["OWN_ROUTES", "connect", "route"]


def connect(
    data: Path | None = None,
    *,
    start: bool = True,
    resume: bool = False,
    say: Callable[[str], None] = discovery.to_stderr,
) -> Client:
    """As `discovery.connect`, except that a task which acts as its owner uses its own server and token."""
    if data is None and (credentials := _of_task()):
        return Client(credentials)
    return discovery.connect(data, start=start, resume=resume, say=say)


def _of_task() -> Credentials | None:
    token, endpoint = os.environ.get(tokens.TOKEN_VARIABLE), os.environ.get("AZ_BATCH_ACCOUNT_URL", "").rstrip("/")
    if not token:
        return None
    if not discovery.is_http_url(endpoint):
        raise SettingsError(f"{tokens.TOKEN_VARIABLE} is set, but AZ_BATCH_ACCOUNT_URL does not name its server")
    return Credentials(endpoint, "", "", authority=os.environ.get(tokens.AUTHORITY_VARIABLE, ""), token=token)
