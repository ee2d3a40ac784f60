"""Becoming the task's user, who may be unable to read the Python installation."""

import importlib
import os
import pwd

from batchyard.model.protocol.transfers import Deliver, Fetch, Transfer
from batchyard.transfer import web
from batchyard.transfer.containers import is_own_url
from batchyard.transfer.faults import TransferError, reason_of

# What is imported only when it is first needed.
_LATE_IMPORTS = ("batchyard.backoff", "encodings.cp437", "encodings.idna", "httpcore", "idna.uts46data", "netrc")


def become(user: str, transfer: Transfer) -> None:
    try:
        account = pwd.getpwnam(user)
        if account.pw_uid == os.geteuid():
            return
        _load_everything(transfer)
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    except (KeyError, OSError) as error:
        reason = "there is no such user" if isinstance(error, KeyError) else reason_of(error)
        raise TransferError("Unknown", f"Files cannot be transferred as the user {user!r}: {reason}.") from None


def _load_everything(transfer: Transfer) -> None:
    for name in _LATE_IMPORTS:
        importlib.import_module(name)
    # The process may stay for other tasks' output files, which can go anywhere.
    if isinstance(transfer, Deliver) or not all(map(is_own_url, _urls(transfer))):
        # Even a plain URL can redirect to one with TLS.
        web.trust("")


def _urls(transfer: Transfer) -> list[str]:
    if isinstance(transfer, Fetch):
        return [url for each in transfer.files for url in (each.http_url, each.storage_container_url) if url]
    return []
