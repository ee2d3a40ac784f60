"""Finds the server that a command is meant for, and sees to it that a data directory has one."""

import base64
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.errors import ClientError, NoServerError, RefusedError, SettingsError, UnreachableError, is_outage
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.client.locks import is_served

ENDPOINT = "AZURE_BATCH_ENDPOINT"
ACCOUNT = "AZURE_BATCH_ACCOUNT"
KEY = "AZURE_BATCH_ACCESS_KEY"

_PAUSE = 0.05
_SECONDS_BEFORE_A_WORD = 10
_SECONDS_TO_WAIT = 120


def to_variables(credentials: Credentials) -> dict[str, str]:
    from batchyard.client import trust

    variables = {ENDPOINT: credentials.endpoint, ACCOUNT: credentials.account, KEY: credentials.key}
    # An empty one replaces that of another server.
    if credentials.endpoint.startswith("https:"):
        variables[trust.CERTIFICATE] = trust.encode(credentials.authority)
    return variables


def to_stderr(line: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def connect(
    data: Path | None = None, *, start: bool = True, resume: bool = False, say: Callable[[str], None] = to_stderr
) -> Client:
    """A client whose server has answered: that of `data`, else of the variables, else of the usual directory.

    With `start`, a directory that has no server gets one in the background, if it may. With `resume`, work that
    `batchyard stop` has paused goes on.
    """
    named = None if data else from_variables()
    if named is not None:
        return _connect_to_named(named, resume)
    directory = DataDirectory.find(data)
    return _connect_or_start(directory, resume, say) if start else _connect_to_running(directory, resume)


def _connect_to_named(named: Credentials, resume: bool) -> Client:
    local = announced(DataDirectory.find()) if named.endpoint.startswith("https:") else None
    if local and local.endpoint == named.endpoint:
        named = named._replace(certificate=local.certificate, authority=local.authority)
    try:
        return _greet(named, KEY, resume)
    except (UnreachableError, RefusedError) as error:
        advice = f"To use the data directory's instead: unset {ENDPOINT} {ACCOUNT} {KEY}"
        raise ClientError(f"{error}\nThe server is the one that {ENDPOINT} names. {advice}") from None


def _connect_to_running(directory: DataDirectory, resume: bool) -> Client:
    credentials = announced(directory)
    if credentials is None:
        raise NoServerError(f"no server is running on {directory.path}; start one with `batchyard serve`")
    return _greet(credentials, str(directory.key_file), resume)


def _connect_or_start(directory: DataDirectory, resume: bool, say: Callable[[str], None]) -> Client:
    """A server that does not answer may be starting, stopping or frozen, and is waited for."""
    began, has_said = time.monotonic(), False
    while True:
        try:
            return _connect_to_running(directory, resume)
        except ClientError as error:
            if not isinstance(error, NoServerError) and not is_outage(error):
                raise
            waited = time.monotonic() - began
            if waited >= _SECONDS_TO_WAIT:
                cause = "it has announced no address" if isinstance(error, NoServerError) else error
                raise NoServerError(f"the server on {directory.path} has not answered in time: {cause}") from None
        # Only now, as it is slow to import.
        from batchyard.client.autostart import start_if_absent

        if start_if_absent(directory, say):
            continue
        if waited >= _SECONDS_BEFORE_A_WORD and not has_said:
            say(f"Waiting for the server on {directory.path}, which is starting, stopping or frozen.")
            has_said = True
        time.sleep(_PAUSE)


def announced(directory: DataDirectory) -> Credentials | None:
    """Those of the live server. One that crashed left its address behind, and anyone may have taken that port."""
    try:
        return directory.credentials() if is_served(directory) else None
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"cannot read the data directory {directory.path}: {error}") from None


def from_variables() -> Credentials | None:
    values = {name: os.environ.get(name, "").strip() for name in (ENDPOINT, ACCOUNT, KEY)}
    missing = [name for name, value in values.items() if not value]
    if len(missing) == len(values):
        return None
    if missing:
        raise SettingsError(f"set {' and '.join(missing)} as well, or unset all of {', '.join(values)}")
    if not (values[ACCOUNT].isascii() and values[ACCOUNT].isprintable()):
        raise SettingsError(f"{ACCOUNT} is not an account name")
    # Most commands have no such variables, and are spared this import.
    from batchyard.client import trust

    authority = trust.decode(os.environ.get(trust.CERTIFICATE, "").strip())
    return Credentials(values[ENDPOINT].rstrip("/"), values[ACCOUNT], values[KEY], authority=authority)


def _greet(credentials: Credentials, key_source: str, resume: bool) -> Client:
    if not is_http_url(credentials.endpoint):
        raise SettingsError(f"the endpoint {credentials.endpoint!r} is not a URL such as http://127.0.0.1:7420")
    try:
        base64.b64decode(credentials.key, validate=True)
    except ValueError:
        raise SettingsError(f"{key_source} does not hold an account key, which is in base64") from None
    client = Client(credentials)
    try:
        client.call("GET", f"{OWN_ROUTES}/account")
        if resume:
            client.call("POST", f"{OWN_ROUTES}/resume")
    except ClientError:
        client.close()
        raise
    return client


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna")
        return (
            url.scheme in ("http", "https") and bool(host) and url.port != 0 and text.isprintable() and " " not in text
        )
    except ValueError:
        return False
