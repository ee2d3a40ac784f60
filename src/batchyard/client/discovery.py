"""Finds the server that a command is meant for, and sees to it that a data directory has one."""

import base64
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.errors import ClientError, NoServerError, RefusedError, SettingsError, UnreachableError, is_outage
from batchyard.client.http import OWN_ROUTES, Client

ENDPOINT = "AZURE_BATCH_ENDPOINT"
ACCOUNT = "AZURE_BATCH_ACCOUNT"
KEY = "AZURE_BATCH_ACCESS_KEY"

_PAUSE = 0.05
_SECONDS_BEFORE_A_WORD = 10
_SECONDS_TO_WAIT = 120


def to_variables(credentials: Credentials) -> dict[str, str]:
    return {ENDPOINT: credentials.endpoint, ACCOUNT: credentials.account, KEY: credentials.key}


def _to_stderr(line: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def connect(
    data: Path | None = None, *, start: bool = True, resume: bool = False, say: Callable[[str], None] = _to_stderr
) -> Client:
    """A client whose server has answered: that of `data`, else of the variables, else of the usual directory.

    With `start`, a directory that has no server gets one in the background, if it may. With `resume`, work that
    `batchyard stop` has paused goes on.
    """
    named = None if data else from_variables()
    if named is not None:
        client = _connect_to_named(named)
    elif start:
        client = _connect_or_start(DataDirectory.find(data), say)
    else:
        client = _connect_to_directory(DataDirectory.find(data))
    try:
        if resume:
            client.request("POST", f"{OWN_ROUTES}/resume")
    except ClientError:
        client.close()
        raise
    return client


def _connect_to_named(named: Credentials) -> Client:
    local = announced(DataDirectory.find()) if named.endpoint.startswith("https:") else None
    if local and local.endpoint == named.endpoint:
        named = replace(named, certificate=local.certificate)
    try:
        return _greet(named, KEY)
    except (UnreachableError, RefusedError) as error:
        advice = f"To use this machine's own instead: unset {ENDPOINT} {ACCOUNT} {KEY}"
        raise ClientError(f"{error}\nThe server is the one that {ENDPOINT} names. {advice}") from None


def _connect_to_directory(directory: DataDirectory) -> Client:
    try:
        return _greet_directory(directory)
    except UnreachableError as error:
        if error.is_silence:
            raise
        raise NoServerError(f"no server is running on {directory.path}; start one with `batchyard serve`") from None


def _connect_or_start(directory: DataDirectory, say: Callable[[str], None]) -> Client:
    """A server that does not answer may be starting, stopping or frozen, and is waited for."""
    began, has_said = time.monotonic(), False
    while True:
        try:
            return _greet_directory(directory)
        except ClientError as error:
            if not is_outage(error):
                raise
            # Most commands find a server, and need not load this.
            from batchyard.client.autostart import start_if_absent

            waited = time.monotonic() - began
            if start_if_absent(directory, say) and waited < _SECONDS_TO_WAIT:
                continue
            if waited >= _SECONDS_TO_WAIT:
                raise NoServerError(f"the server on {directory.path} has not answered in time: {error}") from None
            if waited >= _SECONDS_BEFORE_A_WORD and not has_said:
                say(f"Waiting for the server on {directory.path}, which is starting, stopping or busy.")
                has_said = True
        time.sleep(_PAUSE)


def _greet_directory(directory: DataDirectory) -> Client:
    credentials = announced(directory)
    if credentials is None:
        raise UnreachableError("it has announced no address")
    try:
        return _greet(credentials, str(directory.key_file))
    except RefusedError as error:
        # A server that crashed leaves its address behind, and another program may have taken the port.
        if error.status < 500 or not error.code:
            raise UnreachableError(str(error)) from None
        raise


def announced(directory: DataDirectory) -> Credentials | None:
    try:
        return directory.credentials()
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
    return Credentials(values[ENDPOINT].rstrip("/"), values[ACCOUNT], values[KEY])


def _greet(credentials: Credentials, key_source: str) -> Client:
    if not _is_http_url(credentials.endpoint):
        raise SettingsError(f"the endpoint {credentials.endpoint!r} is not a URL such as http://127.0.0.1:7420")
    try:
        base64.b64decode(credentials.key, validate=True)
    except ValueError:
        raise SettingsError(f"{key_source} does not hold an account key, which is in base64") from None
    client = Client(credentials)
    try:
        client.get(f"{OWN_ROUTES}/account")
    except ClientError:
        client.close()
        raise
    return client


def _is_http_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16
