"""Carries frames to and from a supervisor on another node, through a terminal in that member of the gang."""

import os
import select
import threading
import time
from binascii import a2b_base64, b2a_base64
from contextlib import suppress
from typing import Any

from batchyard.client.errors import ClientError, RefusedError, is_outage
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.slurm.srun.frames import write_all

_SUPERVISOR = ("batchyard-python", "batchyard.slurm.srun.supervisor")
# The longest that the API allows, so that a step outlasts a restart of the server.
_LEASE_SECONDS = 600
_SECONDS_BETWEEN_RENEWALS = 15
_SECONDS_BEFORE_ASKING_AGAIN = 0.2
_MOST_BYTES = 256 * 1024


def carry(client: Client, member: int, source: int, sink: int) -> None:
    """Returns when the supervisor has ended. Raises ClientError."""
    terminal = os.urandom(16).hex()
    task = route("jobs", os.environ["AZ_BATCH_JOB_ID"], "tasks", os.environ["AZ_BATCH_TASK_ID"], "terminals")
    settings = {"leaseSeconds": _LEASE_SECONDS}
    opening = {"id": terminal, "command": _SUPERVISOR, "member": str(member), "settings": settings}
    machine = _call(client, "POST", OWN_ROUTES + task, body=opening)["machine"]
    path = OWN_ROUTES + route("machines", machine, "terminals", terminal)
    threading.Thread(target=_send, args=(client, path, source), daemon=True).start()
    try:
        _receive(client, path, sink)
    finally:
        with suppress(ClientError):
            client.call("DELETE", path)


def _receive(client: Client, path: str, sink: int) -> None:
    offsets = {"stdout": 0, "stderr": 0}
    while True:
        output = _call(client, "GET", path, {name: str(offset) for name, offset in offsets.items()})
        for name, descriptor in (("stdout", sink), ("stderr", 2)):
            data = a2b_base64(output.get(name, ""))
            offsets[name] += len(data)
            write_all(descriptor, data)
        if output.get("hasEnded"):
            return


def _send(client: Client, path: str, source: int) -> None:
    """It also renews the lease, which `_receive` does not while output waits for its reader."""
    offset, unsent, is_last = 0, b"", False
    # `_receive` meets the same error, and reports it.
    with suppress(ClientError):
        while unsent or not is_last:
            if not unsent and select.select([source], [], [], _SECONDS_BETWEEN_RENEWALS)[0]:
                is_last = not (unsent := os.read(source, _MOST_BYTES))
            body = {"data": b2a_base64(unsent, newline=False).decode(), "isLast": is_last}
            taken = _call(client, "POST", path, {"offset": str(offset)}, body)["taken"]
            offset, unsent = taken, unsent[taken - offset :]


def _call(client: Client, method: str, path: str, query: dict[str, str] | None = None, body: object = None) -> Any:
    """Each request is safe to repeat. A member may start a moment after the one that runs the script."""
    deadline = time.monotonic() + _LEASE_SECONDS
    while True:
        try:
            return client.call(method, path, query, body)
        except ClientError as error:
            is_early = isinstance(error, RefusedError) and error.code == "TaskHasNoProcess"
            if not (is_early or is_outage(error)) or time.monotonic() > deadline:
                raise
        time.sleep(_SECONDS_BEFORE_ASKING_AGAIN)
