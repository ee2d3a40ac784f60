"""Asks a server on which machines its tasks would see this process's folder, and run as its user."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from batchyard.client.http import OWN_ROUTES, Client
from batchyard.host.folders import describing

if TYPE_CHECKING:
    from batchyard.model.specs.runs import Submitter, TaskSize


class SubmitterCheck(NamedTuple):
    """The counts are of the machines that could take the work."""

    # None if the folder cannot even be described.
    submitter: "Submitter | None"
    passed: int = 0
    # Those that are down.
    unchecked: int = 0
    # Why some fail, as a clause in lower case.
    reason: str = ""


class PlainCheck(NamedTuple):
    """The same with the submitter as JSON, for commands that cannot afford to import the specs."""

    submitter: dict[str, Any] | None
    passed: int = 0
    unchecked: int = 0
    reason: str = ""


def check(client: Client, folder: Path, pool_id: str | None = None, sizes: "Sequence[TaskSize]" = ()) -> SubmitterCheck:
    from batchyard.model.specs.runs import Submitter
    from batchyard.model.specs.wire import decode, encode

    found = check_plainly(client, folder, pool_id, [encode(size) for size in sizes])
    return SubmitterCheck(decode(Submitter, found.submitter) if found.submitter else None, *found[1:])


def check_plainly(
    client: Client, folder: Path, pool_id: str | None = None, sizes: Sequence[Mapping[str, object]] = ()
) -> PlainCheck:
    """The folder is marked only if some host has one at that path and cannot tell otherwise, and only meanwhile."""
    try:
        str(folder.absolute()).encode()
        described = describing.describe(folder)
    except UnicodeEncodeError:
        return PlainCheck(None, reason="the folder's path is not valid UTF-8")
    except OSError as error:
        return PlainCheck(None, reason=f"{error.filename} cannot be reached ({error.strerror})")
    me = {"uid": str(os.geteuid()), "user": describing.user_name(os.geteuid()), "folder": described}
    claim = {"submitter": me, "poolId": pool_id, "sizes": list(sizes)}
    reply = client.call("POST", f"{OWN_ROUTES}/submitter", body=claim)
    if reply["needsProof"]:
        from batchyard.host.folders import checking

        mark = checking.Mark(described["path"], described["inode"])
        try:
            if mark.proof:
                reply = client.call("POST", f"{OWN_ROUTES}/submitter", body=claim | {"proof": mark.proof})
        finally:
            mark.remove()
    return PlainCheck(reply["submitter"], reply["passed"], reply["unchecked"], _in_words(reply["failed"]))


def _in_words(failed: list[dict[str, str]]) -> str:
    if not failed:
        return ""
    first, others = failed[0], len(failed) - 1
    machine = first["machine"] or "the server's machine"
    more = f", and {others} more {'machine fails' if others == 1 else 'machines fail'} the check" if others else ""
    return f"on {machine} {first['problem']}{more}"
