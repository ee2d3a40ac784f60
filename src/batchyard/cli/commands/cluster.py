"""The commands that put machines into a cluster, and list them."""

import json
import shlex
from typing import Annotated, Any

from typer import Argument, Option

from batchyard.cli.errors import CommandError, printable
from batchyard.cli.options import Data, Gpus
from batchyard.client.datadir import DataDirectory

_COLUMNS = ("HOST", "ADDRESS", "STATE", "CORES", "GPUS", "POOL", "NODE", "LABELS")


def join_command(data: Data = None) -> None:
    """Print the line that joins a machine to this server's cluster. It holds a secret."""
    directory = DataDirectory.find(data)
    try:
        head, secret = (file.read_text().strip() for file in (directory.head_address, directory.join_secret))
    except (FileNotFoundError, NotADirectoryError):
        raise CommandError(
            f"no server has started a Ray head on {directory.path}; "
            "start one with `batchyard serve --engine ray --host ADDRESS`"
        ) from None
    except OSError as fault:
        raise CommandError(f"cannot read {fault.filename}: {fault.strerror}") from None
    print(f"BATCHYARD_JOIN_SECRET={shlex.quote(secret)} batchyard join {shlex.quote(head)}", flush=True)


def join(
    head: Annotated[str, Argument(metavar="HEAD:PORT", show_default=False)],
    data: Data = None,
    address: Annotated[
        str | None, Option(metavar="IP", help="This machine's address. Default: the one that faces the head.")
    ] = None,
    cores: Annotated[int | None, Option(min=1, metavar="N", help="The cores to declare. Default: all.")] = None,
    gpus: Gpus = None,
    vm_size: Annotated[str | None, Option(metavar="NAME", help="The vmSize by which pools pick this machine.")] = None,
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A Ray label. May be repeated.")] = None,
) -> None:
    """Keep this machine in a cluster, in the foreground. `batchyard join-command` prints the whole line."""
    from batchyard.cli.commands import joining

    labels = joining.parse_labels([*(label or ()), *([] if vm_size is None else [f"vm-size={vm_size}"])])
    joining.join(head, DataDirectory.find(data), address=address, cores=cores, gpus=gpus, labels=labels)


def machines(data: Data = None, as_json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False) -> None:
    """List the server's machines, and the nodes that they are."""
    from batchyard.client.discovery import connect
    from batchyard.client.http import OWN_ROUTES

    with connect(data) as client:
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
    labels = ",".join(f"{key}={value}" for key, value in machine["labels"].items() if not key.startswith("ray.io/"))
    sizes = str(machine["cores"]), str(machine["gpus"])
    node = machine["poolId"] or "-", machine["nodeId"] or "-"
    return machine["hostname"], machine["address"], state, *sizes, *node, labels
