"""Asks a server on which machines its tasks would see this process's folder, and run as its user."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from batchyard.client.http import OWN_ROUTES, Client
from batchyard.host.folders import checking
from batchyard.model.specs.runs import Submitter, SubmitterClaim, TaskSize
from batchyard.model.specs.wire import decode, encode


class SubmitterCheck(NamedTuple):
    """The counts are of the machines that could take the work."""

    # None if the folder cannot even be described.
    submitter: Submitter | None
    passed: int = 0
    # Those that are down.
    unchecked: int = 0
    # Why some fail, as a clause in lower case.
    reason: str = ""


def check(client: Client, folder: Path, pool_id: str | None = None, sizes: Sequence[TaskSize] = ()) -> SubmitterCheck:
    """The folder is marked only if some host has one at that path and cannot tell otherwise, and only meanwhile."""
    try:
        str(folder.absolute()).encode()
        described = checking.describe(folder)
    except UnicodeEncodeError:
        return SubmitterCheck(None, reason="the folder's path is not valid UTF-8")
    except OSError as error:
        return SubmitterCheck(None, reason=f"{error.filename} cannot be reached ({error.strerror})")
    me = Submitter(uid=str(os.geteuid()), user=checking.user_name(os.geteuid()), folder=described)
    claim = SubmitterClaim(submitter=me, pool_id=pool_id, sizes=tuple(sizes))
    reply = client.request("POST", f"{OWN_ROUTES}/submitter", body=encode(claim)).json()
    if reply["needsProof"]:
        mark = checking.Mark(described.path, described.inode)
        try:
            if mark.proof:
                body = encode(replace(claim, proof=mark.proof))
                reply = client.request("POST", f"{OWN_ROUTES}/submitter", body=body).json()
        finally:
            mark.remove()
    return SubmitterCheck(
        decode(Submitter, reply["submitter"]), reply["passed"], reply["unchecked"], _in_words(reply["failed"])
    )


def _in_words(failed: list[dict[str, str]]) -> str:
    if not failed:
        return ""
    first, others = failed[0], len(failed) - 1
    machine = first["machine"] or "the server's machine"
    more = f", and {others} more {'machine fails' if others == 1 else 'machines fail'} the check" if others else ""
    return f"on {machine} {first['problem']}{more}"
