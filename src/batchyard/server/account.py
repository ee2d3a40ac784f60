"""The account's name and key: given through the environment, or else kept by the data directory."""

import base64
import os
import re
from dataclasses import replace
from pathlib import Path

from batchyard.client.datadir import GIVEN_KEY, GIVEN_KEY_FILE, GIVEN_NAME, write_private
from batchyard.server.options import ServerError, ServerOptions
from batchyard.server.upgrade import require_key_for_backup

# Azure's rule, by which a name is safe in a host name, a path and a connection string.
_NAME = re.compile(r"[a-z0-9]{3,24}")
_LEAST_KEY_BYTES = 32
_LARGEST_KEY_FILE = 4096


def with_given_account(options: ServerOptions) -> ServerOptions:
    """Takes the variables out of the environment, so that no process that the server starts has them."""
    name, key, file = (os.environ.pop(variable, "") for variable in (GIVEN_NAME, GIVEN_KEY, GIVEN_KEY_FILE))
    if key and file:
        raise ServerError(f"Set either {GIVEN_KEY} or {GIVEN_KEY_FILE}, not both.")
    return replace(options, account=name or None, key=_read_key(Path(file)) if file else key or None)


def _read_key(file: Path) -> str:
    try:
        with file.open(errors="replace") as stream:
            text = stream.read(_LARGEST_KEY_FILE + 1)
    except OSError as fault:
        # Its value is left out, as it may be a key that was put in the wrong variable.
        raise ServerError(f"Cannot read the file that {GIVEN_KEY_FILE} names: {fault.strerror}.") from None
    if len(text) > _LARGEST_KEY_FILE:
        raise ServerError(f"The file that {GIVEN_KEY_FILE} names is too large to be a key.")
    return text


def check_given_account(options: ServerOptions) -> None:
    """Another name or key would void the SAS URLs and tokens of stored tasks, so a stray variable must not set one."""
    data, name, key = options.data, options.account, _given_key(options)
    if name is not None and not _NAME.fullmatch(name):
        raise ServerError("An account's name must be 3 to 24 lower-case letters and digits.")
    if not data.key_file.exists():
        return
    if name not in (None, data.account):
        raise ServerError(
            f"The account in {data.path} is named {data.account}, not {name}. "
            f"Choose another directory, or rename the account by writing the new name to {data.account_file}."
        )
    if key not in (None, data.key_file.read_text().strip()):
        raise ServerError(
            f"The account in {data.path} has another key than the given one. "
            "If it was rotated, give the new one. "
            f"Otherwise choose another directory, or change the key by deleting {data.key_file}."
        )


def _given_key(options: ServerOptions) -> str | None:
    if options.key is None:
        return None
    # Tools that write base64 break it into lines.
    key = "".join(options.key.split())
    try:
        size = len(base64.b64decode(key, validate=True))
    except ValueError:
        size = 0
    if size < _LEAST_KEY_BYTES:
        raise ServerError(
            f"The given key must be at least {_LEAST_KEY_BYTES} random bytes in base64. "
            f"To make one: openssl rand -base64 {_LEAST_KEY_BYTES}"
        )
    return key


def keep_account(options: ServerOptions) -> str:
    """Store what was given where clients on this machine look for it, and return the key."""
    data = options.data
    check_given_account(options)
    if options.account is not None:
        write_private(data.account_file, f"{options.account}\n")
    if not _NAME.fullmatch(data.account):
        raise ServerError(f"{data.account_file} must hold a name of 3 to 24 lower-case letters and digits.")
    if (key := _given_key(options)) is None:
        require_key_for_backup(options)
    return data.ensure_key(key)
