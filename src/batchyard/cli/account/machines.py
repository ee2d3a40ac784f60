"""Lists a server's machines, and the nodes that they are."""

import json
from typing import Any

from batchyard.cli.errors import printable
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.model.sizes import format_bytes

_COLUMNS = ("HOST", "ADDRESS", "STATE", "CORES", "GPUS", "POOL", "NODE", "LABELS", "MEMORY", "ENFORCES")


def list_machines(client: Client, *, as_json: bool) -> None:
    found = list(client.items(f"{OWN_ROUTES}/machines"))
    if as_json:
        print(json.dumps(found), flush=True)
    elif not found:
        print("No machine has joined. `batchyard join-command` prints the line that joins one.", flush=True)
    else:
        rows = [_COLUMNS, *map(_row, found)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print(printable("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)), flush=True)


def _row(machine: dict[str, Any]) -> tuple[str, ...]:
    state = "dead" if not machine["alive"] else "in use" if machine["machine"] else "free"
    if machine["alive"] and machine["answers"] is False:
        state = "silent"
    labels = ",".join(f"{key}={value}" for key, value in machine["labels"].items() if not key.startswith("ray.io/"))
    sizes = str(machine["cores"]), str(machine["gpus"])
    node = machine["poolId"] or "-", machine["nodeId"] or "-"
    memory = format_bytes(machine["memory"]) if machine["memory"] else "-"
    enforces = f"memory by {way}" if (way := machine["memoryEnforcement"]) else "-"
    return machine["hostname"], machine["address"], state, *sizes, *node, labels or "-", memory, enforces
