"""Lists a server's machines, and forgets one."""

import json
import shlex
from typing import Any

from batchyard.cli.errors import printable
from batchyard.cli.output.display import note
from batchyard.cli.status.next_steps import NextSteps
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.machines import MachineState
from batchyard.model.sizes import format_bytes

_COLUMNS = ("HOST", "ADDRESS", "STATE", "CORES", "MEMORY", "GPUS", "POOLS", "LABELS", "ENFORCES")
_MOST_POOLS = 3


def list_machines(client: Client, steps: NextSteps, *, as_json: bool) -> None:
    found = list(client.items(f"{OWN_ROUTES}/machines"))
    if as_json:
        print(json.dumps(found), flush=True)
        return
    if not found:
        print(f"No machine has joined. `{steps.command('join-command')}` prints the line that joins one.", flush=True)
        return
    rows = [_COLUMNS, *map(_row, found)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(printable("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)), flush=True)
    for machine in found:
        if failure := machine.get("saveFailure"):
            note(printable(f"{machine['hostname']} has the only copy of a task's files. {failure}"))
    if down := next((each for each in found if each["state"] == MachineState.DOWN), None):
        is_unique = sum(each["hostname"] == down["hostname"] for each in found) == 1
        command = steps.command(f"machines --remove {shlex.quote(down['hostname' if is_unique else 'machine'])}")
        note(f"Work that only a machine that is down could run waits for it. If one is gone for good: {command}")


def remove_machine(client: Client, name: str) -> None:
    client.request("DELETE", OWN_ROUTES + route("machines", name))
    print(printable(f"Removed {name}."), flush=True)


def _row(machine: dict[str, Any]) -> tuple[str, ...]:
    reserved = machine["reserved"]
    cores = f"{round(reserved['cores'], 2):g} / {machine['cores']}"
    gpus = f"{round(reserved['gpus'], 3):g} / {machine['gpus']}" if machine["gpus"] else "-"
    held = format_bytes(reserved["memory"]) if reserved["memory"] else "0"
    memory = f"{held} / {format_bytes(machine['memory'])}" if machine["memory"] else "-"
    labels = ",".join(f"{key}={value}" for key, value in machine["labels"].items() if not key.startswith("ray.io/"))
    enforces = f"memory by {way}" if (way := machine["memoryEnforcement"]) else "-"
    names = machine["hostname"], machine["address"], machine["status"]["words"]
    return *names, cores, memory, gpus, _pools(machine) or "-", labels or "-", enforces


def _pools(machine: dict[str, Any]) -> str:
    pools = list(dict.fromkeys(node["poolId"] for node in machine["nodes"]))
    more = len(pools) - _MOST_POOLS
    return ",".join(pools[:_MOST_POOLS]) + (f",+{more}" if more > 0 else "")
