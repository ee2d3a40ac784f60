"""Asks a server whether its tasks would see this process's folder, and run as its user."""

import os
from pathlib import Path
from typing import NamedTuple

from batchyard.client.http import OWN_ROUTES, Client
from batchyard.model.specs.runs import Submitter
from batchyard.model.specs.wire import decode

_KERNEL_BOOT = Path("/proc/sys/kernel/random/boot_id")


class SubmitterCheck(NamedTuple):
    submitter: Submitter | None
    # Why there is none, as a clause in lower case.
    reason: str = ""


def check(client: Client, folder: Path) -> SubmitterCheck:
    """Nothing is written in the folder."""
    try:
        boot = _KERNEL_BOOT.read_text().strip()
    except OSError:
        return SubmitterCheck(None, "this machine cannot be identified")
    try:
        path, status = str(folder.absolute()).encode().decode(), folder.stat()
    except UnicodeEncodeError:
        return SubmitterCheck(None, "the folder's path is not valid UTF-8")
    except OSError as error:
        return SubmitterCheck(None, f"{folder} cannot be reached ({error.strerror})")
    claim = {"folder": path, "boot": boot, "identity": f"{status.st_dev}:{status.st_ino}", "uid": str(os.geteuid())}
    reply = client.request("POST", f"{OWN_ROUTES}/submitter", body=claim).json()
    return SubmitterCheck(reply["submitter"] and decode(Submitter, reply["submitter"]), reply["reason"])
